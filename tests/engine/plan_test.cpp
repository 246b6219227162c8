#include <algorithm>
#include <cmath>

#include "engine/cases.h"
#include "plan/binding.h"

namespace lw::test {
namespace {

// A letter for each step: a Map, Rows, a GEMM or Attention.
std::string steps_of(const Case& example) {
  return join(plan_of(example).steps, "", [](const plan::Step& step) {
    return step.work.index() == 0 && step.kernel().works_on_rows() ? 'R' : "MPA"[step.work.index()];
  });
}

TEST(Fusion, LayerNormIsOneKernel) { EXPECT_EQ(steps_of(find_case("LayerNorm")), "R"); }

TEST(Fusion, RowsAreQuantisedByTheKernelThatStoresThem) {
  EXPECT_EQ(steps_of(find_case("RowsBesideTheirBytes")), "RR");
}

TEST(Fusion, BiasResidualAndActivationAreEpilogues) {
  EXPECT_EQ(steps_of(find_case("LinearGelu")), "P");
  EXPECT_EQ(steps_of(find_case("DeepResidual")), "PP");
}

TEST(Fusion, NothingIsCopiedAroundAttention) { EXPECT_EQ(steps_of(find_case("CausalSelfAttention")), "PAPR"); }

TEST(Fusion, NothingIsCopiedWhereTokensComeBeforeTheBatch) {
  const auto block = [](ir::Builder& b) {
    const ir::Expr batch = b.add_size("batch");
    const ir::Value x = b.input(DType::Float32, {batch, 5, 32});
    const ir::Value tokens = transpose(b, softmax(b, matmul(b, x, weights(b, {32, 32})), {2}), {1, 0, 2});
    const ir::Value heads =
        transpose(b, reshape(b, matmul(b, tokens, weights(b, {32, 32})), {5, batch, 2, 16}), {1, 2, 0, 3});
    const ir::Value mixed = matmul(b, softmax(b, matmul(b, heads, transpose(b, heads, {0, 1, 3, 2})), {3}), heads);
    return std::vector{matmul(b, reshape(b, transpose(b, mixed, {2, 0, 1, 3}), {5, batch, 32}), weights(b, {32, 8}))};
  };
  EXPECT_EQ(steps_of({"", block}), "PRPAP");
}

TEST(Fusion, NothingIsCopiedBetweenConvolutions) {
  // The channels are padded at the start, and the last output is made channels-first at the end.
  EXPECT_EQ(steps_of(find_case("Convolutions")), "MPPRPM");
}

TEST(Fusion, AGateIsOneStep) { EXPECT_EQ(steps_of(find_case("GatedFeedForward")), "P"); }

TEST(Fusion, ARotaryEmbeddingJoinsTheStepBefore) {
  EXPECT_EQ(steps_of(find_case("RotaryAttention")), "PA");
  EXPECT_EQ(steps_of(find_case("NormedRotaryAttention")), "PRRA");
}

TEST(Fusion, TapsJoinFewChannelsAndFewFilters) { EXPECT_EQ(steps_of(find_case("PictureToPicture")), "MPPMPM"); }

TEST(Fusion, SplittingAndJoiningCostNothing) { EXPECT_EQ(steps_of(find_case("JoinedConvolutions")), "PPP"); }

TEST(Fusion, ARowIsStoredBesideItsReduction) {
  const Case& example = find_case("MaximumBesideItsTerms");
  EXPECT_EQ(steps_of(example), "RM");
  const plan::Plan plan = plan_of(example);
  const std::vector<Tensor> inputs = inputs_for(plan, {1});
  const std::vector<double> x = to_doubles(inputs[0]);
  const std::vector<double> y = to_doubles(expected_outputs(plan, inputs)[0]);
  for (size_t i = 0; i < y.size(); ++i) EXPECT_NEAR(y[i], std::sin(x[23 - i]) * std::sin(std::ranges::max(x)), 1e-6);
}

TEST(Masks, AreKnownByWhatTheyCompute) {
  const auto band_of = [](const char* name) {
    const plan::Plan plan = plan_of(find_case(name));
    const ir::Instruction* mask = std::get<plan::Attention>(plan.steps.back().work).mask();
    return mask == nullptr ? "none" : to_string(mask->index, plan.size_names);
  };
  EXPECT_EQ(band_of("CausalGroupedAttention"), text("[{}, past]", -ir::kLargestCount));
  EXPECT_EQ(band_of("WindowedAttention"), "[past - 150, past + 150]");
  EXPECT_EQ(band_of("AttentionOf32"), "none");
}

TEST(Plan, HalfPrecisionNarrowsOnlyWhatGemmsTouch) {
  const plan::Plan plan = plan_of(find_case("LinearGelu"), Precision::Fp16);
  const auto& last = std::get<plan::Gemm>(plan.steps.back().work);
  EXPECT_EQ(plan.buffers[last.left.buffer].dtype, DType::Float16);
  EXPECT_EQ(plan.buffers[last.right.buffer].dtype, DType::Float16);
  EXPECT_EQ(plan.buffers[last.epilogue.output].dtype, DType::Float32);
}

TEST(Binding, BuffersThatAreLiveTogetherDoNotOverlap) {
  for (const Case& example : all_cases()) {
    const plan::Plan plan = plan_of(example);
    for (const plan::Sizes& sizes : example.sizes) {
      const plan::Binding binding = plan::bind(plan, sizes);
      const auto end_of = [&](plan::BufferId id) { return binding.offsets[id] + plan.bytes_of(id, sizes); };
      for (size_t writer = 0; writer < plan.steps.size(); ++writer) {
        const plan::BufferId written = plan.steps[writer].output();
        ASSERT_LE(end_of(written), binding.arena_bytes);
        for (size_t reader = writer; reader < plan.steps.size(); ++reader) {
          for (const plan::BufferId read : plan.steps[reader].reads()) {
            // Buffers are numbered in the order in which they are written.
            if (read >= written || plan.buffers[read].kind == plan::BufferKind::Constant) continue;
            EXPECT_TRUE(end_of(read) <= binding.offsets[written] || end_of(written) <= binding.offsets[read])
                << example.name;
          }
        }
      }
    }
  }
}

TEST(Binding, AChainOfLayersNeedsTwoBuffers) {
  const auto chain = [](ir::Builder& b) {
    ir::Value x = b.input(DType::Float32, {b.add_size("m"), 64});
    for (int layer = 0; layer < 9; ++layer) x = matmul(b, x, weights(b, {64, 64}));
    return std::vector{x};
  };
  const plan::Binding binding = plan::bind(plan_of({"", chain}), {100});
  EXPECT_EQ(binding.arena_bytes - binding.outputs_end, sizeof(float) * 2 * 100 * 64);
}

TEST(Binding, RefusesWhatThirtyTwoBitsCannotIndex) {
  const plan::Plan plan = plan_of(find_case("LinearGelu"));
  EXPECT_THROW(plan::bind(plan, {ir::kLargestCount / 136 + 1}), Error);
  EXPECT_NO_THROW(plan::bind(plan, {ir::kLargestCount / 200}));
}

}  // namespace
}  // namespace lw::test
