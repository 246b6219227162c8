// Gives a lowering the sizes and contents of one request, and records what other requests must have in common with it.
#pragma once

#include <functional>
#include <map>

#include "ir/builder.h"

namespace lw::onnx {

// The contents of the value at this position, in host memory.
using Contents = std::function<Tensor(size_t value)>;

// What a request must satisfy to use a variant.
struct Guards {
  // A small tensor that steers an operator. Its free elements are further sizes, so any positive number fits them.
  struct Pin {
    size_t value = 0;
    Tensor example;
    std::vector<bool> is_free;
  };

  std::vector<Pin> pins;
  std::vector<std::pair<ir::Expr, int64_t>> equalities;

  // Appends the pins' free elements to `sizes`.
  bool hold(std::vector<int64_t>& sizes, const Contents& contents) const;
};

class Specialiser {
 public:
  // Without `contents`, nothing can be pinned.
  Specialiser(ir::Builder& builder, Contents contents) : builder_(builder), contents_(std::move(contents)) {}

  ir::Expr add_size(std::string name, int64_t sample);
  size_t size_count() const { return samples_.size(); }

  // The tensor of the value at `position`, which is `input` in the graph. Empty if it is too large to steer.
  std::optional<ir::Value> pin(ir::Value input, size_t position);

  // Whether constants and sizes fix the elements, and some size matters.
  bool depends_on_sizes(ir::Value value) const;

  // The value with constants for such elements, and for the sizes of its axes from `first_axis` on.
  ir::Value fix(ir::Value value, int first_axis);

  Guards& guards() { return guards_; }

 private:
  ir::Dims fix(ir::Dims numbers, size_t first);

  ir::Builder& builder_;
  Contents contents_;
  std::vector<int64_t> samples_;  // by size
  std::map<size_t, ir::Value> pinned_;
  Guards guards_;
};

// A tensor of integers or bools with these elements.
ir::Value known_value(ir::Builder& builder, DType dtype, const ir::Dims& elements, const ir::Dims& shape);

}  // namespace lw::onnx
