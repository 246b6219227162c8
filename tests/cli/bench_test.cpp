#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <map>
#include <thread>

#include "cli/bench/accuracy.h"
#include "cli/bench/comparison.h"
#include "cli/bench/measurement.h"
#include "cli/bench/workload.h"

namespace lw::cli {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

Tensor floats(const std::vector<float>& values) {
  return Tensor::copy_of(DType::Float32, {static_cast<int64_t>(values.size())}, values);
}

TEST(RelativeError, IsTheLargestErrorOverTheLargestMagnitude) {
  EXPECT_EQ(relative_error(floats({1.5, -8}), floats({1, -8})), 0.0625);
  EXPECT_EQ(relative_error(floats({NAN, kInfinity, 3}), floats({NAN, kInfinity, 4})), 0.25);
}

TEST(RelativeError, LetsNothingElsePass) {
  EXPECT_EQ(relative_error(floats({NAN, 1}), floats({0, 1})), kInfinity);
  EXPECT_EQ(relative_error(floats({-kInfinity}), floats({kInfinity})), kInfinity);
  EXPECT_EQ(relative_error(floats({1}), floats({0})), kInfinity);
  EXPECT_EQ(relative_error(floats({1}), floats({1, 1})), kInfinity);
  const auto id = [](int32_t value) { return Tensor::copy_of<int32_t>(DType::Int32, {}, {value}); };
  EXPECT_EQ(relative_error(id(30001), id(30000)), kInfinity);
}

TEST(Workload, MakesSensibleTextInputs) {
  std::vector<TensorInfo> inputs;
  for (const char* name : {"input_ids", "attention_mask", "token_type_ids", "position_ids"}) {
    inputs.push_back({name, DType::Int64, true, {-1, -1}, {"batch", "sequence"}});
  }
  inputs.push_back({"state", DType::Float32, true, {2, -1, -1}, {"", "batch", ""}});
  const Workload workload(inputs, std::vector<std::optional<Tensor>>(inputs.size()), {"sequence=4"});

  const std::vector<Tensor> request = workload.request(0);
  EXPECT_NE(to_doubles(request[0]), to_doubles(workload.request(1)[0]));
  EXPECT_EQ(to_doubles(request[1]), (std::vector<double>{1, 1, 1, 1}));
  EXPECT_EQ(to_doubles(request[2]), (std::vector<double>{0, 0, 0, 0}));
  EXPECT_EQ(to_doubles(request[3]), (std::vector<double>{0, 1, 2, 3}));
  EXPECT_EQ(request[4].shape, (Shape{2, 1, 128}));
}

// Answers a thread's example with the outputs of the one that `choose` names, after a millisecond.
class FakeSide final : public Side {
 public:
  using Choose = std::function<size_t(size_t example)>;
  FakeSide(const Job& job, Choose choose) : job_(job), choose_(std::move(choose)) {}

  void load(size_t /*threads*/) override {}
  std::unique_ptr<Caller> open(size_t thread, std::span<const Example> /*examples*/) override {
    return std::make_unique<FakeCaller>(*this, thread * kExamplesPerThread);
  }

 private:
  struct FakeCaller final : Caller {
    FakeCaller(const FakeSide& side, size_t first) : side(side), first(first) {}
    void call(size_t example) override {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      chosen = side.choose_(first + example);
    }
    std::vector<Tensor> take_outputs() override { return side.job_.examples[chosen].outputs; }

    const FakeSide& side;
    size_t first;
    size_t chosen = 0;
  };

  const Job& job_;
  Choose choose_;
};

Outcome measure_three_threads(const FakeSide::Choose& choose) {
  Job job{.seconds = 0.02, .tolerance = 1e-2};
  for (const float value : {1.0F, 2.0F, 3.0F, 4.0F, 5.0F, 6.0F}) job.examples.push_back({{}, {floats({value})}});
  const Signature signature{{}, {{"y"}}};
  FakeSide side(job, choose);
  return Measurement(job, signature, side, [] { return std::optional(7.0); }).at(3);
}

TEST(Measurement, GivesFiguresThatAgreeWithTheCalls) {
  const Outcome outcome = measure_three_threads([](size_t example) { return example; });
  EXPECT_EQ(outcome.error, "");
  const Figures figures = outcome.figures.value();
  EXPECT_GE(figures.p50_ms, 1.0);
  EXPECT_GE(figures.p99_ms, figures.p50_ms);
  EXPECT_LE(figures.requests_per_second, 3000.0);
  EXPECT_GE(figures.checked, 6U);
  EXPECT_EQ(figures.device_mib, 7.0);
}

TEST(Measurement, CatchesAnotherThreadsOutput) {
  const Outcome outcome = measure_three_threads([](size_t example) { return example == 5 ? 3 : example; });
  EXPECT_EQ(outcome.error, "output \"y\" of thread 2 is wrong: its error is 0.33, and the tolerance 0.01");
}

TEST(Measurement, CatchesAStaleOutput) {
  EXPECT_NE(measure_three_threads([](size_t example) { return example / 2 * 2; }).error, "");
}

TEST(Measurement, ThrowsOneThreadsFailure) {
  const auto fail_once = [](size_t example) { return example == 2 ? throw Error(ErrorKind::Device, "lost") : example; };
  EXPECT_THROW(measure_three_threads(fail_once), Error);
}

Outcome outcome_of(double throughput, double mib) {
  return {1, Figures{.requests_per_second = throughput, .p50_ms = 1 / throughput, .p99_ms = 1, .device_mib = mib}};
}

Result expert_result(const Outcome& expert) {
  const std::map<std::string, Outcome> outcomes{{"laneway", outcome_of(8, 100)},
                                                {"shared", outcome_of(2, 200)},
                                                {"sessions", outcome_of(4, 400)},
                                                {"expert", expert}};
  Result last;
  compare_sides(
      {"expert"}, [&](const std::string& side) { return std::vector{outcomes.at(side)}; },
      [&](const Result& result) { last = result; });
  return last;
}

TEST(Comparison, ARefusedExpertIsTheFasterOtherSetUp) {
  const Result result = expert_result({.error = "no capture", .refused = true});
  EXPECT_EQ(result.outcome.error, "");
  EXPECT_EQ(result.fallback.value().side, "sessions");
  EXPECT_EQ(result.fallback.value().reason, "no capture");
  EXPECT_EQ(result.ratios.value().throughput, 2);
  EXPECT_EQ(result.ratios.value().p50, 0.5);
  EXPECT_EQ(result.ratios.value().device_memory, 0.25);
}

TEST(Comparison, AFailedExpertStaysAFailure) {
  const Result result = expert_result({.error = "out of memory"});
  EXPECT_EQ(result.outcome.error, "out of memory");
  EXPECT_FALSE(result.fallback || result.ratios);
}

}  // namespace
}  // namespace lw::cli
