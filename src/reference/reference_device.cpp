#include "reference/reference_device.h"

#include "base/os.h"
#include "plan/weights.h"
#include "reference/loops.h"

namespace lw::reference {
namespace {

// All bits set is NaN in every float type.
constexpr auto kPoison = std::byte{0xFF};

struct ReferenceLane final : Lane {
  std::vector<std::byte> arena;
};

void copy_bytes(void* to, const void* from, size_t bytes) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

class ReferenceExecutable final : public Executable {
 public:
  ReferenceExecutable(plan::Plan plan, bool check_memory, KernelRunner kernels)
      : plan_(std::move(plan)),
        check_memory_(check_memory),
        kernels_(std::move(kernels)),
        weights_(plan_.buffers.size()) {
    plan::prepare_weights(plan_, [&](plan::BufferId id, const Tensor& weight) {
      weights_[id] = Tensor::allocate(weight.dtype, weight.shape);
      copy_bytes(weights_[id].data, weight.data, weight.bytes());
    });
    plan_.forget_constants();
  }

  std::vector<Shape> output_shapes(const std::vector<Tensor>& inputs) const override {
    return plan::bind(plan_, plan::sizes_of(plan_, inputs)).output_shapes;
  }

  // There is nothing to tune, but sizes are refused as on a GPU.
  void warm(const std::vector<Tensor>& inputs) const override { output_shapes(inputs); }

  void run(Lane& lane, Request& request) const override {
    const plan::Binding binding = plan::bind(plan_, plan::sizes_of(plan_, request.inputs));
    std::vector<void*> destinations;
    for (size_t i = 0; i < plan_.outputs.size(); ++i) {
      const plan::Port& port = plan_.outputs[i];
      destinations.push_back(prepare_output(request.outputs[i], port.name, port.dtype, binding.output_shapes[i]).data);
    }

    std::vector<std::vector<std::byte>> separate;
    std::vector<std::byte>& arena = dynamic_cast<ReferenceLane&>(lane).arena;
    if (!check_memory_ && arena.size() < binding.arena_bytes) arena.assign(binding.arena_bytes, kPoison);
    std::vector<void*> buffers;
    for (plan::BufferId id = 0; id < std::ssize(plan_.buffers); ++id) {
      if (plan_.buffers[id].kind == plan::BufferKind::Constant) {
        buffers.push_back(weights_[id].data);
      } else if (check_memory_) {
        buffers.push_back(separate.emplace_back(plan_.bytes_of(id, binding.sizes), kPoison).data());
      } else {
        buffers.push_back(arena.data() + binding.offsets[id]);
      }
    }

    for (size_t i = 0; i < plan_.inputs.size(); ++i) {
      copy_bytes(buffers[plan_.inputs[i].buffer], request.inputs[i].data, request.inputs[i].bytes());
    }
    plan::Status status;
    for (const plan::Step& step : plan_.steps) execute(step, {binding.sizes, buffers, &status});
    plan::throw_if_failed(plan_.checks, binding.sizes, status);
    for (size_t i = 0; i < plan_.outputs.size(); ++i) {
      const plan::BufferId buffer = plan_.outputs[i].buffer;
      copy_bytes(destinations[i], buffers[buffer], plan_.bytes_of(buffer, binding.sizes));
    }
  }

 private:
  void execute(const plan::Step& step, const plan::Frame& frame) const {
    if (const auto* product = std::get_if<plan::Product>(&step.work)) {
      kernels_.run(plan_, product->epilogue, frame, multiply(plan_, *product, frame).data());
    } else if (const auto* attention = std::get_if<plan::Attention>(&step.work)) {
      attend(plan_, *attention, frame, [&](int64_t first_row, int64_t rows, float* scores) {
        kernels_.score(plan_, attention->score, frame, first_row, rows, scores);
      });
    } else {
      kernels_.run(plan_, step.kernel(), frame, nullptr);
    }
  }

  plan::Plan plan_;
  bool check_memory_;
  KernelRunner kernels_;
  std::vector<Tensor> weights_;  // by buffer
};

class ReferenceDevice final : public Device {
 public:
  std::string name() const override { return "reference"; }
  int default_lanes() const override { return usable_cores(); }
  std::unique_ptr<Lane> create_lane() override { return std::make_unique<ReferenceLane>(); }

  std::shared_ptr<const Executable> load(const onnx::Model& model, Precision precision) override {
    return prepare(plan::make_plan(model, precision), memory_checking_requested());
  }
};

}  // namespace

std::shared_ptr<Device> open_device() { return std::make_shared<ReferenceDevice>(); }

std::shared_ptr<const Executable> prepare(plan::Plan plan, bool check_memory, KernelRunner kernels) {
  return std::make_shared<ReferenceExecutable>(std::move(plan), check_memory, std::move(kernels));
}

}  // namespace lw::reference
