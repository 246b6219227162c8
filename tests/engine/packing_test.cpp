// Batches of requests that differ in length.
#include "plan/packing.h"

#include <algorithm>

#include "cuda/cuda_device.h"
#include "device/profile.h"
#include "engine/cases.h"
#include "model/plan_loader.h"
#include "plan/footprint.h"
#include "reference/reference_device.h"
#include "support/devices.h"

namespace lw::test {
namespace {

using ir::Builder;
using ir::Value;

class Packing : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda") LANEWAY_NEEDS_GPU();
    device_ = GetParam() == "cuda" ? cuda::open_device(0, {}) : reference::open_device();
  }

  std::vector<Request> run(const Executable& executable, const std::vector<plan::Sizes>& sizes) const {
    return run_as_one_batch(executable, *device_, plain_, sizes);
  }

  std::shared_ptr<const Executable> load(Precision precision) const {
    return model::PlanLoader().load(*device_, plan_of(find_case("Encoder"), precision, true), "the model");
  }

  Device& device() const { return *device_; }
  const plan::Plan& plain() const { return plain_; }

 private:
  std::shared_ptr<Device> device_;
  plan::Plan plain_ = plan_of(find_case("Encoder"), Precision::Fp32);
};

TEST_P(Packing, GivesEachRequestWhatItGetsAlone) {
  std::vector<std::vector<plan::Sizes>> batches{{{1, 7}, {3, 33}, {1, 4}, {2, 16}}, {{1, 64}, {1, 64}, {1, 65}}};
  // Enough tokens for the kernels that fill a GPU, and more sequences than a warp has lanes.
  if (GetParam() == "cuda") batches.push_back({{20, 150}, {1, 5}, {19, 131}, {1, kEncoderPositions}});
  for (const auto& [precision, tolerance] : {std::pair(Precision::Fp32, 2e-5), std::pair(Precision::Fp16, 1e-2)}) {
    const auto executable = load(precision);
    for (const std::vector<plan::Sizes>& sizes : batches) {
      for (const Request& request : run(*executable, sizes)) {
        EXPECT_TRUE(are_close(outputs_of(request), expected_outputs(plain(), request.inputs), tolerance))
            << format_shape(request.inputs[0].shape);
      }
    }
  }
}

TEST_P(Packing, KeepsConvolutionsAndRecurrencesToTheirOwnClips) {
  const plan::Plan plain = plan_of(find_case("Speech"), Precision::Fp32);
  const auto executable =
      model::PlanLoader().load(device(), plan_of(find_case("Speech"), Precision::Fp32, true), "the model");
  // Enough clips for a team of the recurrence to take several.
  const std::vector<plan::Sizes> sizes{{1, 31}, {GetParam() == "cuda" ? 40 : 2, 6}, {1, 2}, {3, 18}};
  for (const Request& request : run_as_one_batch(*executable, device(), plain, sizes))
    EXPECT_TRUE(are_close(outputs_of(request), expected_outputs(plain, request.inputs), 2e-5));
}

TEST_P(Packing, ChecksAnIndexAgainstItsOwnSequence) {
  // The ids reach 3, which the longer sequence alone has room for.
  EXPECT_THROW(run(*load(Precision::Fp32), {{1, 20}, {9, 2}}), Error);
}

TEST_P(Packing, IsProfiledByTheLengthsOfItsSequences) {
  const auto executable = load(Precision::Fp32);
  const auto attention_in = [&](const std::vector<plan::Sizes>& sizes) {
    const Profiler profiler;
    run(*executable, sizes);
    const std::vector<ProfiledStep> steps = profiler.time_steps();
    const auto found = std::ranges::find_if(steps, [](const auto& step) { return step.work.starts_with("attention"); });
    return found == steps.end() ? ProfiledStep{} : *found;
  };
  // Both are rounded up to the same sizes.
  const ProfiledStep small = attention_in({{1, 3}, {1, 4}});
  const ProfiledStep large = attention_in({{1, 30}, {1, 40}});
  EXPECT_NEAR(large.flops / small.flops, 100, 20) << "some work is for each token";
  EXPECT_GT(small.time.microseconds, 0);
}

INSTANTIATE_TEST_SUITE_P(, Packing, testing::Values("reference", "cuda"),
                         [](const auto& instance) { return instance.param; });

TEST(PackedPlan, SharesAllItsWeights) {
  const plan::Plan plan = plan_of(find_case("Encoder"), Precision::Fp16, true);
  ASSERT_TRUE(plan.packed);
  plan::Plan alone = plan;
  alone.packed.reset();
  EXPECT_EQ(plan::distinct_weight_bytes({&plan}), plan::distinct_weight_bytes({&alone}));
}

TEST(PackedPlan, LeavesOutLengthsThatTakeAnotherBranch) {
  const plan::Plan plan = plan_of(find_case("Encoder"), Precision::Fp32, true);
  EXPECT_TRUE(can_pack(plan, {3, kEncoderPositions}));
  EXPECT_FALSE(can_pack(plan, {3, kEncoderPositions + 1}));
  EXPECT_FALSE(can_pack(plan, {3, 0}));
}

TEST(PackedPlan, HasNoMoreShapesForHavingSeveralRaggedAxes) {
  const plan::Plan plan = plan_of(find_case("Speech"), Precision::Fp32, true);
  const passes::PackingTerms& terms = plan.batching.packing;
  ASSERT_GT(terms.axes.size(), 2U);
  const plan::Sizes sizes = plan::packed_sizes(terms, std::vector<int64_t>{4000, 3300});
  EXPECT_EQ(plan::packed_sizes(terms, std::vector<int64_t>{3001, 3003, 1001, 1005}), sizes);
}

TEST(PackedPlan, IsNotMadeWhereAPrimitiveWouldMixSequences) {
  const Case sorted{"", [](Builder& b) {
                      const Value x = b.input(kFloat, {1, b.add_size("length"), 8});
                      const Value scores = reshape(b, matmul(b, x, weights(b, {8, 16})), {1, b.shape(x)[1] * 16});
                      return std::vector{b.add(ir::Sort{}, {scores}, DType::Int32, b.shape(scores))};
                    }};
  EXPECT_FALSE(plan_of(sorted, Precision::Fp32, true).packed);
}

}  // namespace
}  // namespace lw::test
