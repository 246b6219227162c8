// Batches, back-pressure, deadlines, cancellation and priorities, with the only lane held so that requests must queue.
#include <atomic>
#include <deque>
#include <future>

#include "api/held_lane.h"
#include "api/scorer.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/tensors.h"
#include "support/threads.h"

namespace laneway::test {
namespace {

using namespace std::chrono_literals;
using CFuture = std::unique_ptr<laneway_future, detail::Releaser<laneway_future_release>>;

class Queue : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped() && !HasFatalFailure()) open(0);
  }

  void open(int max_queue) {
    own.emplace(RuntimeOptions{.device = device(), .max_lanes = 1, .max_queue = max_queue});
    model = load({});
  }

  Model load(ModelOptions options) const {
    options.precision = "fp32";
    return own->load(scorer::bytes(), options);
  }

  // How many batches `count` queued requests make. All must be right.
  uint64_t batches_of(const Model& tested, uint32_t count, int64_t rows) const {
    const uint64_t before = own->stats().batches;
    HeldLane held(*model);
    std::vector<Future> futures;
    futures.reserve(count);
    for (uint32_t seed = 0; seed < count; ++seed) futures.push_back(tested.submit(scorer::inputs(seed, rows)));
    held.release();
    for (uint32_t seed = 0; seed < count; ++seed) {
      EXPECT_TRUE(scorer::is_right(futures[seed].get(), scorer::inputs(seed, rows)));
    }
    return own->stats().batches - before - 1;
  }

  std::optional<Runtime> own;
  std::optional<Model> model;
};
LANEWAY_TEST_ON_DEVICES(Queue);

CFuture submit_in_c(const Model& model, const Tensors& inputs) {
  laneway_future* future = nullptr;
  detail::check(laneway_model_submit(model.handle(), detail::Request(inputs, {}, {}).get(), &future));
  return CFuture(future);
}

// A request whose should_cancel is a function of how often it has been asked.
class Polled {
 public:
  explicit Polled(std::function<bool(int)> gives_up) : gives_up_(std::move(gives_up)), view_(*request_.get()) {
    view_.cancel_context = this;
    view_.should_cancel = [](void* context) {
      auto& self = *static_cast<Polled*>(context);
      EXPECT_EQ(std::this_thread::get_id(), self.caller_);
      return static_cast<int>(self.gives_up_(++self.polls_));
    };
  }

  const laneway_request* get() const { return &view_; }

 private:
  Tensors inputs_ = scorer::inputs(1);
  detail::Request request_{inputs_, {}, {}};
  std::function<bool(int)> gives_up_;
  laneway_request view_;
  std::thread::id caller_ = std::this_thread::get_id();
  int polls_ = 0;
};

TEST_P(Queue, CallsOfRunAndSubmitShareABatchAndStatsTellOfIt) {
  HeldLane held(*model);
  const Future submitted = model->submit(scorer::inputs(9, 1));
  const std::jthread callers([&] {
    on_threads(7, [&](uint32_t seed) {
      EXPECT_TRUE(scorer::is_right(model->run(scorer::inputs(seed, 1)), scorer::inputs(seed, 1)));
    });
  });
  wait_until_queued(*own, 8);
  EXPECT_EQ(own->stats().running, 1U);
  EXPECT_FALSE(submitted.wait_for(20ms));
  held.release();
  EXPECT_TRUE(scorer::is_right(submitted.get(), scorer::inputs(9, 1)));

  const Stats stats = own->stats();
  EXPECT_EQ(std::tuple(stats.queued, stats.running, stats.succeeded, stats.lanes), std::tuple(0, 0, 9, 1));
  EXPECT_EQ(stats.batches, 2U);
  EXPECT_EQ(std::vector(stats.batch_sizes, stats.batch_sizes + 5), (std::vector<uint64_t>{1, 0, 0, 1, 0}));
  EXPECT_DOUBLE_EQ(stats.mean_batch_size, 4.5);
  EXPECT_GE(stats.queue_seconds_mean, 0.020 * 8 / 9);
  EXPECT_GE(stats.queue_seconds_p50, 0.020 * 0.8);
  EXPECT_GE(stats.queue_seconds_p99, stats.queue_seconds_p50);
  EXPECT_GE(stats.queue_seconds_max, std::max(stats.queue_seconds_mean, stats.queue_seconds_p99 * 0.8));
}

TEST_P(Queue, MaxBatchCountsRowsAndDeterministicRequestsRunAlone) {
  EXPECT_EQ(batches_of(*model, 128, 1), 2U);
  EXPECT_EQ(batches_of(load({.max_batch = 4}), 12, 1), 3U);
  EXPECT_EQ(batches_of(load({.max_batch = 4}), 12, 2), 6U);
  EXPECT_EQ(batches_of(load({.max_batch = 4}), 3, 9), 3U);
  EXPECT_EQ(batches_of(load({.max_batch = 1}), 5, 1), 5U);
  EXPECT_EQ(batches_of(load({.deterministic = true}), 5, 1), 5U);
}

TEST_P(Queue, ABadIndexFailsAloneWhereverItIsInTheBatch) {
  constexpr uint32_t kRequests = 5;
  uint64_t failures = 0;
  for (uint32_t bad = 1; bad < 1U << kRequests; ++bad) {  // a bit for each request
    const auto inputs = [&](uint32_t i) { return scorer::inputs_with_id(bad + i, (bad >> i) % 2 ? 1000 + i : i); };
    HeldLane held(*model);
    std::vector<Future> futures;
    futures.reserve(kRequests);
    for (uint32_t i = 0; i < kRequests; ++i) futures.push_back(model->submit(inputs(i)));
    held.release();
    for (uint32_t i = 0; i < kRequests; ++i) {
      if ((bad >> i) % 2) {
        EXPECT_TRUE(throws<InvalidInput>([&] { futures[i].get(); }, "index " + std::to_string(1000 + i)));
        ++failures;
      } else {
        EXPECT_TRUE(scorer::is_right(futures[i].get(), inputs(i)));
      }
    }
  }
  EXPECT_EQ(own->stats().failed, failures);
}

TEST_P(Queue, AWrongOutputFailsAloneAndAPaddedBatchWritesOnlyItsOwnRows) {
  constexpr float kFence = 12345;
  constexpr int64_t kStride = 4 * scorer::kClasses;  // three rows of scores, and one of fence
  std::vector<float> buffer(3 * kStride, kFence);
  const auto scores = [&](int64_t i, int64_t rows) {
    return Tensors{{"scores", Tensor::wrap(&buffer[i * kStride], {rows, scorer::kClasses})}};
  };
  HeldLane held(*model);
  const Future first = model->submit(scorer::inputs(1), scores(0, 3));
  EXPECT_THROW((void)model->submit(scorer::inputs(2), scores(1, 4)), InvalidInput);
  const Future second = model->submit(scorer::inputs(3));
  const Future third = model->submit(scorer::inputs(4), scores(2, 3));
  held.release();
  EXPECT_TRUE(scorer::is_right(first.get(), scorer::inputs(1)));
  EXPECT_TRUE(scorer::is_right(second.get(), scorer::inputs(3)));
  EXPECT_TRUE(scorer::is_right(third.get(), scorer::inputs(4)));
  EXPECT_EQ(std::ranges::count(buffer, kFence), 6 * scorer::kClasses);
}

TEST_P(Queue, AFullQueueHoldsSubmitBackUntilThereIsRoom) {
  open(2);
  const Model other = own->load(scorer::bytes(), {.precision = "fp16"});
  HeldLane held(*model);
  const Future first = model->submit(scorer::inputs(1));
  const Future second = model->submit(scorer::inputs(2));
  const Future elsewhere = other.submit(scorer::inputs(3));
  EXPECT_THROW(model->submit(scorer::inputs(4), {}, {.timeout = 5ms}).get(), DeadlineExceeded);

  laneway_future* future = nullptr;
  EXPECT_EQ(laneway_model_submit(model->handle(), Polled([](int polls) { return polls == 2; }).get(), &future),
            LANEWAY_CANCELLED);
  EXPECT_EQ(future, nullptr);
  EXPECT_EQ(own->stats().queued, 3U);

  std::promise<void> is_blocked;
  std::jthread blocked([&] {
    const Polled patient([&](int polls) { return polls == 1 && (is_blocked.set_value(), false); });
    EXPECT_EQ(laneway_model_submit(model->handle(), patient.get(), &future), LANEWAY_OK);
  });
  is_blocked.get_future().wait();
  EXPECT_TRUE(first.cancel());
  blocked.join();
  const CFuture admitted(future);
  held.release();
  EXPECT_EQ(laneway_future_get(admitted.get(), nullptr), LANEWAY_OK);
  EXPECT_TRUE(scorer::is_right(second.get(), scorer::inputs(2)));
  EXPECT_TRUE(scorer::is_right(elsewhere.get(), scorer::inputs(3), 3e-2));
}

TEST_P(Queue, ARequestExpiresWhileItWaitsAndWritesNothing) {
  const Tensors outputs{{"scores", random_floats({3, scorer::kClasses}, 3)}};
  EXPECT_THROW(model->run(scorer::inputs(1), outputs, {.timeout = 0s}), DeadlineExceeded);
  HeldLane held(*model);
  const Future patient = model->submit(scorer::inputs(2), {}, {.timeout = 1h});
  const Future endless = model->submit(scorer::inputs(3), {}, {.timeout = std::chrono::duration<double>::max()});
  const Future hasty = model->submit(scorer::inputs(1), outputs, {.timeout = 5ms});
  EXPECT_TRUE(hasty.wait_for(1min));
  EXPECT_TRUE(throws<DeadlineExceeded>([&] { hasty.get(); }));
  EXPECT_TRUE(throws<DeadlineExceeded>([&] { model->run(scorer::inputs(1), outputs, {.timeout = 5ms}); }));
  held.release();
  EXPECT_TRUE(scorer::is_right(patient.get(), scorer::inputs(2)));
  EXPECT_TRUE(scorer::is_right(endless.get(), scorer::inputs(3)));
  EXPECT_TRUE(is_close(outputs[0], random_floats({3, scorer::kClasses}, 3), 0));
  EXPECT_EQ(own->stats().expired, 3U);
}

TEST_P(Queue, OnlyARequestThatWaitsCanBeCancelledAndItWritesNothing) {
  const Tensors outputs{{"scores", random_floats({3, scorer::kClasses}, 3)}};
  HeldLane held(*model);
  const Future before = model->submit(scorer::inputs(2));
  const Future cancelled = model->submit(scorer::inputs(1), outputs);
  (void)model->submit(scorer::inputs(1), outputs);
  EXPECT_EQ(laneway_model_run(model->handle(), Polled([](int polls) { return polls == 2; }).get(), nullptr),
            LANEWAY_CANCELLED);
  const Future after = model->submit(scorer::inputs(3));
  EXPECT_TRUE(cancelled.cancel());
  EXPECT_FALSE(held.request().cancel());
  EXPECT_TRUE(throws<Cancelled>([&] { cancelled.get(); }, "cancelled"));
  EXPECT_EQ(own->stats().queued, 2U);
  held.release();
  EXPECT_TRUE(scorer::is_right(before.get(), scorer::inputs(2)));
  EXPECT_TRUE(scorer::is_right(after.get(), scorer::inputs(3)));
  EXPECT_TRUE(is_close(outputs[0], random_floats({3, scorer::kClasses}, 3), 0));
  EXPECT_EQ(own->stats().cancelled, 3U);
}

TEST_P(Queue, NotifyCallsBackOnceHoweverARequestEnds) {
  std::atomic<int> calls = 0;
  const auto notify = [&](const CFuture& future) {
    return laneway_future_notify(
        future.get(), [](void* count) { ++*static_cast<std::atomic<int>*>(count); }, &calls);
  };
  HeldLane held(*model);
  CFuture good = submit_in_c(*model, scorer::inputs(1));
  CFuture bad = submit_in_c(*model, scorer::inputs_with_id(1, scorer::kVocabulary));
  CFuture dropped = submit_in_c(*model, scorer::inputs(1));
  const CFuture late = submit_in_c(*model, scorer::inputs(1));
  for (const CFuture* future : {&good, &bad, &dropped}) EXPECT_EQ(notify(*future), LANEWAY_OK);
  EXPECT_EQ(notify(good), LANEWAY_INVALID_ARGUMENT);
  EXPECT_EQ(calls, 0);
  dropped.reset();
  EXPECT_EQ(calls, 1);
  held.release();
  EXPECT_EQ(laneway_future_get(good.get(), nullptr), LANEWAY_OK);
  EXPECT_EQ(laneway_future_get(bad.get(), nullptr), LANEWAY_INVALID_INPUT);
  EXPECT_EQ(laneway_future_get(late.get(), nullptr), LANEWAY_OK);
  good.reset();
  bad.reset();
  EXPECT_EQ(calls, 3);
  EXPECT_EQ(notify(late), LANEWAY_OK);
  EXPECT_EQ(calls, 4);
}

TEST_P(Queue, AHigherPriorityGoesFirstAndMoreOftenButStarvesNone) {
  struct Note {
    std::string* order;
    char priority;
  };
  std::string order;  // of the requests' ends; one lane means one writer at a time
  std::deque<Note> notes;
  std::vector<CFuture> futures;
  HeldLane held(*model);
  for (const auto& [priority, count] : {std::pair{"low", 2}, {"normal", 30}, {"high", 300}}) {
    const Model lone = load({.priority = priority, .max_batch = 1});
    Note& note = notes.emplace_back(Note{&order, priority[0]});
    const auto append = [](void* given) { *static_cast<Note*>(given)->order += static_cast<Note*>(given)->priority; };
    for (int i = 0; i < count; ++i) {
      futures.push_back(submit_in_c(lone, scorer::inputs(1, 1, 1)));
      detail::check(laneway_future_notify(futures.back().get(), append, &note));
    }
  }
  held.release();
  for (const CFuture& future : futures) EXPECT_EQ(laneway_future_get(future.get(), nullptr), LANEWAY_OK);
  futures.clear();
  EXPECT_EQ(order.substr(0, 3), "hnl");
  EXPECT_GE(std::count(order.begin(), order.begin() + 100, 'h'), 80) << order;
  EXPECT_LT(order.rfind('l'), order.rfind('n')) << order;
  EXPECT_LT(order.rfind('n'), order.rfind('h')) << order;
}

TEST_P(Queue, RequestsOutliveTheirModelAndItsMemoryGoesWithTheLast) {
  HeldLane held(*model);
  const Future first = model->submit(scorer::inputs(1));
  const Future second = model->submit(scorer::inputs(2, 2, 7));
  model.reset();
  EXPECT_GT(own->stats().weight_bytes, 0U);
  held.release();
  EXPECT_TRUE(scorer::is_right(first.get(), scorer::inputs(1)));
  EXPECT_TRUE(scorer::is_right(second.get(), scorer::inputs(2, 2, 7)));
  EXPECT_EQ(own->stats().weight_bytes, 0U);
  EXPECT_EQ(own->stats().models, 0U);
}

}  // namespace
}  // namespace laneway::test
