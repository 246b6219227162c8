// Gives a lowering the sizes and contents of one request, and records what other requests must have in common with it.
#pragma once

#include <functional>
#include <map>

#include "ir/builder.h"
#include "onnx/guards.h"

namespace lw::onnx {

class Specialiser {
 public:
  Specialiser(ir::Builder& builder, const Sample* sample)
      : builder_(builder), guards_{.is_from_sample = sample != nullptr} {}

  ir::Expr add_size(std::string name, int64_t sample);
  size_t size_count() const { return samples_.size(); }

  // Whether the condition holds of the request's sizes, or of likely ones.
  bool decide(const ir::Expr& condition) { return guard(condition) != 0; }

  // The same for a condition that is likely, and that costs nothing but speed where it is not relied on.
  bool assume(const ir::Expr& condition);

  // The contents `given` of the value at `position`, which is `input` in the graph. Empty if they are too many.
  // Those from `least` on become free sizes.
  std::optional<ir::Value> pin(ir::Value input, size_t position, const Tensor& given, int64_t least);

  // As a constant, where `value` is a float that `pin` has made a size of.
  std::optional<ir::Value> fix_pinned(ir::Value value);

  // Whether constants and sizes fix the elements, and some size matters.
  bool depends_on_sizes(ir::Value value) const;

  // The value with constants for such elements, and for the sizes of its axes from `first_axis` on.
  ir::Value fix(ir::Value value, int first_axis);

  Guards& guards() { return guards_; }

 private:
  int64_t guard(const ir::Expr& number);
  ir::Dims fix(ir::Dims numbers, size_t first);

  ir::Builder& builder_;
  std::vector<int64_t> samples_;  // by size
  std::map<size_t, ir::Value> pinned_;
  std::map<ir::Value, std::pair<ir::Expr, Tensor>> whole_floats_;
  Guards guards_;
};

// A tensor of integers or bools with these elements.
ir::Value known_value(ir::Builder& builder, DType dtype, const ir::Dims& elements, const ir::Dims& shape);

}  // namespace lw::onnx
