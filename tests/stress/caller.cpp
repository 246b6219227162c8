#include "caller.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/format.h"

namespace lw::stress {
namespace {

constexpr size_t kCallsToAnUpheaval = 100;
constexpr size_t kCallsToABadRequest = 20;
constexpr unsigned char kNanByte = 0xFF;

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

void check_untouched(const char* end, const Job& job) {
  for (const auto& [name, tensor] : job.pinned_outputs) {
    const std::span bytes(static_cast<const unsigned char*>(tensor.data()), tensor.bytes());
    if (std::ranges::count(bytes, kNanByte) == std::ssize(bytes)) continue;
    throw std::runtime_error(text("case {} was {}, yet its output was written", job.number, end));
  }
}

}  // namespace

Caller::Caller(size_t number, const Settings& settings, const laneway::Runtime& runtime, const Streams& streams,
               std::deque<Subject>& subjects)
    : settings_(settings), runtime_(runtime), streams_(streams), subjects_(subjects), random_(number) {
  for (const Subject& subject : subjects) {
    const std::vector<Case>& pool = subject.pool();
    if (pool.size() < 2 * kThreads) throw std::runtime_error(text("a pool needs at least {} cases", 2 * kThreads));
    std::vector<Job>& jobs = jobs_.emplace_back();
    for (size_t i = number; i < pool.size(); i += kThreads) jobs.push_back(make_job(runtime, i, pool[i]));
  }
}

void Caller::call() {
  const size_t which = random_() % subjects_.size();
  if (settings_.arenas > 0 && random_() % kCallsToAnUpheaval == 0) {
    random_() % 2 == 0 ? runtime_.trim() : subjects_[0].load(random_());
  }
  const std::optional<laneway::Model> loaded = subjects_[which].model(random_());
  if (!loaded) return;
  const laneway::Model& model = *loaded;
  std::vector<Job>& jobs = jobs_[which];
  std::rotate(jobs.begin(), jobs.begin() + 1, jobs.end());
  const Job& job = jobs[0];
  // What an earlier request left must not pass for this one's result.
  for (const auto& [name, tensor] : job.pinned_outputs) std::memset(tensor.data(), kNanByte, tensor.bytes());
  if (random_() % kCallsToABadRequest == 0) return run_bad_request(model, job);
  switch (random_() % 7) {
    case 0: return check("run", job, model.run(job.data.inputs));
    case 1: return check("run with pinned tensors", job, model.run(job.pinned_inputs, job.pinned_outputs));
    case 2: return submit_two(model, job, jobs[1]);
    case 3: return enqueue_pinned(model, job, streams_[random_()]);
    case 4: return submit_and_cancel(model, job);
    case 5: return run_in_haste(model, job);
    default: return enqueue_on_device(model, job, streams_[random_()]);
  }
}

// A token outside the vocabulary is found only on the device, inside a batch of others' requests.
void Caller::run_bad_request(const laneway::Model& model, const Job& job) {
  const laneway::Tensor& first = job.data.inputs[0];
  const bool has_bad_index = first.dtype() == laneway::DType::Int64 && std::isfinite(settings_.tolerance);
  const auto bad = laneway::Tensor::allocate(has_bad_index ? first.dtype() : laneway::DType::Bool, first.shape());
  if (has_bad_index) {
    std::memcpy(bad.data(), first.data(), bad.bytes());
    bad.values<int64_t>()[0] = 1'000'000;
  }
  laneway::Tensors inputs;
  for (const auto& [name, tensor] : job.data.inputs) inputs.add(name, inputs.size() == 0 ? bad : tensor);
  try {
    model.run(inputs);
  } catch (const laneway::InvalidInput&) {
    ++refused_;
    if (has_bad_index) ++bad_indices_;
    return;
  }
  throw std::runtime_error(text("case {} was made bad, yet it ran", job.number));
}

void Caller::submit_and_cancel(const laneway::Model& model, const Job& job) {
  const laneway::Future future = model.submit(job.pinned_inputs, job.pinned_outputs);
  future.wait_for(short_time());
  if (future.cancel()) return check_untouched("cancelled", job);
  check("submit, too late to cancel", job, future.get());
}

void Caller::run_in_haste(const laneway::Model& model, const Job& job) {
  try {
    check("run with a deadline", job, model.run(job.data.inputs, job.pinned_outputs, {.timeout = short_time()}));
  } catch (const laneway::DeadlineExceeded&) {
    check_untouched("expired", job);
  }
}

void Caller::submit_two(const laneway::Model& model, const Job& first, const Job& second) {
  const laneway::Future earlier = model.submit(first.data.inputs);
  const laneway::Future later = model.submit(second.data.inputs);
  check("submit", second, later.get());
  check("submit", first, earlier.get());
}

void Caller::enqueue_pinned(const laneway::Model& model, const Job& job, CUstream stream) {
  model.enqueue(stream, job.pinned_inputs, job.pinned_outputs).wait();
  check("enqueue with pinned tensors", job, job.pinned_outputs);
}

// The inputs are right only between the copy and the fill, so a request that strays from the stream's order shows.
void Caller::enqueue_on_device(const laneway::Model& model, const Job& job, CUstream stream) {
  streams_.fill(stream, job.device_outputs, kNanByte);
  streams_.copy(stream, job.pinned_inputs, job.device_inputs);
  const laneway::Ticket ticket = model.enqueue(stream, job.device_inputs, job.device_outputs);
  streams_.fill(stream, job.device_inputs, 0);
  streams_.copy(stream, job.device_outputs, job.pinned_outputs);
  streams_.synchronize(stream);
  check("enqueue with device tensors", job, job.pinned_outputs);
  ticket.wait();
}

void Caller::check(const char* way, const Job& job, const laneway::Tensors& outputs) {
  const double error = relative_error(outputs, job.data.expected);
  if (error > settings_.tolerance) {
    throw std::runtime_error(text("wrong output for case {} by {}: the error is {:.2g}", job.number, way, error));
  }
  largest_error_ = std::max(largest_error_, error);
  ++checked_;
}

}  // namespace lw::stress
