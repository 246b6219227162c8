#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <limits>
#include <map>
#include <set>
#include <thread>
#include <utility>

#include "cli/bench/accuracy.h"
#include "cli/bench/check.h"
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

TEST(Cosine, ForgivesScaleAndNothingThatIsNotANumber) {
  EXPECT_NEAR(error_by(Metric::Cosine, floats({6, 8}), floats({3, 4})), 0, 1e-12);
  EXPECT_NEAR(error_by(Metric::Cosine, floats({4, 3}), floats({3, 4})), 0.04, 1e-12);
  EXPECT_EQ(error_by(Metric::Cosine, floats({0, 0}), floats({3, 4})), kInfinity);
  EXPECT_EQ(error_by(Metric::Cosine, floats({NAN, 4}), floats({3, 4})), kInfinity);
}

TEST(Rows, AreMatchedInAnyOrderWithEqualLabelsAndWithoutPadding) {
  const auto error = [](const std::vector<float>& values) {
    return error_by(Metric::Rows, Tensor::copy_of(DType::Float32, {std::ssize(values) / 2, 2}, values),
                    Tensor::copy_of<float>(DType::Float32, {3, 2}, {0.9, 70, 0.5, 3, 0, 0}));
  };
  EXPECT_EQ(error({0.51, 3, 0.9, 70}), 0);
  EXPECT_EQ(error({0.9, 71, 0.5, 3}), 0.5);
  EXPECT_EQ(error({0.9, 70, 0.6, 3}), 0.5);
  EXPECT_EQ(error({0.9, 70, NAN, 3}), 0.5);
  EXPECT_EQ(error({0.9, 70, 0.9, 70, 0.5, 3}), 0.2);
  EXPECT_EQ(error({0, 0}), 1);
}

Workload text_workload(const std::vector<std::string>& dims) {
  Signature signature;
  for (const char* name : {"input_ids", "attention_mask", "token_type_ids", "position_ids"}) {
    signature.inputs.push_back({name, DType::Int64, true, {-1, -1}, {"batch", "sequence"}});
  }
  signature.inputs.push_back({"state", DType::Float32, true, {2, -1, -1}, {"", "batch", ""}});
  return {signature, std::vector<Tensors>(5), parse_dims(dims, {&signature, 1})};
}

TEST(Workload, MakesSensibleTextInputs) {
  for (const char* dim : {"sequence=4", "sequence=4:4"}) {
    const Workload workload = text_workload({dim});
    const Tensors request = workload.request(0);
    EXPECT_NE(to_doubles(request[0]), to_doubles(workload.request(1)[0]));
    EXPECT_EQ(to_doubles(request[1]), (std::vector<double>{1, 1, 1, 1}));
    EXPECT_EQ(to_doubles(request[2]), (std::vector<double>{0, 0, 0, 0}));
    EXPECT_EQ(to_doubles(request[3]), (std::vector<double>{0, 1, 2, 3}));
    EXPECT_EQ(request[4].shape, (Shape{2, 1, 128}));
  }
}

TEST(Workload, DrawsEverySizeOfARangeAndKeepsInputsInStep) {
  const Workload workload = text_workload({"batch=1:2", "sequence=5:7", "state.shape[2]=3"});
  std::set<Shape> shapes;
  for (uint64_t number = 0; number < 100; ++number) {
    const Tensors request = workload.request(number);
    shapes.insert(request[0].shape);
    EXPECT_EQ(request[1].shape, request[0].shape);
    EXPECT_EQ(request[4].shape, (Shape{2, request[0].shape[0], 3}));
    EXPECT_EQ(to_doubles(request[0]), to_doubles(workload.request(number)[0]));
  }
  EXPECT_EQ(shapes, (std::set<Shape>{{1, 5}, {1, 6}, {1, 7}, {2, 5}, {2, 6}, {2, 7}}));
}

struct Question {
  size_t model = 0;
  size_t thread = 0;
  Tensors inputs;
  Tensors other_inputs;  // of the caller's other example
};

// Its models are the identity. It gives what `answer` says, after a millisecond.
class FakeSide final : public Side {
 public:
  using Answer = std::function<Tensors(const Question&)>;
  explicit FakeSide(Answer answer) : answer_(std::move(answer)) {}

  std::function<bool()> tunes = [] { return false; };

  void load(size_t /*model*/, size_t /*threads*/) override {}
  bool is_tuning() const override { return tunes(); }
  std::unique_ptr<Caller> open(size_t model, size_t thread, std::span<const Tensors> examples) override {
    return std::make_unique<FakeCaller>([this, model, thread, examples](size_t example) {
      return answer_({model, thread, examples[example], examples[examples.size() - 1 - example]});
    });
  }

 private:
  struct FakeCaller final : Caller {
    explicit FakeCaller(std::function<Tensors(size_t)> answer) : answer(std::move(answer)) {}
    void call(size_t example) override {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      outputs = answer(example);
    }
    Tensors take_outputs() override { return outputs; }

    std::function<Tensors(size_t)> answer;
    Tensors outputs;
  };

  Answer answer_;
};

Tensors right_answer(const Question& asked) { return asked.inputs; }

struct Bench {
  Job job{.models = {"identity"}, .limits = {.seconds = 0.02}};
  Dim length{8, 8, false};
  std::function<double()> device_mib = [] { return 7; };
  double oracle_seconds = 60;
  std::function<bool()> is_tuning = [] { return false; };

  Outcome measure(int threads, const FakeSide::Answer& answer) const {
    const Signature signature{{{"x", DType::Float32, true, {-1}, {"length"}}}, {{"y"}}};
    const std::vector workloads(job.models.size(), Workload(signature, {Tensors()}, {{"length", length}}));
    FakeSide side(answer);
    side.tunes = is_tuning;
    Outcome outcome = Measurement(job, workloads, side, device_mib).at(threads);
    std::map<RequestId, Tensors> right;
    const auto oracle = [&](RequestId id) -> const Tensors& {
      return right[id] = workloads[id.model].request(id.number);
    };
    Checker(job, workloads, oracle, 1e-2, oracle_seconds).check(outcome);
    return outcome;
  }
};

Bench varied_bench(size_t requests) {
  Bench bench{.length = {1, 4, true}};
  bench.job.limits = {.requests = requests};
  return bench;
}

TEST(Measurement, GivesFiguresThatAgreeWithTheCalls) {
  const Outcome outcome = Bench().measure(3, right_answer);
  EXPECT_EQ(outcome.error, "");
  const Figures figures = outcome.figures.value();
  EXPECT_GE(figures.speed.p50_ms, 1.0);
  EXPECT_GE(figures.speed.p99_ms, figures.speed.p50_ms);
  EXPECT_LE(figures.speed.items_per_second, 8 * 3000.0);
  EXPECT_GE(figures.checked, 6U);
  EXPECT_EQ(figures.device_mib, 7.0);
}

TEST(Measurement, CatchesOneThreadsStaleOutput) {
  const auto stale = [](const Question& asked) { return asked.thread == 2 ? asked.other_inputs : asked.inputs; };
  EXPECT_TRUE(Bench().measure(3, stale).error.starts_with("output \"y\" of thread 2 is wrong: its error is "));
}

TEST(Measurement, ThrowsAFailureWhileWarmingUp) {
  const auto lose = [](const Question& asked) {
    return asked.thread == 1 ? throw Error(ErrorKind::Device, "lost") : asked.inputs;
  };
  EXPECT_THROW(Bench().measure(3, lose), Error);
}

TEST(Measurement, CountsTheTimedRequestsThatFailAndGoesOn) {
  std::atomic<size_t> refused = 0;
  const auto refuse_long = [&](const Question& asked) {
    if (asked.inputs[0].shape[0] < 4) return asked.inputs;
    ++refused;
    throw Error(ErrorKind::OutOfMemory, "too long");
  };
  const Outcome outcome = varied_bench(40).measure(3, refuse_long);
  EXPECT_EQ(outcome.error, text("{} of 40 requests failed: too long", refused.load()));
  EXPECT_EQ(outcome.figures.value().speed.requests, 40 - refused);
}

TEST(Measurement, FindsTheShapeWhoseFirstRunStalls) {
  bool has_stalled = false;
  const auto stall_once = [&](const Question& asked) {
    if (asked.inputs[0].shape[0] == 3 && !std::exchange(has_stalled, true)) {
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
    }
    return asked.inputs;
  };
  const FirstRuns runs = varied_bench(30).measure(1, stall_once).figures.value().first_runs.value();
  EXPECT_EQ(runs.shapes, 4U);
  EXPECT_GE(runs.stalled, 1U);
  EXPECT_GE(runs.worst_first_ms, 200.0);
  EXPECT_LT(runs.worst_later_ms, 99.0);
}

TEST(Measurement, WarmsUpOnRandomShapesUntilTuningHasEnded) {
  std::atomic<int> calls = 0;
  const auto count = [&](const Question& asked) {
    ++calls;
    return asked.inputs;
  };
  Bench bench = varied_bench(5);
  bench.job.limits.seconds = 0.02;
  bench.is_tuning = [&] { return calls < 200; };
  bench.measure(1, count);
  EXPECT_LT(calls, 20);
  bench.job.warm_up_seconds = 60;
  EXPECT_FALSE(bench.measure(1, count).figures.value().first_runs);
  EXPECT_GT(calls, 200);
}

TEST(Measurement, TheFirstResultIncludesTheFirstRequest) {
  bool has_stalled = false;
  const auto stall_once = [&](const Question& asked) {
    if (!std::exchange(has_stalled, true)) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    return asked.inputs;
  };
  EXPECT_GE(Bench().measure(1, stall_once).figures.value().first_result_seconds, 0.05);
}

TEST(Measurement, WatchingMemorySeesAPeakThatHasPassed) {
  std::atomic<int> readings = 0;
  Bench bench{.device_mib = [&] { return ++readings == 2 ? 90 : 7; }};
  bench.job.watch_memory = true;
  const auto wait_for_the_peak = [&](const Question& asked) {
    while (readings < 2) std::this_thread::yield();
    return asked.inputs;
  };
  const Outcome outcome = bench.measure(1, wait_for_the_peak);
  EXPECT_EQ(outcome.figures.value().device_mib, 90.0);
  EXPECT_EQ(outcome.timeline.changes.back().mib, 7.0);
}

TEST(Measurement, ChecksTheModelBesideEvenWhenTheOracleHasNoTime) {
  Bench bench{.oracle_seconds = 0};
  bench.job.models.emplace_back("busy");
  bench.job.beside_threads = 2;
  const auto wrong_beside = [](const Question& asked) { return asked.model == 1 ? asked.other_inputs : asked.inputs; };
  const Outcome outcome = bench.measure(1, wrong_beside);
  EXPECT_GE(outcome.figures.value().beside.value().requests, 4U);
  EXPECT_TRUE(outcome.error.starts_with("busy: output")) << outcome.error;
}

Outcome outcome_of(double throughput, double mib) {
  return {1,
          Figures{.speed = {.items_per_second = throughput, .p50_ms = 1 / throughput, .p99_ms = 1}, .device_mib = mib}};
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
