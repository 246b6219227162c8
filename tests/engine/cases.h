// Small graphs that between them use every kernel, with sizes that are no multiple of any tile.
#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "device/device.h"
#include "ir/ops.h"
#include "plan/binding.h"

namespace lw::test {

constexpr DType kFloat = DType::Float32;
constexpr int64_t kEncoderPositions = 200;  // the case "Encoder" takes another branch for longer sequences

struct Case {
  std::string name;
  std::function<std::vector<ir::Value>(ir::Builder&)> build;
  std::vector<std::vector<int64_t>> sizes;      // one set for each run
  std::vector<std::vector<int64_t>> gpu_sizes;  // further ones, which take many tiles
};

const std::vector<Case>& loop_cases();
const std::vector<Case>& awkward_cases();
const std::vector<Case>& gemm_cases();
const std::vector<Case>& attention_cases();
const std::vector<Case>& mask_cases();
const std::vector<Case>& routine_cases();  // whose results are the same, bit for bit, on every device
std::vector<Case> all_cases();
const Case& find_case(std::string_view name);

ir::Graph graph_of(const Case& example);
plan::Plan plan_of(const Case& example, Precision precision = Precision::Default, bool for_batches = false);

// Causal attention of six heads over two, with a past in pages of 45 tokens. It takes a table, queries, keys and
// values.
plan::Plan paged_plan(DType dtype, int64_t features, Precision precision = Precision::Default);

// Floats in [-scale, scale), and integers from 0 to 3.
Tensor random_tensor(DType dtype, const Shape& shape, uint32_t seed, double scale = 1);
ir::Value weights(ir::Builder& b, const Shape& shape, double scale = 1);
std::vector<Tensor> inputs_for(const plan::Plan& plan, const std::vector<int64_t>& sizes, uint32_t seed = 1000);
std::vector<Tensor> outputs_of(const Request& request);

std::vector<Tensor> run_on(const Executable& executable, Lane& lane, const plan::Plan& plan,
                           const std::vector<Tensor>& inputs);

// A request with the inputs of `plan` for each of `sizes`.
std::vector<Request> run_as_one_batch(const Executable& executable, Device& device, const plan::Plan& plan,
                                      const std::vector<plan::Sizes>& sizes);

// On the reference device.
std::vector<Tensor> expected_outputs(const plan::Plan& plan, const std::vector<Tensor>& inputs);

testing::AssertionResult are_close(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                                   double tolerance);

}  // namespace lw::test
