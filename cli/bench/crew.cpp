#include "cli/bench/crew.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <future>
#include <latch>
#include <mutex>
#include <thread>

namespace lw::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

struct Tally {
  Clock::time_point start;
  Clock::time_point end;
  std::vector<float> latencies_ms;
  std::vector<Sample> samples;
};

// At how many moments of a round a thread keeps outputs.
size_t sampling_moments(const Example& example, size_t threads) {
  constexpr size_t kMostMoments = 8;
  constexpr size_t kMostKeptBytes = size_t{256} << 20U;
  size_t bytes = 1;
  for (const Tensor& output : example.outputs) bytes += output.bytes();
  return std::clamp<size_t>(kMostKeptBytes / (bytes * threads * kExamplesPerThread), 1, kMostMoments);
}

// At evenly spaced moments it keeps the outputs of one call for each example, and it keeps those of the last call.
Tally call_in_a_loop(Caller& caller, size_t first_example, Seconds length, size_t moments) {
  Tally tally;
  tally.start = Clock::now();
  size_t moments_passed = 0;
  size_t to_keep = 0;
  for (size_t calls = 1;; ++calls) {
    const size_t example = calls % kExamplesPerThread;
    const Clock::time_point sent = Clock::now();
    caller.call(example);
    tally.end = Clock::now();
    tally.latencies_ms.push_back(std::chrono::duration<float, std::milli>(tally.end - sent).count());

    const Seconds elapsed = tally.end - tally.start;
    if (to_keep == 0 && elapsed * moments >= length * moments_passed) {
      ++moments_passed;
      to_keep = kExamplesPerThread;
    }
    const bool is_last = elapsed >= length && calls >= kExamplesPerThread;
    if (to_keep > 0 || is_last) tally.samples.push_back({first_example + example, caller.take_outputs()});
    if (is_last) return tally;
    if (to_keep > 0) --to_keep;
  }
}

}  // namespace

// A thread that does one task at a time.
class Crew::Member {
 public:
  std::unique_ptr<Caller> caller;

  // The task before this one has ended.
  std::future<void> start(std::function<void()> work) {
    const std::scoped_lock lock(mutex_);
    task_ = std::packaged_task<void()>(std::move(work));
    wake_.notify_one();
    return task_.get_future();
  }

 private:
  void serve(const std::stop_token& stop) {
    while (true) {
      std::unique_lock lock(mutex_);
      if (!wake_.wait(lock, stop, [&] { return task_.valid(); })) return;
      std::packaged_task<void()> task = std::move(task_);
      lock.unlock();
      task();
    }
  }

  std::mutex mutex_;  // guards task_
  std::condition_variable_any wake_;
  std::packaged_task<void()> task_;
  std::jthread thread_{[this](const std::stop_token& stop) { serve(stop); }};
};

Crew::Crew(Side& side, std::span<const Example> examples) : side_(side), examples_(examples) {}

Crew::~Crew() = default;

void Crew::grow_to(size_t threads) {
  for (size_t thread = members_.size(); thread < threads; ++thread) {
    Member& member = *members_.emplace_back(std::make_unique<Member>());
    const auto examples = examples_.subspan(thread * kExamplesPerThread, kExamplesPerThread);
    member.start([&] { member.caller = side_.open(thread, examples); }).get();
  }
}

Round Crew::run(double seconds) {
  const size_t threads = members_.size();
  const size_t moments = sampling_moments(examples_[0], threads);
  std::vector<Tally> tallies(threads);
  std::latch all_awake(static_cast<std::ptrdiff_t>(threads));
  std::vector<std::future<void>> ends;
  ends.reserve(threads);
  for (size_t thread = 0; thread < threads; ++thread) {
    ends.push_back(members_[thread]->start([&, thread] {
      all_awake.arrive_and_wait();
      tallies[thread] =
          call_in_a_loop(*members_[thread]->caller, thread * kExamplesPerThread, Seconds(seconds), moments);
    }));
  }
  // All threads stop before one's failure is thrown.
  for (const std::future<void>& end : ends) end.wait();
  for (std::future<void>& end : ends) end.get();

  Round round;
  round.seconds = Seconds(std::ranges::max_element(tallies, {}, &Tally::end)->end -
                          std::ranges::min_element(tallies, {}, &Tally::start)->start)
                      .count();
  for (Tally& tally : tallies) {
    round.latencies_ms.insert(round.latencies_ms.end(), tally.latencies_ms.begin(), tally.latencies_ms.end());
    std::ranges::move(tally.samples, std::back_inserter(round.samples));
  }
  return round;
}

}  // namespace lw::cli
