// A pipeline whose results are known exactly: it is handed its detector's output, and names each crop's strongest
// colour.
#pragma once

#include <gtest/gtest.h>

#include <laneway/pipeline.hpp>

namespace laneway::test::finder {

constexpr int64_t kMost = 11;

Pipeline create(const Runtime& runtime);

// Box i lies on a stripe of colour (i + seed) % 3, and its score falls with i.
Tensors inputs(int64_t objects, int64_t seed = 0);

// The outputs are on the host. They may have spare rows.
testing::AssertionResult is_right(const Tensors& outputs, int64_t objects, int64_t seed = 0);

}  // namespace laneway::test::finder
