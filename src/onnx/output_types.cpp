#include "onnx/output_types.h"

#include <algorithm>
#include <utility>

#include "base/values.h"
#include "onnx/read/decode.h"

namespace lw::onnx {

void complete_output(Model& model, size_t output, const ValueType& type, std::span<const std::string> symbol_names,
                     bool is_only_likely) {
  TensorInfo& info = model.signature.outputs[output];
  if (std::erase(model.untyped_outputs, output) > 0) {
    const std::string name = info.name;
    info = type.foreign.empty() ? TensorInfo{.dtype = type.dtype} : decode_type(type.foreign, "output " + quote(name));
    info.name = name;
  }
  if (!type.shape || info.dtype != type.dtype) return;
  info.likely_shape.clear();
  for (const Dim& dim : *type.shape) info.likely_shape.push_back(dim.is_symbol ? -1 : dim.number);
  if (is_only_likely) return;
  // Exporters leave wrong shapes in files, and ONNX Runtime runs them.
  if (!std::exchange(info.has_shape, true) || info.shape.size() != type.shape->size()) {
    info.shape.assign(type.shape->size(), -1);
    info.dim_names.assign(type.shape->size(), "");
  }
  for (size_t axis = 0; axis < info.shape.size(); ++axis) {
    int64_t& size = info.shape[axis];
    std::string& name = info.dim_names[axis];
    if (const Dim dim = (*type.shape)[axis]; !dim.is_symbol) {
      size = dim.number;
      name.clear();
    } else if (size < 0 && name.empty() && dim.number < std::ssize(symbol_names)) {
      name = symbol_names[dim.number];
    }
  }
}

void check_output_type(const std::string& model_name, const TensorInfo& info, DType dtype) {
  if (dtype == info.dtype || dtype == when_present(info).dtype) return;
  fail(ErrorKind::InvalidModel, "{}: output {} is declared {}, but is {}", model_name, quote(info.name),
       name_of(info.dtype), name_of(dtype));
}

}  // namespace lw::onnx
