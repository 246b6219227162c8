// Calls models from 64 threads in every way that the API offers, on 8 caller streams, and checks every output.
// tests/python/test_models_stress.py writes the pools, and judges the levels.
#include <atomic>
#include <cstdio>
#include <functional>
#include <future>
#include <thread>

#include "base/format.h"
#include "caller.h"
#include "levels.h"

namespace lw::stress {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr const char* kUsage = R"(usage: laneway_stress [OPTION VALUE]... MODEL POOL [MODEL POOL]...
  --device NAME
  --tolerance X  of the largest error over the largest magnitude
  --runs N       stop after this many right results
  --seconds S    or after this time, in which all models but the first are unloaded and loaded in turn
  --arenas N     a budget of N times what the largest request needs; callers also trim and reload)";

constexpr size_t kStreams = 8;
constexpr size_t kPageBytes = size_t{2} << 20U;
constexpr int kRounds = 8;
constexpr Seconds kLongestBetweenUnloads{2};

Settings read_settings(std::span<char* const> words) {
  Settings settings;
  if (words.size() % 2 != 0) throw std::runtime_error(kUsage);
  for (size_t i = 0; i < words.size(); i += 2) {
    const std::string name = words[i];
    const std::string value = words[i + 1];
    if (name == "--device") {
      settings.device = value;
    } else if (name == "--tolerance") {
      settings.tolerance = std::stod(value);
    } else if (name == "--runs") {
      settings.runs = std::stoul(value);
    } else if (name == "--seconds") {
      settings.seconds = std::stod(value);
    } else if (name == "--arenas") {
      settings.arenas = std::stoul(value);
    } else if (name.starts_with("--")) {
      throw std::runtime_error(kUsage);
    } else {
      settings.files.insert(settings.files.end(), {name, value});
    }
  }
  if (settings.files.empty() || (settings.runs > 0) == (settings.seconds > 0)) throw std::runtime_error(kUsage);
  return settings;
}

void print(const std::string& line) {
  std::puts(line.c_str());
  static_cast<void>(std::fflush(stdout));
}

// Does `beside` on one more thread. Stops all the callers at the first failure, and throws it.
void call_from_threads(std::vector<Caller>& callers, const std::function<bool(const Caller&)>& goes_on,
                       const std::function<void()>& beside = {}) {
  std::atomic<bool> failed = false;
  const auto work = [&](Caller& caller) {
    try {
      while (goes_on(caller) && !failed) caller.call();
    } catch (...) {
      failed = true;
      throw;
    }
  };
  std::vector<std::future<void>> threads;
  threads.reserve(callers.size() + 1);
  for (Caller& caller : callers) threads.push_back(std::async(std::launch::async, work, std::ref(caller)));
  if (beside) threads.push_back(std::async(std::launch::async, beside));
  for (const std::future<void>& thread : threads) thread.wait();
  for (std::future<void>& thread : threads) thread.get();
}

// Gives the budget that it sets. The pool's first cases have all its shapes.
uint64_t leave_room_for(size_t arenas, const laneway::Runtime& runtime, const laneway::Model& model,
                        std::span<const Case> pool) {
  for (const Case& data : pool.first(4)) model.run(data.inputs);
  const laneway::Stats stats = runtime.stats();
  const uint64_t wanted = stats.device_bytes + (arenas - 1) * stats.arena_bytes;
  uint64_t budget = wanted;
  runtime.set_memory_budget(budget);
  // The reserve grows with the budget.
  while (budget < wanted + (runtime.stats().reserve_bytes - stats.reserve_bytes)) {
    runtime.set_memory_budget(budget += kPageBytes);
  }
  return budget;
}

// Each round ends with only the first model loaded, and tells what the process then holds. Gives the number of loads.
size_t call_in_rounds(std::vector<Caller>& callers, std::deque<Subject>& subjects, const laneway::Runtime& runtime,
                      const Streams& streams, Seconds time) {
  const Seconds pause = std::min(time / kRounds / 4, kLongestBetweenUnloads);
  size_t loads = 0;
  for (int round = 1; round <= kRounds; ++round) {
    for (size_t i = 1; i < subjects.size(); ++i) subjects[i].load(loads++);
    const auto end = Clock::now() + time / kRounds;
    const auto unload_in_turn = [&] {
      for (size_t turn = round; subjects.size() > 1 && Clock::now() < end; ++turn) {
        Subject& subject = subjects[1 + turn % (subjects.size() - 1)];
        std::this_thread::sleep_for(pause);
        subject.unload();
        while (runtime.stats().models == subjects.size() && Clock::now() < end) std::this_thread::sleep_for(pause / 64);
        if (turn % 2 == 0) runtime.trim();
        subject.load(loads++);
      }
    };
    call_from_threads(
        callers, [&](const Caller& /*caller*/) { return Clock::now() < end; }, unload_in_turn);
    for (size_t i = 1; i < subjects.size(); ++i) subjects[i].unload();
    runtime.trim();
    if (runtime.stats().models != 1) throw std::runtime_error("a model outlives its last handle");
    print(text("round {}: {}", round, describe_levels(runtime, streams)));
  }
  return loads;
}

// No model is warmed, so that tuning and graph capture also happen under load.
void stress(const Settings& settings) {
  const laneway::Runtime runtime({.device = settings.device});
  const Streams streams(runtime, kStreams);
  std::deque<Subject> subjects;
  for (size_t i = 0; i < settings.files.size(); i += 2)
    subjects.emplace_back(runtime, settings.files[i], settings.files[i + 1]);
  std::vector<Caller> callers;
  callers.reserve(kThreads);
  for (size_t i = 0; i < kThreads; ++i) callers.emplace_back(i, settings, runtime, streams, subjects);
  const uint64_t budget =
      settings.arenas > 0 ? leave_room_for(settings.arenas, runtime, *subjects[0].model(0), subjects[0].pool()) : 0;

  const auto start = Clock::now();
  size_t loads = subjects.size();
  if (settings.seconds > 0) {
    loads += call_in_rounds(callers, subjects, runtime, streams, Seconds(settings.seconds));
  } else {
    call_from_threads(callers, [&](const Caller& caller) { return caller.checked() * kThreads < settings.runs; });
  }
  const Seconds elapsed = Clock::now() - start;

  size_t checked = 0;
  size_t refused = 0;
  size_t bad_indices = 0;
  double largest_error = 0;
  for (const Caller& caller : callers) {
    checked += caller.checked();
    refused += caller.refused();
    bad_indices += caller.bad_indices();
    largest_error = std::max(largest_error, caller.largest_error());
  }
  const laneway::Stats stats = runtime.stats();
  if (budget > 0 && stats.peak_device_bytes > budget) {
    throw std::runtime_error(text("{} bytes were held in a budget of {}", stats.peak_device_bytes, budget));
  }
  if (stats.queued + stats.running > 0 || stats.failed != bad_indices)
    throw std::runtime_error("stats() shows requests left, or failures other than those of the bad indices");
  print(
      text("{} runs right, largest error {:.1e}, {:.1f} to a batch, {} cancelled, {} expired, {} refused, {} loads, "
           "peak {} MiB, {:.1f} s",
           checked, largest_error, stats.mean_batch_size, stats.cancelled, stats.expired, refused, loads,
           stats.peak_device_bytes >> 20U, elapsed.count()));
}

}  // namespace
}  // namespace lw::stress

int main(int argc, char** argv) try {
  lw::stress::stress(lw::stress::read_settings({argv + 1, argv + argc}));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "laneway_stress: %s\n", error.what());
  return 1;
}
