#include <gtest/gtest.h>

#include <fstream>
#include <sstream>

#include "api/scorer.h"
#include "scheduler/fake_device.h"
#include "scheduler/scheduler.h"
#include "trace/summary.h"

namespace lw::trace {
namespace {

using std::chrono::microseconds;

// Slices of one device, at times in microseconds.
struct Script {
  Script& add(Kind kind, int start, int end, Fill fill = Fill::Enough, uint32_t requests = 1) {
    timeline.slices.push_back({.start = Time(microseconds(start)),
                               .end = Time(microseconds(end)),
                               .kind = kind,
                               .fill = fill,
                               .requests = requests});
    return *this;
  }

  Script& batch(int start, int end, Fill fill = Fill::Enough) {
    return add(Kind::Batch, start, end, fill).add(Kind::Compute, start, end);
  }

  Figures figures() const { return summarise(timeline).at(0).figures; }

  Timeline timeline{.names = {"cuda:0"}};
};

TEST(TraceSummary, CountsEachMomentOnce) {
  Script script;
  script.batch(0, 300).batch(200, 400).add(Kind::CopyIn, 350, 500).add(Kind::Fallback, 450, 650);
  const Figures figures = script.add(Kind::Queue, 850, 1000).figures();
  EXPECT_NEAR(figures.seconds, 1e-3, 1e-12);
  EXPECT_NEAR(figures.busy, 0.4, 1e-9);
  EXPECT_NEAR(figures.copies, 0.05, 1e-9);
  EXPECT_NEAR(figures.fallback, 0.2, 1e-9);
  EXPECT_NEAR(figures.idle, 0.2, 1e-9);
  EXPECT_NEAR(figures.host, 0.15, 1e-9);
  EXPECT_NEAR(figures.running, 0.5, 1e-9);
  EXPECT_NEAR(figures.queued, 0.15, 1e-9);
}

TEST(TraceSummary, BlamesTheCallersForCopiesThatAreTooSmallToSpeedUp) {
  const auto limit_at = [](int scale) {
    Script script;
    script.add(Kind::Batch, 0, 4 * scale).add(Kind::CopyIn, 0, 2 * scale);
    return script.add(Kind::Compute, 2 * scale, 4 * scale).figures().limit;
  };
  EXPECT_EQ(limit_at(10), Limit::Callers);
  EXPECT_EQ(limit_at(100), Limit::Copies);
}

TEST(TraceSummary, BlamesTheBudgetOnlyWhileItHoldsWorkBack) {
  EXPECT_EQ(Script().batch(0, 100, Fill::CappedByBudget).figures().limit, Limit::Compute);
  EXPECT_EQ(Script().batch(0, 100, Fill::CappedByBudget).add(Kind::Queue, 0, 90).figures().limit, Limit::Budget);
  EXPECT_EQ(Script().batch(0, 100).add(Kind::MemoryWait, 0, 90).figures().limit, Limit::Budget);
}

TEST(TraceSummary, WantsMoreCallersOnlyForBatchesThatCouldGrow) {
  const auto limit_of = [](Fill fill, uint32_t requests, int busy) {
    return Script().add(Kind::Batch, 0, 100, fill, requests).add(Kind::Compute, 0, busy).figures().limit;
  };
  EXPECT_EQ(limit_of(Fill::Sparse, 1, 90), Limit::Callers);
  EXPECT_EQ(limit_of(Fill::Sparse, 8, 90), Limit::Compute);
  EXPECT_EQ(limit_of(Fill::Enough, 1, 90), Limit::Compute);
  EXPECT_EQ(limit_of(Fill::Sparse, 8, 50), Limit::Callers);
  EXPECT_EQ(limit_of(Fill::Enough, 1, 50), Limit::Callers);
  EXPECT_EQ(limit_of(Fill::Enough, 64, 50), Limit::Host);
}

struct SlowToStart final : test::FakeExecutable {
  void run(Lane& lane, const Batch& batch) const override {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    const Span span = Span::of_batch(Kind::Compute);
    FakeExecutable::run(lane, batch);
  }
};

TEST(TraceSummary, BlamesTheHostWhereRequestsQueueForAnIdleDevice) {
  const auto scheduler = std::make_shared<Scheduler>(std::make_shared<test::FakeDevice>(), Scheduler::Limits{1, 64});
  const auto queue = scheduler->open_queue(
      std::make_shared<LoadedModel>(LoadedModel{"slow", {}, std::make_shared<SlowToStart>()}), {.max_batch = 1});
  const Recording recording;
  std::vector<std::unique_ptr<Future>> futures(32);
  for (auto& future : futures) future = scheduler->submit(queue, test::request_for({1}));
  for (const auto& future : futures) future->get();
  const Summary summary = summarise(recording.timeline()).at(0);
  EXPECT_EQ(summary.figures.limit, Limit::Host) << summary.lines()[0];
}

Span span_for(const std::string& model) {
  return {Kind::Queue, [&] { return Subject{"cuda:0", model}; }};
}

TEST(TraceRecording, DescribesNothingWhileNobodyListens) {
  int described = 0;
  const auto describe = [&] { return Subject{std::to_string(++described)}; };
  Span(Kind::Queue, describe).end();
  EXPECT_EQ(described, 0);
  {
    const Recording recording;
    Span(Kind::Queue, describe).end();
  }
  Span(Kind::Queue, describe).end();
  EXPECT_EQ(described, 1);
}

TEST(TraceRecording, KeepsTheLatestSlicesAndSoManyNames) {
  const Recording recording;
  span_for("first").end();
  for (size_t i = 0; i < Recording::kMostNames; ++i) span_for(std::to_string(i)).end();
  const Subject subject{"cuda:0", "7"};
  const Time late = std::chrono::steady_clock::now();
  for (size_t i = 1; i < Recording::kMostSlices; ++i) Recording::add({late, late}, subject);
  const Recording later;
  span_for("last").end();

  const Timeline timeline = recording.timeline();
  EXPECT_EQ(timeline.slices.size(), Recording::kMostSlices);
  EXPECT_EQ(timeline.dropped, Recording::kMostNames + 1);
  EXPECT_EQ(timeline.names.size(), Recording::kMostNames + 1);
  EXPECT_EQ(timeline.names.at(timeline.slices.front().model), "7");
  EXPECT_EQ(timeline.names.at(timeline.slices.back().model), "(further names)");
  EXPECT_EQ(later.timeline().slices.size(), 1);
}

TEST(TraceOption, WritesTheFileOnceTheRuntimeAndItsModelsAreGone) {
  namespace scorer = laneway::test::scorer;
  const std::filesystem::path path = std::filesystem::path(testing::TempDir()) / "laneway-trace-option.json";
  std::filesystem::remove(path);
  {
    const laneway::Model model = scorer::load(laneway::Runtime({.device = "reference", .trace = path}));
    EXPECT_TRUE(scorer::works(model));
    EXPECT_EQ(std::filesystem::file_size(path), 0);
  }
  std::stringstream contents;
  contents << std::ifstream(path).rdbuf();
  std::filesystem::remove(path);
  EXPECT_NE(contents.str().find(R"("name":"compute")"), std::string::npos);
  EXPECT_FALSE(is_on());
}

}  // namespace
}  // namespace lw::trace
