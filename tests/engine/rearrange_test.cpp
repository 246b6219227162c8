#include "plan/rearrange.h"

#include <cstring>
#include <random>

#include "engine/cases.h"

namespace lw::test {
namespace {

// Weights of [6, 10] that have been moved about at random. Some are beyond the range of float16.
ir::Value shuffled_weights(ir::Builder& b, std::mt19937& random) {
  const auto below = [&](uint32_t limit) { return static_cast<int64_t>(random() % limit); };
  ir::Value w = weights(b, {6, 10}, 1e5);
  for (int step = 0; step < 3; ++step) {
    switch (below(5)) {
      case 0: w = reshape(b, transpose(b, reshape(b, w, {4, 3, 5}), {2, 0, 1}), {6, 10}); break;
      case 1: w = slice(b, w, 1, 9, 10, -1); break;
      case 2: w = slice(b, concat(b, {w, weights(b, {6, 11}), w}, 1), 1, below(3), 10, 1 + below(3)); break;
      case 3: w = pad(b, w, {2, -3}, {-2, 3}, fill(b, {}, static_cast<double>(below(2)), kFloat)); break;
      default:
        w = b.map({6, 10}, [&](ir::MapBuilder& m, const ir::Dims& at) {
          return m.load(w, {max(at[0] - 2, 0), min(floor_div(at[0] * at[1], 3), 9)});
        });
    }
  }
  return w;
}

TEST(Rearranging, GivesTheInterpretersBits) {
  int compared = 0;
  for (uint32_t seed = 0; seed < 30; ++seed) {
    const auto build = [&](ir::Builder& b) {
      std::mt19937 random(seed);
      // A shorter inner axis would stay float32.
      const ir::Value w = concat(b, {shuffled_weights(b, random), weights(b, {12, 10})}, 0);
      return std::vector{matmul(b, b.input(kFloat, {2, 18}), w)};
    };
    const plan::Plan plan =
        plan_of({"", build}, std::array{Precision::Fp32, Precision::Fp16, Precision::Bf16}[seed % 3]);
    std::vector<Tensor> held;
    std::vector<void*> buffers;
    for (const plan::Buffer& buffer : plan.buffers) {
      held.push_back(buffer.contents.value_or(Tensor::allocate(buffer.dtype, {buffer.count.constant_term()})));
      buffers.push_back(held.back().data);
    }
    for (const plan::Kernel& kernel : plan.setup) {
      interpret(plan, kernel, {{}, buffers});
      if (!only_rearranges(plan, kernel)) continue;
      const Tensor& output = held[kernel.output];
      const std::string expected(static_cast<const char*>(output.data), output.bytes());
      std::memset(output.data, 0xFF, output.bytes());
      rearrange(plan, kernel, buffers);
      EXPECT_EQ(std::memcmp(output.data, expected.data(), expected.size()), 0) << to_string(plan);
      ++compared;
    }
  }
  EXPECT_GT(compared, 25);
}

TEST(Rearranging, PreparesAllOfATransformersAndAConvolutionsWeights) {
  for (const char* name : {"CausalSelfAttention", "Convolutions"}) {
    const plan::Plan plan = plan_of(find_case(name), Precision::Fp16);
    ASSERT_FALSE(plan.setup.empty());
    for (const plan::Kernel& kernel : plan.setup) EXPECT_TRUE(only_rearranges(plan, kernel)) << to_string(plan);
  }
}

}  // namespace
}  // namespace lw::test
