#pragma once

#include <list>
#include <map>
#include <mutex>

#include "device/device.h"
#include "plan/binding.h"

namespace lw {

// What the devices that run the engine's plans have in common: how requests become a batch, and where each one's
// rows lie in it. In every input and output buffer, the requests' tensors follow each other without gaps.
class PlannedExecutable : public Executable {
 public:
  Demand admit(Request& request) const override;
  size_t lane_bytes(const Request& like, int64_t rows) const override { return bind(like, rows)->arena_bytes; }
  std::vector<bool> inputs_with_rows() const override { return plan().batching.rows.inputs_with_rows; }
  std::vector<Shape> output_shapes(const std::vector<Tensor>& inputs) const override;

 protected:
  virtual const plan::Plan& plan() const = 0;

  // For the request alone, and for a batch of such requests.
  std::shared_ptr<const plan::Binding> bind(const Request& request) const;
  std::shared_ptr<const plan::Binding> bind(const Request& like, int64_t rows) const;

  // That of one request in a batch.
  Shape output_shape(const plan::Binding& binding, const Request& request, size_t output) const;

 private:
  using Recent = std::list<std::shared_ptr<const plan::Binding>>;

  // Nothing where the request cannot be merged.
  std::optional<int64_t> rows_in(const plan::Sizes& sizes) const;
  std::shared_ptr<const plan::Binding> bind_sizes(const plan::Sizes& sizes) const;

  mutable std::mutex mutex_;  // guards what follows
  mutable Recent recent_;     // the latest is first
  mutable std::map<plan::Sizes, Recent::iterator> by_sizes_;
};

// Calls `place` for each stretch of an input's buffer, in order: the requests' tensors, then as much of them again as
// fills the padding. Real rows keep every index in range.
void for_each_stretch(const Batch& batch, size_t input, size_t buffer_bytes,
                      const std::function<void(const Request&, size_t offset, size_t bytes)>& place);

}  // namespace lw
