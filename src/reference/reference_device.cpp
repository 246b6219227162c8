#include "reference/reference_device.h"

#include <chrono>

#include "base/os.h"
#include "device/planned_executable.h"
#include "device/profile.h"
#include "device/weight_store.h"
#include "reference/loops.h"
#include "reference/rounds.h"
#include "trace/span.h"

namespace lw::reference {
namespace {

// All bits set is NaN in every float type.
constexpr auto kPoison = std::byte{0xFF};

// It charges the budget as a GPU's lane does, so that what fits here fits there.
class ReferenceLane final : public Lane {
 public:
  explicit ReferenceLane(std::shared_ptr<Budget> budget) : budget_(std::move(budget)) {}

  size_t bytes() const override { return bytes_; }

  bool try_grow(size_t bytes) override {
    if (bytes <= bytes_) return true;
    std::optional<Charge> more = budget_->try_charge(Use::Arenas, in_whole_pages(bytes) - bytes_);
    if (!more) return false;
    charges_.push_back(*std::move(more));
    bytes_ = in_whole_pages(bytes);
    return true;
  }

  void trim() override {
    arena_ = std::vector<std::byte>();
    charges_.clear();
    bytes_ = 0;
  }

  std::byte* arena(size_t bytes) {
    ensure(bytes <= bytes_, "a lane has been grown for its batch");
    if (arena_.size() < bytes) arena_.assign(bytes, kPoison);
    return arena_.data();
  }

 private:
  std::shared_ptr<Budget> budget_;
  std::vector<Charge> charges_;
  size_t bytes_ = 0;
  std::vector<std::byte> arena_;
};

void copy_bytes(void* to, const void* from, size_t bytes) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

class ReferenceExecutable final : public PlannedExecutable {
 public:
  struct Options {
    bool check_memory = false;
    bool emulates_tf32 = false;
    KernelRunner kernels;
  };

  ReferenceExecutable(plan::Plan plan, std::shared_ptr<const Weights> weights, Options options)
      : plan_(std::move(plan)), weights_(std::move(weights)), options_(std::move(options)) {
    plan_.forget_constants();
  }

  const plan::Plan& plan() const override { return plan_; }

  std::shared_ptr<const PlannedExecutable> with_plan(plan::Plan plan) const override {
    return std::make_shared<ReferenceExecutable>(std::move(plan), weights_, options_);
  }

  WeightHold hold_weights(const Batch& /*batch*/, size_t lane_bytes) const override {
    return weights_->hold(lane_bytes);
  }

  void run(Lane& lane, const Batch& batch) const override { run_once(lane, batch, true); }

  std::optional<RoundsRun> enqueue_rounds(void* /*stream*/, const Request& request,
                                          const Rounds& rounds) const override {
    const std::shared_ptr<const plan::Binding> binding = bind(request);
    if (!suits_device(rounds, *binding)) return std::nullopt;
    const trace::Span span(trace::Kind::Wait, [] { return trace::Subject{"reference", "a loop"}; });
    const WeightHold hold = weights_->hold();
    ReferenceLane lane(std::make_shared<Budget>());
    lane.try_grow(binding->arena_bytes);
    return run_rounds(request, rounds, [&](Request& round) {
      run_once(lane, {std::array{&round}, admit(round).rows}, false);
    });
  }

 private:
  // A trace shows a loop as a whole, as on a GPU.
  void run_once(Lane& lane, const Batch& batch, bool is_traced) const {
    const auto span_of = [&](trace::Kind kind) { return is_traced ? trace::Span::of_batch(kind) : trace::Span(); };
    const plan::Plan& plan = plan_;
    const std::shared_ptr<const plan::Binding> bound = bind(batch);
    const plan::Binding& binding = *bound;
    std::vector<std::vector<std::byte>> separate;
    std::byte* const arena =
        options_.check_memory ? nullptr : dynamic_cast<ReferenceLane&>(lane).arena(binding.arena_bytes);
    std::vector<void*> buffers;
    for (plan::BufferId id = 0; id < std::ssize(plan.buffers); ++id) {
      if (plan.buffers[id].kind == plan::BufferKind::Constant) {
        buffers.push_back(weights_->addresses()[id]);
      } else if (options_.check_memory) {
        buffers.push_back(separate.emplace_back(plan.bytes_of(id, binding.sizes), kPoison).data());
      } else {
        buffers.push_back(arena + binding.offsets[id]);
      }
    }

    trace::Span copying_in = span_of(trace::Kind::CopyIn);
    for_each_stretch(plan, binding, batch, [&](const Stretch& stretch) {
      copy_bytes(static_cast<std::byte*>(buffers[stretch.buffer]) + stretch.offset, stretch.data, stretch.bytes);
    });
    copying_in.end();
    plan::Status status;
    trace::Span computing = span_of(trace::Kind::Compute);
    execute_all(plan, {binding.sizes, buffers, &status}, batch);
    computing.end();
    plan::throw_if_failed(plan.checks, binding.sizes, status);
    const trace::Span copying_out = span_of(trace::Kind::CopyOut);
    allocate_outputs(binding, batch);
    for (size_t i = 0; i < plan.outputs.size(); ++i) {
      const auto* next = static_cast<const std::byte*>(buffers[plan.outputs[i].buffer]);
      for (Request* request : batch.requests) {
        const Tensor output = request->outputs[i].value_or(Tensor());
        copy_bytes(output.data, next, output.bytes());
        next += output.bytes();
      }
    }
  }

  void execute_all(const plan::Plan& plan, const plan::Frame& frame, const Batch& batch) const {
    using Clock = std::chrono::steady_clock;
    const bool is_profiled = Profiler::is_on();
    std::vector<StepTime> times;
    for (const plan::Step& step : plan.steps) {
      const Clock::time_point start = Clock::now();
      execute(plan, step, frame);
      const std::chrono::duration<double, std::micro> taken = Clock::now() - start;
      if (is_profiled) times.push_back({"interpreted", taken.count()});
    }
    if (!is_profiled) return;
    Profiler::note(plan, {frame.sizes.begin(), frame.sizes.end()}, batch.tables, batch.requests.size(),
                   [times] { return times; });
  }

  void execute(const plan::Plan& plan, const plan::Step& step, const plan::Frame& frame) const {
    if (const auto* gemm = std::get_if<plan::Gemm>(&step.work)) {
      options_.kernels.run(plan, gemm->epilogue, frame, multiply(plan, *gemm, frame, options_.emulates_tf32).data());
    } else if (const auto* attention = std::get_if<plan::Attention>(&step.work)) {
      attend(plan, *attention, frame, options_.emulates_tf32, [&](int64_t first_row, int64_t rows, plan::Sum* scores) {
        options_.kernels.score(plan, attention->score, frame, first_row, rows, scores);
      });
    } else if (const plan::Routine* routine = step.routine()) {
      options_.kernels.routine(plan, *routine, frame);
    } else {
      options_.kernels.run(plan, step.kernel(), frame, nullptr);
    }
  }

  plan::Plan plan_;
  std::shared_ptr<const Weights> weights_;
  Options options_;
};

class ReferenceDevice final : public Device {
 public:
  ReferenceDevice(size_t memory_budget, bool emulates_tf32)
      : Device(std::make_shared<Budget>(memory_budget)), emulates_tf32_(emulates_tf32) {}

  std::string name() const override { return "reference"; }

  // Requests are scheduled as on a GPU, since that is what this device is there to test.
  Traits traits() const override {
    return {.default_lanes = usable_cores(),
            .prefers_batches = true,
            .pads_batches = true,
            .keeps_budget = true,
            .runs_plans = true};
  }

  std::unique_ptr<Lane> create_lane() override { return std::make_unique<ReferenceLane>(budget()); }

  std::shared_ptr<const PlannedExecutable> load_plan(plan::Plan&& plan, std::shared_ptr<const Weights>&& weights,
                                                     const std::string& /*name*/) override {
    return std::make_shared<ReferenceExecutable>(
        std::move(plan), std::move(weights), ReferenceExecutable::Options{memory_checking_requested(), emulates_tf32_});
  }

  // All of it is the host's, but what this device has allocated is treated as on a GPU.
  Memory locate(const Tensor& tensor, std::string_view /*role*/, std::string_view /*name*/) const override {
    return tensor.memory;
  }

  Tensor allocate(Memory memory, DType dtype, const Shape& shape) override {
    if (memory != Memory::Device) return Tensor::allocate(dtype, shape);
    const Tensor wanted{dtype, shape};
    Charge charge = budget()->charge(Use::Tensors, charged_for_tensor(wanted.bytes()),
                                     [&] { return "a device tensor of " + format_type(wanted); });
    Tensor tensor = Tensor::allocate(dtype, shape);
    tensor.memory = memory;
    tensor.owner = std::make_shared<std::pair<Charge, std::shared_ptr<const void>>>(std::move(charge), tensor.owner);
    return tensor;
  }

 private:
  bool emulates_tf32_;
};

}  // namespace

std::shared_ptr<Device> open_device(size_t memory_budget, bool emulates_tf32) {
  return std::make_shared<ReferenceDevice>(memory_budget, emulates_tf32);
}

std::shared_ptr<const PlannedExecutable> prepare(plan::Plan plan, bool check_memory, KernelRunner kernels) {
  std::shared_ptr<const Weights> weights = open_device()->weights().load(plan, "the plan");
  return std::make_shared<ReferenceExecutable>(
      std::move(plan), std::move(weights),
      ReferenceExecutable::Options{.check_memory = check_memory, .kernels = std::move(kernels)});
}

}  // namespace lw::reference
