#pragma once

#include "device/binding_cache.h"
#include "device/device.h"

namespace lw {

// What the devices that run the engine's plans have in common: how requests become a batch, and where each one's
// rows lie in it. In every input and output buffer, the requests' tensors follow each other without gaps.
class PlannedExecutable : public Executable {
 public:
  bool is_planned() const override { return true; }
  Demand admit(Request& request) const override;
  size_t lane_bytes(const Batch& batch) const override { return bind(batch, lengths_to_pack(batch))->arena_bytes; }
  std::vector<bool> inputs_with_rows() const override { return plan().batching.rows.inputs_with_rows; }
  std::vector<Shape> output_shapes(const std::vector<Tensor>& inputs) const override;

  virtual const plan::Plan& plan() const = 0;

  // Another plan over the same weights, which has this one's constants under the same ids.
  virtual std::shared_ptr<const PlannedExecutable> with_plan(plan::Plan plan) const = 0;

  // Whether the batch runs on the packed plan.
  bool packs(const Batch& batch) const { return !lengths_to_pack(batch).empty(); }

 protected:
  // Requests of equal lengths run on the model's own plan, and others on its packed plan, which has further inputs.
  struct Layout {
    std::shared_ptr<const plan::Binding> binding;
    std::vector<Tensor> tables;

    bool is_packed() const { return !tables.empty(); }
  };

  // For the request alone, and for a batch of such requests.
  std::shared_ptr<const plan::Binding> bind(const Request& request) const;
  std::shared_ptr<const plan::Binding> bind(const Request& like, int64_t rows) const;

  Layout lay_out(const Batch& batch) const;

  // That of one request in a batch.
  Shape output_shape(const Layout& layout, const Request& request, size_t output) const;

 private:
  // Nothing where the request cannot be merged.
  std::optional<int64_t> rows_in(const plan::Sizes& sizes) const;

  // Of each sequence in the batch; empty where it runs on the model's own plan.
  std::vector<int64_t> lengths_to_pack(const Batch& batch) const;
  std::shared_ptr<const plan::Binding> bind(const Batch& batch, std::span<const int64_t> lengths) const;

  mutable BindingCache bindings_;
  mutable BindingCache packed_bindings_;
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
                      std::span<const Tensor> tables, const std::function<void(const Stretch&)>& visit);

}  // namespace lw
