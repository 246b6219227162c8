#include "model/control.h"

#include "ir/arithmetic.h"

namespace lw::model {

void refuse(const Walker& walker, const Task& task, std::string_view reason) {
  fail(walker.has_shapes() ? ErrorKind::InvalidInput : ErrorKind::InvalidModel, "{}: {}", task.stage.name, reason);
}

std::optional<int64_t> scalar(const Walker& walker, const Task& task, const Value& value, std::string_view role) {
  if (!walker.has_shapes()) return std::nullopt;
  if (!value.type.foreign.empty() || value.tensor().count() != 1 || is_float(value.tensor().dtype))
    refuse(walker, task, text("its {} must be one bool or integer, and is {}", role, format_type(value.tensor())));
  const std::optional<Tensor> known = walker.contents_of(value);
  return known ? std::optional(ir::load_element(known->data, known->dtype, 0).integer) : std::nullopt;
}

Values with_captures(Values own, const Subgraph& subgraph, const Task& task) {
  for (const size_t input : subgraph.captures) own.push_back(task.inputs[input]);
  return own;
}

bool is_misfit(const Error& error) {
  return error.kind() == ErrorKind::InvalidModel || error.kind() == ErrorKind::InvalidInput;
}

}  // namespace lw::model
