#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "onnx/document.h"
#include "onnx/narrow_value.h"

namespace lw::onnx {

// A node's attributes by name, with a function's references replaced by what they refer to.
using Attributes = std::map<std::string_view, const Attribute*>;

// A refusal that the contents of one input would lift.
struct UnknownContents : Error {
  UnknownContents(const std::string& message, size_t input) : Error(ErrorKind::Unsupported, message), position(input) {}
  size_t position;
};

// Only the first `count` entries along `axis` of a buffer are the result.
struct Count {
  int axis = 0;
  ir::Value count = 0;  // one int64
};

using NarrowInputs = std::map<size_t, NarrowValue>;

// One node, as its operator's lowering sees it. It notes what the lowering reads, so that an input or attribute that
// the lowering does not know is refused rather than ignored.
class Call {
 public:
  Call(const Node& node, int64_t opset, std::vector<std::optional<ir::Value>> inputs, Attributes attributes,
       const ir::Builder& builder, std::function<bool(const ir::Expr&)> decide);

  // The version of the node's domain.
  int64_t opset() const { return opset_; }

  bool has_input(size_t position) const { return position < inputs_.size() && inputs_[position]; }
  ir::Value input(size_t position);
  std::optional<ir::Value> optional_input(size_t position);
  std::vector<ir::Value> all_inputs();  // at least one
  std::string input_name(size_t position) const { return printable(node_.inputs[position]); }

  // Whether a condition on sizes holds. Requests for which it comes out the other way get another variant.
  bool holds(const ir::Expr& condition) const { return decide_(condition); }

  // The elements of an input that steers the operator. `role` says what it is, for the refusal.
  ir::Dims sizes_input(size_t position, std::string_view role);                 // fixed by constants and sizes
  std::vector<int64_t> integers_input(size_t position, std::string_view role);  // fixed by constants
  std::vector<double> reals_input(size_t position, std::string_view role);
  int64_t integer_input(size_t position, std::string_view role);

  // What was the attribute `name` until it became an input in opset `moved_in`; empty if it is left out.
  std::optional<ir::Dims> moved_sizes(std::string_view name, size_t position, int64_t moved_in);
  std::optional<std::vector<int64_t>> moved_integers(std::string_view name, size_t position, int64_t moved_in);

  // An attribute without a fallback is required.
  bool has(std::string_view name) const { return attributes_.contains(name); }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {});
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback ? 1 : 0) != 0; }
  double real(std::string_view name, std::optional<double> fallback = {});
  std::vector<int64_t> integers(std::string_view name, std::optional<std::vector<int64_t>> fallback = {});
  std::vector<float> reals(std::string_view name);
  std::string_view string(std::string_view name);
  std::vector<std::string_view> strings(std::string_view name);
  // One of `supported`, of which the first is the fallback.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> supported);
  DType dtype(std::string_view name, std::optional<DType> fallback = {});
  Tensor tensor(std::string_view name);
  const Graph& graph(std::string_view name);

  // For what cannot change the result.
  void ignore(std::string_view name) { unread_attributes_.erase(name); }
  void ignore_input(size_t position) { optional_input(position); }

  // A lowering returns output 0 and sets any others.
  size_t output_count() const { return outputs_.size(); }
  bool wants_output(size_t position) const { return position < outputs_.size() && !node_.outputs[position].empty(); }
  void set_output(size_t position, ir::Value value);
  const std::vector<std::optional<ir::Value>>& outputs() const { return outputs_; }

  // For an output whose size depends on data. It ends the stage.
  void set_count(size_t position, int axis, ir::Value count) { counts_[position] = {axis, count}; }
  const std::map<size_t, Count>& counts() const { return counts_; }

  // Throws Unsupported if an input or attribute was not read.
  void check_all_read() const;

  // For QuantizeLinear and DequantizeLinear. To the other members, such an input is left out.
  NarrowInputs narrow_inputs;
  std::optional<NarrowValue> narrow_output;

 private:
  const Attribute& attribute(std::string_view name, AttributeKind kind);
  [[noreturn]] void refuse_unknown(size_t position, std::string_view role, std::string_view needed) const;

  const Node& node_;
  int64_t opset_;
  const ir::Builder& builder_;
  std::function<bool(const ir::Expr&)> decide_;
  std::vector<std::optional<ir::Value>> inputs_;
  std::vector<std::optional<ir::Value>> unread_inputs_;
  Attributes attributes_;
  Attributes unread_attributes_;
  std::vector<std::optional<ir::Value>> outputs_;
  std::map<size_t, Count> counts_;
};

}  // namespace lw::onnx
