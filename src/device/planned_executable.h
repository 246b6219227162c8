#pragma once

#include "device/binding_cache.h"
#include "device/device.h"

namespace lw {

// What the devices that run the engine's plans have in common: how requests become a batch, and where each one's
// rows lie in it. In every input and output buffer, the requests' tensors follow each other without gaps.
class PlannedExecutable : public Executable {
 public:
  Demand admit(Request& request) const override;
  size_t lane_bytes(const Batch& batch) const override { return bind(batch)->arena_bytes; }
  std::vector<bool> inputs_with_rows() const override { return plan().batching.rows.inputs_with_rows; }
  std::vector<Shape> output_shapes(const std::vector<Tensor>& inputs) const override;

  virtual const plan::Plan& plan() const = 0;

  // Another plan over the same weights, which has this one's constants under the same ids.
  virtual std::shared_ptr<const PlannedExecutable> with_plan(plan::Plan plan) const = 0;

  // In the host's memory, wherever results arrive soonest.
  virtual Tensor allocate_output(DType dtype, const Shape& shape) const { return Tensor::allocate(dtype, shape); }

 protected:
  // For the request alone, and for a batch of such requests.
  std::shared_ptr<const plan::Binding> bind(const Request& request) const;
  std::shared_ptr<const plan::Binding> bind(const Request& like, int64_t rows) const;

  std::shared_ptr<const plan::Binding> bind(const Batch& batch) const;

  // Whether a device should run these rounds by itself, if it can.
  bool suits_device(const Rounds& rounds, const plan::Binding& binding) const;

  // Those that the request gives.
  void check_outputs(const Request& request, const plan::Binding& binding) const;

  // Those that the requests leave empty.
  void allocate_outputs(const plan::Binding& binding, const Batch& batch) const;

 private:
  // Nothing where the request cannot be merged.
  std::optional<int64_t> rows_in(const plan::Sizes& sizes) const;

  mutable BindingCache bindings_;
};

// A part of an input's buffer, and where its contents are.
struct Stretch {
  plan::BufferId buffer = 0;
  size_t offset = 0;
  size_t bytes = 0;
  void* data = nullptr;
  Memory memory = Memory::Host;
};

// In the arena's order. An input has the requests' tensors, then as much of them again as fills the padding: real rows
// keep every index in range. Random keys come after the inputs.
void for_each_stretch(const plan::Plan& plan, const plan::Binding& binding, const Batch& batch,
                      const std::function<void(const Stretch&)>& visit);

}  // namespace lw
