// A model that is 4 MiB of weights, each of which says whose it is.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>

#include "support/model_writer.h"
#include "support/tensors.h"

namespace laneway::test::table {

constexpr int64_t kRows = 1024;
constexpr int64_t kWidth = 1024;
constexpr uint64_t kWeightBytes = kRows * kWidth * sizeof(float);

inline std::vector<std::byte> write(int64_t number) {
  const Tensor weights = Tensor::allocate(DType::Float32, {kRows, kWidth});
  for (int64_t row = 0; row < kRows; ++row)
    std::ranges::fill(weights.values<float>().subspan(row * kWidth, kWidth), static_cast<float>(number * kRows + row));
  ModelWriter writer;
  const std::string rows = writer.input("rows", DType::Int64, {"batch"});
  writer.output("found", DType::Float32, writer.node("Gather", {writer.constant(weights), rows}));
  return writer.bytes();
}

inline Tensors inputs(int64_t row) { return {{"rows", tensor_of({1}, std::vector{row})}}; }

inline testing::AssertionResult is_right(const Tensors& outputs, int64_t number, int64_t row) {
  const std::span found = outputs["found"].values<float>();
  if (std::ranges::count(found, static_cast<float>(number * kRows + row)) == kWidth) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "row " << row << " of model " << number << " starts with " << found[0];
}

// For the reserve of `models`, the weights of `resident` of them, and one arena.
inline uint64_t budget_for(int models, int resident) { return (32 + 8 * models + 2) * 1_MiB + resident * kWeightBytes; }

}  // namespace laneway::test::table
