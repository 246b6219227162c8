// Calls one Model from 64 threads in every way that the API offers, on 8 caller streams, and checks every output.
// usage: laneway_stress MODEL POOL DEVICE RUNS TOLERANCE     (tests/python/test_models_stress.py writes the pool)
#include <algorithm>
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

class Caller {
 public:
  Caller(const laneway::Model& model, const Streams& streams, std::vector<Job> jobs, double tolerance)
      : model_(model), streams_(streams), jobs_(std::move(jobs)), tolerance_(tolerance), random_(jobs_[0].number) {}

  // Makes one or two requests. Throws if an output is wrong.
  void call() {
    std::rotate(jobs_.begin(), jobs_.begin() + 1, jobs_.end());
    const Job& job = jobs_[0];
    // What an earlier request left must not pass for this one's result.
    for (const auto& [name, tensor] : job.pinned_outputs) std::memset(tensor.data(), kNanByte, tensor.bytes());
    switch (random_() % 5) {
      case 0: return check("run", job, model_.run(job.data.inputs));
      case 1: return check("run with pinned tensors", job, model_.run(job.pinned_inputs, job.pinned_outputs));
      case 2: return submit_two(job, jobs_[1]);
      case 3: return enqueue_pinned(job, streams_[random_()]);
      default: return enqueue_on_device(job, streams_[random_()]);
    }
  }

  size_t checked() const { return checked_; }
  double largest_error() const { return largest_error_; }

 private:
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
    if (error > tolerance_) {
      throw std::runtime_error(text("wrong output for case {} by {}: the error is {:.2g}", job.number, way, error));
    }
    largest_error_ = std::max(largest_error_, error);
    ++checked_;
  }

  const laneway::Model& model_;
  const Streams& streams_;
  std::vector<Job> jobs_;
  double tolerance_;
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

// The model is not warmed, so that tuning and graph capture also happen under load.
void stress(const char* model_path, const char* pool_path, const char* device, size_t runs, double tolerance) {
  const laneway::Runtime runtime({.device = device});
  const Streams streams(runtime, kStreams);
  const laneway::Model model = runtime.load(model_path);
  const std::vector<Case> pool = read_pool(pool_path, model);
  if (pool.size() < 2 * kThreads) throw std::runtime_error(text("the pool needs at least {} cases", 2 * kThreads));

  std::vector<Caller> callers;
  for (size_t thread = 0; thread < kThreads; ++thread) {
    std::vector<Job> jobs;
    for (size_t i = thread; i < pool.size(); i += kThreads) jobs.push_back(make_job(runtime, i, pool[i]));
    callers.emplace_back(model, streams, std::move(jobs), tolerance);
  }

  const auto start = std::chrono::steady_clock::now();
  call_from_threads(callers, (runs + kThreads - 1) / kThreads);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  size_t checked = 0;
  double largest_error = 0;
  for (const Caller& caller : callers) {
    checked += caller.checked();
    largest_error = std::max(largest_error, caller.largest_error());
  }
  std::printf("%zu runs right, largest error %.1e, %zu threads, %zu streams, %.1f s\n", checked, largest_error,
              kThreads, kStreams, elapsed.count());
}

}  // namespace
}  // namespace lw::stress

int main(int argc, char** argv) try {
  if (argc != 6) throw std::runtime_error("usage: laneway_stress MODEL POOL DEVICE RUNS TOLERANCE");
  lw::stress::stress(argv[1], argv[2], argv[3], std::stoul(argv[4]), std::stod(argv[5]));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "laneway_stress: %s\n", error.what());
  return 1;
}
