// A model that takes much memory and little time:
//
//   y = x[:, -4:] + table[ids]     x    float32 [batch, 65536], so 8 rows fill a page
//                                  ids  int64 [batch]; the table has 3 MiB, and is charged two pages
#pragma once

#include <gtest/gtest.h>

#include <laneway/laneway.hpp>

namespace laneway::test {

constexpr uint64_t kPage = 2_MiB;

class Heavy {
 public:
  // With kMixed, y is also summed up the rows, so that a request cannot be split.
  enum Rows : uint8_t { kIndependent, kMixed };

  static constexpr uint64_t kTableBytes = 3_MiB;
  static constexpr uint64_t kWeightBytes = 2 * kPage;

  explicit Heavy(uint32_t seed, Rows rows = kIndependent);

  const std::vector<std::byte>& bytes() const { return bytes_; }

  // In host memory, or in the pinned memory of a runtime.
  static Tensors inputs(uint32_t seed, int64_t batch, const Runtime* pinned_by = nullptr);

  testing::AssertionResult is_right(const Tensors& outputs, const Tensors& inputs) const;
  testing::AssertionResult works(const Model& model, int64_t batch, uint32_t seed = 1) const;

 private:
  Rows rows_;
  Tensor table_;
  std::vector<std::byte> bytes_;
};

}  // namespace laneway::test
