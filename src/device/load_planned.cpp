#include "device/load_planned.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "device/plan_loader.h"
#include "onnx/lower.h"
#include "plan/plan.h"

namespace lw {
namespace {

struct InputAxis {
  size_t input = 0;
  size_t axis = 0;
};

std::vector<std::vector<InputAxis>> axes_by_size(const plan::Plan& plan) {
  std::vector<std::vector<InputAxis>> axes(plan.size_names.size());
  for (size_t input = 0; input < plan.inputs.size(); ++input) {
    const ir::Dims& shape = plan.inputs[input].shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (const ir::Atom* size = shape[axis].as_atom()) axes[size->id].push_back({input, axis});
    }
  }
  return axes;
}

class TiedExecutable final : public Executable {
 public:
  TiedExecutable(std::shared_ptr<Device> device, onnx::Model model, plan::Plan&& tied)
      : device_(std::move(device)),
        model_(std::move(model)),
        precision_(tied.precision),
        axes_(axes_by_size(tied)),
        tied_(PlanLoader().load(*device_, std::move(tied), model_.name)) {}

  Demand admit(Request& request) const override {
    const Executable& chosen = choose(request.inputs);
    Demand demand = chosen.admit(request);
    if (demand.key && &chosen != tied_.get()) demand.key->push_back(-1);  // no size, so the two never share a batch
    return demand;
  }

  void stage(Request& request) const override { choose(request.inputs).stage(request); }
  size_t lane_bytes(const Batch& batch) const override { return choose(batch.requests[0]->inputs).lane_bytes(batch); }
  void run(Lane& lane, const Batch& batch) const override { choose(batch.requests[0]->inputs).run(lane, batch); }
  void warm(const Request& like, int64_t rows) const override { choose(like.inputs).warm(like, rows); }

  std::vector<bool> inputs_with_rows() const override {
    const std::vector<bool> rows = tied_->inputs_with_rows();
    return !has_general_ || general_->inputs_with_rows() == rows ? rows : std::vector<bool>();
  }

  std::vector<Shape> output_shapes(const std::vector<Tensor>& inputs) const override {
    return choose(inputs).output_shapes(inputs);
  }

  void catch_up() const override {
    tied_->catch_up();
    if (has_general_) general_->catch_up();
  }

  std::shared_ptr<Ticket> enqueue(void* stream, const Request& request) const override {
    return choose(request.inputs).enqueue(stream, request);
  }

 private:
  // Sizes that disagree in any other way are an error, which the tied plan explains.
  bool broadcasts(const std::vector<Tensor>& inputs) const {
    bool found = false;
    for (const std::vector<InputAxis>& axes : axes_) {
      bool has_one = false;
      std::optional<int64_t> other;
      for (const auto [input, axis] : axes) {
        const int64_t size = inputs[input].shape[axis];
        if (size != 1 && other.value_or(size) != size) return false;
        if (size != 1) other = size;
        has_one = has_one || size == 1;
      }
      found = found || (has_one && other);
    }
    return found;
  }

  const Executable& choose(const std::vector<Tensor>& inputs) const {
    if (!broadcasts(inputs)) return *tied_;
    const std::lock_guard lock(loading_);
    if (!general_) general_ = device_->load(model_, precision_);
    has_general_ = true;
    return *general_;
  }

  std::shared_ptr<Device> device_;
  onnx::Model model_;
  Precision precision_;
  std::vector<std::vector<InputAxis>> axes_;
  std::shared_ptr<const Executable> tied_;

  mutable std::mutex loading_;  // guards general_ until has_general_ is set
  mutable std::shared_ptr<const Executable> general_;
  mutable std::atomic<bool> has_general_ = false;
};

}  // namespace

std::shared_ptr<const Executable> load_planned(const std::shared_ptr<Device>& device, onnx::Model& model,
                                               Precision precision) {
  onnx::TiedGraph lowered = onnx::lower_tied(model);
  model.signature = std::move(lowered.signature);
  plan::Plan plan = plan::make_plan(std::move(lowered.graph), model.signature, precision);
  if (!lowered.has_ties) return PlanLoader(PlanLoader::Constants::Stay).load(*device, std::move(plan), model.name);
  return std::make_shared<TiedExecutable>(device, model, std::move(plan));
}

}  // namespace lw
