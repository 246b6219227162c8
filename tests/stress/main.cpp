// Calls one Model from 64 threads in every way that the API offers, on 8 caller streams, and checks every output.
// Given ARENAS, the budget leaves that many times what the largest request needs, and callers also trim and reload.
// usage: laneway_stress MODEL POOL DEVICE RUNS TOLERANCE [ARENAS]  (tests/python/test_models_stress.py writes the pool)
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <future>
#include <random>

#include "base/format.h"
#include "pool.h"
#include "streams.h"

namespace lw::stress {
namespace {

constexpr size_t kThreads = 64;
constexpr size_t kStreams = 8;
constexpr size_t kPageBytes = size_t{2} << 20U;
constexpr size_t kCallsToAnUpheaval = 100;
constexpr unsigned char kNanByte = 0xFF;

// A case with the buffers for every way of running it. One thread owns it, so no two requests in flight are alike.
struct Job {
  size_t number = 0;
  Case data;
  laneway::Tensors pinned_inputs;
  laneway::Tensors pinned_outputs;
  laneway::Tensors device_inputs;
  laneway::Tensors device_outputs;
};

laneway::Tensors allocate_like(const laneway::Runtime& runtime, laneway::Memory memory, const laneway::Tensors& like) {
  laneway::Tensors tensors;
  for (const auto& [name, tensor] : like) tensors.add(name, runtime.allocate(memory, tensor.dtype(), tensor.shape()));
  return tensors;
}

Job make_job(const laneway::Runtime& runtime, size_t number, const Case& data) {
  using enum laneway::Memory;
  Job job{number,
          data,
          allocate_like(runtime, Pinned, data.inputs),
          allocate_like(runtime, Pinned, data.expected),
          allocate_like(runtime, Device, data.inputs),
          allocate_like(runtime, Device, data.expected)};
  for (const auto& [name, tensor] : data.inputs) {
    std::memcpy(job.pinned_inputs[name].data(), tensor.data(), tensor.bytes());
  }
  return job;
}

struct Settings {
  std::string model_path;
  std::string pool_path;
  std::string device;
  size_t runs = 0;
  double tolerance = 0;
  size_t arenas = 0;  // 0 for no budget
};

class Caller {
 public:
  Caller(const Settings& settings, const laneway::Runtime& runtime, laneway::Model model, const Streams& streams,
         std::vector<Job> jobs)
      : settings_(settings),
        runtime_(runtime),
        model_(std::move(model)),
        streams_(streams),
        jobs_(std::move(jobs)),
        random_(jobs_[0].number) {}

  // Makes one or two requests. Throws if an output is wrong.
  void call() {
    std::rotate(jobs_.begin(), jobs_.begin() + 1, jobs_.end());
    const Job& job = jobs_[0];
    // What an earlier request left must not pass for this one's result.
    for (const auto& [name, tensor] : job.pinned_outputs) std::memset(tensor.data(), kNanByte, tensor.bytes());
    if (settings_.arenas > 0 && random_() % kCallsToAnUpheaval == 0) trim_or_reload();
    switch (random_() % 7) {
      case 0: return check("run", job, model_.run(job.data.inputs));
      case 1: return check("run with pinned tensors", job, model_.run(job.pinned_inputs, job.pinned_outputs));
      case 2: return submit_two(job, jobs_[1]);
      case 3: return enqueue_pinned(job, streams_[random_()]);
      case 4: return submit_and_cancel(job);
      case 5: return run_in_haste(job);
      default: return enqueue_on_device(job, streams_[random_()]);
    }
  }

  size_t checked() const { return checked_; }
  double largest_error() const { return largest_error_; }

 private:
  void trim_or_reload() {
    if (random_() % 2 == 0) return runtime_.trim();
    model_ = runtime_.load(settings_.model_path, {.priority = std::array{"low", "normal", "high"}[random_() % 3]});
  }

  std::chrono::microseconds short_time() { return std::chrono::microseconds(1U << (random_() % 14)); }

  void submit_and_cancel(const Job& job) {
    const laneway::Future future = model_.submit(job.pinned_inputs, job.pinned_outputs);
    future.wait_for(short_time());
    if (future.cancel()) return check_untouched("cancelled", job);
    check("submit, too late to cancel", job, future.get());
  }

  void run_in_haste(const Job& job) {
    try {
      check("run with a deadline", job, model_.run(job.data.inputs, job.pinned_outputs, {.timeout = short_time()}));
    } catch (const laneway::DeadlineExceeded&) {
      check_untouched("expired", job);
    }
  }

  static void check_untouched(const char* end, const Job& job) {
    for (const auto& [name, tensor] : job.pinned_outputs) {
      const std::span bytes(static_cast<const unsigned char*>(tensor.data()), tensor.bytes());
      if (std::ranges::count(bytes, kNanByte) == std::ssize(bytes)) continue;
      throw std::runtime_error(text("case {} was {}, yet its output was written", job.number, end));
    }
  }

  void submit_two(const Job& first, const Job& second) {
    const laneway::Future earlier = model_.submit(first.data.inputs);
    const laneway::Future later = model_.submit(second.data.inputs);
    check("submit", second, later.get());
    check("submit", first, earlier.get());
  }

  void enqueue_pinned(const Job& job, CUstream stream) {
    model_.enqueue(stream, job.pinned_inputs, job.pinned_outputs).wait();
    check("enqueue with pinned tensors", job, job.pinned_outputs);
  }

  // The inputs are right only between the copy and the fill, so a request that strays from the stream's order shows.
  void enqueue_on_device(const Job& job, CUstream stream) {
    streams_.fill(stream, job.device_outputs, kNanByte);
    streams_.copy(stream, job.pinned_inputs, job.device_inputs);
    const laneway::Ticket ticket = model_.enqueue(stream, job.device_inputs, job.device_outputs);
    streams_.fill(stream, job.device_inputs, 0);
    streams_.copy(stream, job.device_outputs, job.pinned_outputs);
    streams_.synchronize(stream);
    check("enqueue with device tensors", job, job.pinned_outputs);
    ticket.wait();
  }

  void check(const char* way, const Job& job, const laneway::Tensors& outputs) {
    const double error = relative_error(outputs, job.data.expected);
    if (error > settings_.tolerance) {
      throw std::runtime_error(text("wrong output for case {} by {}: the error is {:.2g}", job.number, way, error));
    }
    largest_error_ = std::max(largest_error_, error);
    ++checked_;
  }

  const Settings& settings_;
  const laneway::Runtime& runtime_;
  laneway::Model model_;
  const Streams& streams_;
  std::vector<Job> jobs_;
  std::mt19937 random_;
  size_t checked_ = 0;
  double largest_error_ = 0;
};

// Stops all the callers at the first failure, and throws it.
void call_from_threads(std::vector<Caller>& callers, size_t runs_each) {
  std::atomic<bool> failed = false;
  const auto work = [&](Caller& caller) {
    try {
      while (caller.checked() < runs_each && !failed) caller.call();
    } catch (...) {
      failed = true;
      throw;
    }
  };
  std::vector<std::future<void>> threads;
  threads.reserve(callers.size());
  for (Caller& caller : callers) threads.push_back(std::async(std::launch::async, work, std::ref(caller)));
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

// The model is not warmed, so that tuning and graph capture also happen under load.
void stress(const Settings& settings) {
  const laneway::Runtime runtime({.device = settings.device});
  const Streams streams(runtime, kStreams);
  const laneway::Model model = runtime.load(settings.model_path);
  const std::vector<Case> pool = read_pool(settings.pool_path, model);
  if (pool.size() < 2 * kThreads) throw std::runtime_error(text("the pool needs at least {} cases", 2 * kThreads));

  std::vector<Caller> callers;
  for (size_t thread = 0; thread < kThreads; ++thread) {
    std::vector<Job> jobs;
    for (size_t i = thread; i < pool.size(); i += kThreads) jobs.push_back(make_job(runtime, i, pool[i]));
    callers.emplace_back(settings, runtime, model, streams, std::move(jobs));
  }
  const uint64_t budget = settings.arenas > 0 ? leave_room_for(settings.arenas, runtime, model, pool) : 0;

  const auto start = std::chrono::steady_clock::now();
  call_from_threads(callers, (settings.runs + kThreads - 1) / kThreads);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  size_t checked = 0;
  double largest_error = 0;
  for (const Caller& caller : callers) {
    checked += caller.checked();
    largest_error = std::max(largest_error, caller.largest_error());
  }
  const laneway::Stats stats = runtime.stats();
  if (budget > 0 && stats.peak_device_bytes > budget) {
    throw std::runtime_error(text("{} bytes were held in a budget of {}", stats.peak_device_bytes, budget));
  }
  if (stats.queued + stats.running + stats.failed > 0)
    throw std::runtime_error("stats() shows requests left or failed");
  std::puts(
      text("{} runs right, largest error {:.1e}, {:.1f} to a batch, {} cancelled, {} expired, peak {} MiB, {:.1f} s",
           checked, largest_error, stats.mean_batch_size, stats.cancelled, stats.expired,
           stats.peak_device_bytes >> 20U, elapsed.count())
          .c_str());
}

}  // namespace
}  // namespace lw::stress

int main(int argc, char** argv) try {
  if (argc < 6 || argc > 7) throw std::runtime_error("usage: laneway_stress MODEL POOL DEVICE RUNS TOLERANCE [ARENAS]");
  lw::stress::stress(
      {argv[1], argv[2], argv[3], std::stoul(argv[4]), std::stod(argv[5]), argc > 6 ? std::stoul(argv[6]) : 0});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "laneway_stress: %s\n", error.what());
  return 1;
}
