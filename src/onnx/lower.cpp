#include "onnx/lower.h"

#include <algorithm>
#include <cctype>

#include "onnx/lowerer.h"

namespace lw::onnx {
namespace {

class WholeLowerer final : public Lowerer {
 public:
  using Lowerer::Lowerer;

  ir::Graph run() && {
    Scope scope{.opsets = &model().document->opsets};
    for (const TensorInfo& input : model().signature.inputs) scope.names[input.name] = bind_input(input);
    const Bindings outputs = lower_graph(model().document->graph, scope);
    for (size_t i = 0; i < outputs.size(); ++i) add_output(model().signature.outputs[i], outputs[i]);
    if (const std::vector<std::string> lines = refusals().lines(); !lines.empty())
      fail(ErrorKind::Unsupported, "{} does not run as one graph:\n  {}", model().name, join(lines, "\n  "));
    if (!first_fault().empty()) fail(ErrorKind::InvalidModel, "{}: {}", model().name, first_fault());
    return std::move(builder()).finish(outputs_);
  }

 private:
  Binding bind_input(const TensorInfo& input) {
    if (!input.has_shape) {
      refusals().add(text("input {} declares no rank", quote(input.name)));
      return {};
    }
    ir::Dims shape = ir::to_dims(input.shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (input.shape[axis] >= 0) continue;
      const std::string& name = input.dim_names[axis];
      if (!names_one_size(name, input)) {
        shape[axis] = builder().add_size(text("{}.shape[{}]", printable(input.name), axis));
        continue;
      }
      if (!sizes_.contains(name)) sizes_[name] = builder().add_size(printable(name));
      shape[axis] = sizes_[name];
    }
    builder().set_origin(text("input {}", quote(input.name)));
    return {builder().input(input.dtype, shape)};
  }

  void add_output(const TensorInfo& output, const Binding& binding) {
    if (!binding.refusal.empty()) refusals().add(binding.refusal);
    if (binding.is_left_out) add_fault(text("output {} is left out by the function that gives it", quote(output.name)));
    if (!binding.value) return;
    if (const DType dtype = builder().dtype(*binding.value); dtype != output.dtype) {
      add_fault(text("output {} is declared {}, but is {}", quote(output.name), name_of(output.dtype), name_of(dtype)));
    }
    outputs_.push_back(*binding.value);
  }

  std::unordered_map<std::string, ir::Expr> sizes_;
  std::vector<ir::Value> outputs_;
};

}  // namespace

bool names_one_size(const std::string& name, const TensorInfo& input) {
  const bool is_word = !name.empty() && (std::isalpha(static_cast<unsigned char>(name[0])) != 0 || name[0] == '_');
  return is_word && name != "None" && std::count(input.dim_names.begin(), input.dim_names.end(), name) == 1;
}

ir::Graph lower(const Model& model) { return WholeLowerer(model).run(); }

}  // namespace lw::onnx
