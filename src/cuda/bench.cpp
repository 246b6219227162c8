#include "cuda/bench.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "cuda/libraries.h"

namespace lw::cuda {
namespace {

// It is 0 for most keys, and a random one would have a slow path timed.
bool is_term_of_padding(const plan::Plan& plan, const plan::Step& step, plan::BufferId buffer, const Sizes& sizes) {
  const auto* attention = std::get_if<plan::Attention>(&step.work);
  if (attention == nullptr || attention->mask() == nullptr || !is_float(plan.buffers[buffer].dtype)) return false;
  return std::ranges::count(attention->score.reads, buffer) > 0 &&
         evaluate(plan.buffers[buffer].count - attention->keys.shape[0] * attention->keys.shape[2], sizes) == 0;
}

// Zeros make every past empty.
bool holds_addresses(const plan::Step& step, plan::BufferId buffer) {
  const auto* attention = std::get_if<plan::Attention>(&step.work);
  return attention != nullptr && attention->past && attention->past->tables == buffer;
}

// Equal targets would have a queue of atomics timed. Empty for any other buffer.
std::vector<int32_t> spread_targets(const plan::Step& step, plan::BufferId buffer, const Sizes& sizes) {
  constexpr int64_t kPrime = 7919;
  const plan::Routine* routine = step.routine();
  const auto* scatter = routine != nullptr ? std::get_if<ir::Scatter>(&routine->kind) : nullptr;
  if (scatter == nullptr || buffer != routine->operands[1] || (scatter->combine && scatter->is_ordered)) return {};
  std::vector<int32_t> targets(evaluate(product(routine->shapes[1]), sizes));
  const int64_t places = std::max<int64_t>(evaluate(routine->shape[1], sizes), 1);
  for (int64_t i = 0; i < std::ssize(targets); ++i) targets[i] = static_cast<int32_t>(i * kPrime % places);
  return targets;
}

// With lengths of 0, a recurrence's results would all be 0. Empty for any other buffer.
std::vector<int32_t> full_lengths(const plan::Step& step, plan::BufferId buffer, const Sizes& sizes) {
  const plan::Routine* routine = step.routine();
  const auto* recurrence = routine != nullptr ? std::get_if<ir::Recurrence>(&routine->kind) : nullptr;
  if (recurrence == nullptr || recurrence->is_packed || buffer != routine->operands[2]) return {};
  const Shape steps = evaluate(routine->shapes[0], sizes);
  std::vector<int32_t> lengths(steps[0], static_cast<int32_t>(steps[1]));
  return lengths;
}

std::vector<int32_t> usual_integers(const plan::Step& step, plan::BufferId buffer, const Sizes& sizes) {
  std::vector<int32_t> targets = spread_targets(step, buffer, sizes);
  return targets.empty() ? full_lengths(step, buffer, sizes) : targets;
}

size_t largest_output(const plan::Plan& plan, const Sizes& sizes) {
  size_t bytes = 0;
  for (const plan::Step& step : plan.steps) bytes = std::max(bytes, plan.bytes_of(step.output(), sizes));
  return bytes;
}

}  // namespace

size_t Bench::bytes_needed(const plan::Plan& plan, const plan::Binding& binding) {
  return in_whole_pages(binding.arena_bytes + kMostWorkspaceBytes + plan::aligned_size(2 * sizeof(float)) +
                        largest_output(plan, binding.sizes));
}

Bench::Bench(const Program& program, const plan::Binding& binding, const std::shared_ptr<Budget>& budget)
    : program_(program),
      schedule_(program, binding, {}),
      memory_(program.gpu(), budget, Use::Tuning),
      stream_(create_stream(program.gpu())),
      start_(create_event(program.gpu(), CU_EVENT_DEFAULT)),
      end_(create_event(program.gpu(), CU_EVENT_DEFAULT)) {
  memory_.grow(bytes_needed(program.plan(), binding), [&] { return "tuning " + program.name(); });
  largest_ = memory_.base() + binding.arena_bytes + kMostWorkspaceBytes;
  expected_ = largest_ + plan::aligned_size(2 * sizeof(float));
  placement_ = schedule_.place(memory_.base());
}

Bench::~Bench() { driver().cuStreamSynchronize(stream_.get()); }

Launch Bench::launch_here() const { return schedule_.launch_in(*placement_, placement_->buffers, stream_.get()); }

int64_t Bench::count_of(plan::BufferId buffer) const {
  return evaluate(program_.plan().buffers[buffer].count, schedule_.binding().sizes);
}

void Bench::run_task(Task task, DType type, void* data, int64_t count) {
  struct {
    Task task;
    int64_t count;
    void* data;
    void* expected;
    void* largest;
  } arguments{task, count, data, expected_, largest_};
  void* address = &arguments;
  const Grid grid = task == Task::Delay ? Grid{} : Grid{std::clamp<int64_t>(count / 1024, 1, 256), 256};
  launch_kernel(program_.gpu().load_kernel(codegen::generate_tuning_tasks(type), program_.target()).get(), grid,
                stream_.get(), false, &address);
}

void Bench::expect(size_t step, const Launcher& trusted, std::span<const Tensor> tables) {
  const plan::Plan& plan = program_.plan();
  const Sizes& sizes = schedule_.binding().sizes;
  for (const plan::BufferId read : plan.steps[step].reads()) {
    const plan::Buffer& buffer = plan.buffers[read];
    if (buffer.kind == plan::BufferKind::Constant) continue;
    const bool may_index = plan.steps[step].routine() != nullptr || plan.steps[step].kernel().has(ir::Op::CheckedIndex);
    const auto ports = std::span(plan.inputs).last(tables.size());
    if (const auto port = std::ranges::find(ports, read, &plan::Port::buffer); port != ports.end()) {
      const Tensor& table = tables[port - ports.begin()];
      copy_async(placement_->buffers[read], table.data, table.bytes(), stream_.get());
    } else if (const std::vector<int32_t> usual = usual_integers(plan.steps[step], read, sizes); !usual.empty()) {
      copy_async(placement_->buffers[read], usual.data(), std::span(usual).size_bytes(), stream_.get());
    } else if (is_term_of_padding(plan, plan.steps[step], read, sizes) || holds_addresses(plan.steps[step], read)) {
      fill_async(placement_->buffers[read], 0, plan.bytes_of(read, sizes), stream_.get());
    } else if (is_float(buffer.dtype) || (ir::is_byte(buffer.dtype) && !may_index)) {
      run_task(Task::Fill, buffer.dtype, placement_->buffers[read], count_of(read));
    } else {
      // Ones leave a mask open, and zeros keep an index in range.
      fill_async(placement_->buffers[read], may_index ? 0 : 1, plan.bytes_of(read, sizes), stream_.get());
    }
  }
  output_ = plan.steps[step].output();
  shares_output_ = std::ranges::count(plan.steps, output_, &plan::Step::output) > 1;
  keep_result_of(trusted);
}

void Bench::expect_with_nan(const plan::View& operand, const Launcher& trusted) {
  const plan::Buffer& buffer = program_.plan().buffers[operand.buffer];
  if (buffer.kind == plan::BufferKind::Constant) return;
  const size_t offset = evaluate(operand.offset, schedule_.binding().sizes) * size_of(buffer.dtype);
  fill_async(static_cast<std::byte*>(placement_->buffers[operand.buffer]) + offset, 0xFF, size_of(buffer.dtype),
             stream_.get());
  keep_result_of(trusted);
}

void Bench::spoil_output() {
  const DType type = program_.plan().buffers[output_].dtype;
  if (!shares_output_) {
    fill_async(placement_->buffers[output_], 0xFF, count_of(output_) * size_of(type), stream_.get());
  } else if (is_float(type)) {
    run_task(Task::Fill, type, placement_->buffers[output_], count_of(output_));  // the same numbers each time
  }
}

void Bench::keep_result_of(const Launcher& trusted) {
  spoil_output();
  trusted.launch(launch_here());
  copy_async(expected_, placement_->buffers[output_], program_.plan().bytes_of(output_, schedule_.binding().sizes),
             stream_.get());
}

double Bench::error_of(const Launcher& launcher) {
  const DType type = program_.plan().buffers[output_].dtype;
  spoil_output();
  launcher.launch(launch_here());
  std::array<float, 2> largest{};
  // Only generated kernels store other types, and a last bit can flip an integer result.
  if (is_float(type)) {
    fill_async(largest_, 0, sizeof(largest), stream_.get());
    run_task(Task::Compare, type, placement_->buffers[output_], count_of(output_));
    copy_async(largest.data(), largest_, sizeof(largest), stream_.get());
  }
  synchronise(stream_.get());
  return largest[0] == 0 ? 0 : largest[0] / largest[1];
}

Bench::Time Bench::time(const std::vector<Launcher>& launchers, double expected_microseconds) {
  constexpr double kMicrosecondsToMeasure = 500;
  constexpr std::chrono::milliseconds kLongestPause{10};
  constexpr int64_t kNanosecondsToQueueALaunch = 5000;
  const int64_t count =
      std::clamp<int64_t>(static_cast<int64_t>(kMicrosecondsToMeasure / expected_microseconds), 1, 12);
  const int64_t slowness = is_library_candidate(launchers[0].name) ? 4 : 1;
  const Driver& api = driver();
  Launch launch = launch_here();

  std::unique_lock alone(program_.gpu().timing);
  run_task(Task::Delay, DType::Float32, nullptr, (count + 2) * slowness * kNanosecondsToQueueALaunch);
  check(api.cuEventRecord(start_.get(), stream_.get()), "time a kernel");
  // The quickest, since the first is cold and any may be interrupted.
  std::chrono::duration<double, std::micro> on_host = kLongestPause;
  for (int64_t i = 0; i < count; ++i) {
    const auto start = std::chrono::steady_clock::now();
    launchers[i % launchers.size()].launch(launch);
    on_host = std::min<decltype(on_host)>(on_host, std::chrono::steady_clock::now() - start);
    launch.follows_kernel = true;
  }
  check(api.cuEventRecord(end_.get(), stream_.get()), "time a kernel");
  // This stream may share a hardware queue with a caller's that is stalled, and that must not hold up requests.
  const auto deadline = std::chrono::steady_clock::now() + kLongestPause;
  while (!is_complete(end_) && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  alone.unlock();
  synchronise(stream_.get());
  float milliseconds = 0;
  check(api.event_elapsed_time(&milliseconds, start_.get(), end_.get()), "time a kernel");
  return {1000.0 * milliseconds / static_cast<double>(count), on_host.count()};
}

}  // namespace lw::cuda
