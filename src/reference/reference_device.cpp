#include "reference/reference_device.h"

#include <chrono>

#include "base/os.h"
#include "device/planned_executable.h"
#include "device/profile.h"
#include "plan/footprint.h"
#include "plan/weights.h"
#include "reference/loops.h"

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
  ReferenceExecutable(plan::Plan plan, bool check_memory, KernelRunner kernels, Charge charge = {})
      : charge_(std::move(charge)),
        plan_(std::move(plan)),
        check_memory_(check_memory),
        kernels_(std::move(kernels)),
        weights_(plan_.buffers.size()) {
    plan::prepare_weights(plan_, [&](plan::BufferId id, const Tensor& weight) {
      weights_[id] = Tensor::allocate(weight.dtype, weight.shape);
      copy_bytes(weights_[id].data, weight.data, weight.bytes());
    });
    plan_.forget_constants();
  }

  void run(Lane& lane, const Batch& batch) const override {
    const std::shared_ptr<const plan::Binding> binding = bind(*batch.requests[0], batch.rows);
    std::vector<std::vector<std::byte>> separate;
    std::byte* const arena = check_memory_ ? nullptr : dynamic_cast<ReferenceLane&>(lane).arena(binding->arena_bytes);
    std::vector<void*> buffers;
    for (plan::BufferId id = 0; id < std::ssize(plan_.buffers); ++id) {
      if (plan_.buffers[id].kind == plan::BufferKind::Constant) {
        buffers.push_back(weights_[id].data);
      } else if (check_memory_) {
        buffers.push_back(separate.emplace_back(plan_.bytes_of(id, binding->sizes), kPoison).data());
      } else {
        buffers.push_back(arena + binding->offsets[id]);
      }
    }

    for (size_t i = 0; i < plan_.inputs.size(); ++i) {
      const plan::BufferId buffer = plan_.inputs[i].buffer;
      const auto copy_in = [&](const Request& request, size_t offset, size_t bytes) {
        copy_bytes(static_cast<std::byte*>(buffers[buffer]) + offset, request.inputs[i].data, bytes);
      };
      for_each_stretch(batch, i, plan_.bytes_of(buffer, binding->sizes), copy_in);
    }
    plan::Status status;
    execute_all({binding->sizes, buffers, &status}, batch);
    plan::throw_if_failed(plan_.checks, binding->sizes, status);
    for (size_t i = 0; i < plan_.outputs.size(); ++i) {
      const plan::Port& port = plan_.outputs[i];
      const auto* next = static_cast<const std::byte*>(buffers[port.buffer]);
      for (Request* request : batch.requests) {
        const Tensor& output =
            prepare_output(request->outputs[i], port.name, port.dtype, output_shape(*binding, *request, i));
        copy_bytes(output.data, next, output.bytes());
        next += output.bytes();
      }
    }
  }

 private:
  const plan::Plan& plan() const override { return plan_; }

  void execute_all(const plan::Frame& frame, const Batch& batch) const {
    using Clock = std::chrono::steady_clock;
    const bool is_profiled = Profiler::is_on();
    std::vector<StepTime> times;
    for (const plan::Step& step : plan_.steps) {
      const Clock::time_point start = Clock::now();
      execute(step, frame);
      const std::chrono::duration<double, std::micro> taken = Clock::now() - start;
      if (is_profiled) times.push_back({"interpreted", taken.count()});
    }
    if (!is_profiled) return;
    Profiler::note(plan_, {frame.sizes.begin(), frame.sizes.end()}, batch.requests.size(), [times] { return times; });
  }

  void execute(const plan::Step& step, const plan::Frame& frame) const {
    if (const auto* product = std::get_if<plan::Product>(&step.work)) {
      kernels_.run(plan_, product->epilogue, frame, multiply(plan_, *product, frame).data());
    } else if (const auto* attention = std::get_if<plan::Attention>(&step.work)) {
      attend(plan_, *attention, frame, [&](int64_t first_row, int64_t rows, float* scores) {
        kernels_.score(plan_, attention->score, frame, first_row, rows, scores);
      });
    } else if (const plan::Routine* routine = step.routine()) {
      kernels_.routine(plan_, *routine, frame);
    } else {
      kernels_.run(plan_, step.kernel(), frame, nullptr);
    }
  }

  Charge charge_;
  plan::Plan plan_;
  bool check_memory_;
  KernelRunner kernels_;
  std::vector<Tensor> weights_;  // by buffer
};

class ReferenceDevice final : public Device {
 public:
  explicit ReferenceDevice(size_t memory_budget) : Device(std::make_shared<Budget>(memory_budget)) {}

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

  std::shared_ptr<const Executable> load(const onnx::Model& model, Precision precision) override {
    return load_plan(plan::make_plan(model, precision), model.name);
  }

  std::shared_ptr<const Executable> load_plan(plan::Plan&& plan, const std::string& name) override {
    Charge charge = budget()->charge(Use::Weights, plan::weight_bytes(plan), [&] { return "loading " + name; });
    return std::make_shared<ReferenceExecutable>(std::move(plan), memory_checking_requested(), KernelRunner(),
                                                 std::move(charge));
  }

  Tensor allocate(Memory memory, DType dtype, const Shape& shape) override {
    if (memory != Memory::Device) return Tensor::allocate(dtype, shape);
    const Tensor wanted{dtype, shape};
    Charge charge = budget()->charge(Use::Tensors, charged_for_tensor(wanted.bytes()),
                                     [&] { return "a device tensor of " + format_type(wanted); });
    Tensor tensor = Tensor::allocate(dtype, shape);
    tensor.owner = std::make_shared<std::pair<Charge, std::shared_ptr<const void>>>(std::move(charge), tensor.owner);
    return tensor;
  }
};

}  // namespace

std::shared_ptr<Device> open_device(size_t memory_budget) { return std::make_shared<ReferenceDevice>(memory_budget); }

std::shared_ptr<const Executable> prepare(plan::Plan plan, bool check_memory, KernelRunner kernels) {
  return std::make_shared<ReferenceExecutable>(std::move(plan), check_memory, std::move(kernels));
}

}  // namespace lw::reference
