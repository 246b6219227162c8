// Requests with their right answers, and the check of an answer.
#pragma once

#include <filesystem>
#include <laneway/laneway.hpp>
#include <vector>

namespace lw::stress {

struct Case {
  laneway::Tensors inputs;
  laneway::Tensors expected;
};

// The file has, for each case, the model's inputs and then its outputs. A tensor is its rank and its sizes, as int64,
// and then its elements.
std::vector<Case> read_pool(const std::filesystem::path& path, const laneway::Model& model);

// The worst of the outputs' largest error over largest magnitude. Infinite for a NaN or a wrong shape.
double relative_error(const laneway::Tensors& actual, const laneway::Tensors& expected);

}  // namespace lw::stress
