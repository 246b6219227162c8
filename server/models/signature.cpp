#include "server/models/signature.h"

#include <algorithm>

#include "base/log.h"

namespace lw::server {
namespace {

laneway::TensorInfo tensor_in(const laneway::TensorInfo& declared) {
  return declared.dtype == laneway::DType::Optional ? *declared.element : declared;
}

// Empty for a value that the protocol cannot carry.
std::optional<TensorFacts> facts_of(const std::vector<laneway::TensorInfo>& declared, size_t position) {
  const laneway::TensorInfo& tensor = tensor_in(declared[position]);
  const auto dtype = static_cast<DType>(tensor.dtype);
  if (datatype_of(dtype) == nullptr) return std::nullopt;
  return TensorFacts{declared[position].name, dtype, tensor.shape.value_or(Shape{-1}),
                     declared[position].dtype == laneway::DType::Optional, position};
}

bool sizes_agree(int64_t one, int64_t other) { return one < 0 || other < 0 || one == other; }

// Whether `shape` is `dims`, after a batch axis or none.
bool ends_with_dims(const Shape& shape, const Shape& dims, size_t batch_axes) {
  return shape.size() == batch_axes + dims.size() &&
         std::ranges::equal(std::span(shape).subspan(batch_axes), dims, sizes_agree);
}

// `shape` ends with `from`, whose free sizes become those of `to`.
Shape reshaped(const Shape& shape, const Shape& from, const Shape& to) {
  const size_t batch_axes = shape.size() - from.size();
  Shape result(shape.begin(), shape.begin() + static_cast<ptrdiff_t>(batch_axes));
  size_t axis = 0;
  for (const int64_t size : to) {
    while (size < 0 && from[axis] >= 0) ++axis;
    result.push_back(size < 0 ? shape[batch_axes + axis++] : size);
  }
  return result;
}

void apply_dims(const char* role, const std::optional<Shape>& declared, bool is_batched, TensorFacts& tensor) {
  std::optional<Shape>& reshape = tensor.extras.reshape;
  // A configuration has no way to write a scalar but as ones.
  if (declared && declared->empty() && tensor.dims == Shape(tensor.dims.size(), 1)) reshape = Shape{};
  const Shape& inner = reshape ? *reshape : tensor.dims;
  const bool has_rows = declared ? !declared->empty() && (is_batched || declared->size() > inner.size()) : is_batched;
  const size_t batch_axes = has_rows ? 1 : 0;
  Shape shape = declared.value_or(Shape(batch_axes + inner.size(), -1));
  if (!ends_with_dims(shape, inner, batch_axes)) {
    refuse_config("{} {} has {} [{}]{}, and the ONNX file has the shape [{}]", role, quote(tensor.name),
                  reshape ? "reshape" : "dims", join(inner), is_batched ? " after the axis of max_batch_size" : "",
                  join(shape));
  }
  for (size_t axis = 0; axis < inner.size(); ++axis) {
    if (inner[axis] >= 0) shape[batch_axes + axis] = inner[axis];
  }
  tensor.shape = reshape ? reshaped(shape, inner, tensor.dims) : shape;
}

std::vector<TensorFacts> listed_tensors(const std::vector<TensorConfig>& listed, const char* role,
                                        const std::vector<laneway::TensorInfo>& declared, bool is_batched) {
  std::vector<TensorFacts> tensors;
  for (const TensorConfig& given : listed) {
    const auto found = std::ranges::find(declared, given.name, &laneway::TensorInfo::name);
    if (found == declared.end()) {
      refuse_config("{} {} is none of the model's, which are {}", role, quote(given.name),
                    join(declared, ", ", [](const laneway::TensorInfo& tensor) { return quote(tensor.name); }));
    }
    std::optional<TensorFacts> tensor = facts_of(declared, found - declared.begin());
    if (!tensor || given.dtype.value_or(tensor->dtype) != tensor->dtype) {
      refuse_config("the data_type of {} {} is not the ONNX file's, {}", role, quote(given.name),
                    tensor ? datatype_of(tensor->dtype)->config_name : laneway::name_of(found->dtype));
    }
    tensor->extras = given.extras;
    tensor->dims = given.dims;
    if (!given.dims.empty() || given.extras.reshape) apply_dims(role, tensor_in(*found).shape, is_batched, *tensor);
    tensors.push_back(std::move(*tensor));
  }
  return tensors;
}

void add_unlisted_inputs(const std::vector<laneway::TensorInfo>& inputs, ModelFacts& facts) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<TensorFacts> tensor = facts_of(inputs, i);
    if (!tensor) {
      fail(ErrorKind::Unsupported, "input {} is a {}, which the protocol cannot carry", quote(inputs[i].name),
           laneway::name_of(inputs[i].dtype));
    }
    if (std::ranges::count(facts.inputs, i, &TensorFacts::position) == 0) facts.inputs.push_back(*tensor);
  }
}

void add_all_outputs(const std::vector<laneway::TensorInfo>& outputs, ModelFacts& facts) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (const std::optional<TensorFacts> tensor = facts_of(outputs, i)) {
      facts.outputs.push_back(*tensor);
    } else {
      log(LogLevel::Warning, text("{}: output {} is left out, since the protocol cannot carry a {}", quote(facts.name),
                                  quote(outputs[i].name), laneway::name_of(outputs[i].dtype)));
    }
  }
  if (facts.outputs.empty()) fail(ErrorKind::Unsupported, "the protocol can carry none of its outputs");
}

// Clients do not see a sequence's controls and state, but for an output that the configuration lists.
void hide_state(const SequenceConfig& sequences, bool lists_outputs, ModelFacts& facts) {
  const auto erase = [](std::vector<TensorFacts>& tensors, const std::string& name) {
    std::erase_if(tensors, [&](const TensorFacts& tensor) { return tensor.name == name; });
  };
  for (const Control& control : sequences.controls) erase(facts.inputs, control.input);
  for (const SequenceState& state : sequences.states) {
    erase(facts.inputs, state.first.name);
    if (!lists_outputs) erase(facts.outputs, state.output);
  }
}

// To Triton's clients that means a free first axis everywhere, which no `dims` cover, and a further axis in each input.
bool has_batch_axis(const ModelFacts& facts) {
  const auto starts_free = [](const TensorFacts& tensor) {
    return tensor.shape.size() > tensor.dims.size() && tensor.shape[0] < 0;
  };
  const auto has_rows = [&](const TensorFacts& tensor) { return starts_free(tensor) && tensor.shape.size() > 1; };
  return std::ranges::all_of(facts.inputs, has_rows) && std::ranges::all_of(facts.outputs, starts_free);
}

}  // namespace

void describe_tensors(const laneway::Model& model, const ModelConfig& config, int max_batch, ModelFacts& facts) {
  facts.inputs = listed_tensors(config.inputs, "input", model.inputs(), config.max_batch_size > 0);
  add_unlisted_inputs(model.inputs(), facts);
  facts.outputs = listed_tensors(config.outputs, "output", model.outputs(), config.max_batch_size > 0);
  if (facts.outputs.empty()) add_all_outputs(model.outputs(), facts);
  if (config.sequences) hide_state(*config.sequences, !config.outputs.empty(), facts);
  if (config.max_batch_size != 0 && has_batch_axis(facts)) facts.max_batch_size = max_batch;
}

Shape shape_for_model(const TensorFacts& input, const Shape& sent) {
  const bool applies = input.extras.reshape && ends_with_dims(sent, input.dims, input.shape.size() - input.dims.size());
  return applies ? reshaped(sent, input.dims, *input.extras.reshape) : sent;
}

Shape shape_for_client(const TensorFacts& output, const Shape& computed) {
  const std::optional<Shape>& inner = output.extras.reshape;
  if (!inner) return computed;
  if (!ends_with_dims(computed, *inner, output.shape.size() - output.dims.size())) {
    refuse(Status::Invalid, "output {} has the shape [{}], which does not fit its reshape in config.pbtxt, [{}]",
           quote(output.name), join(computed), join(*inner));
  }
  return reshaped(computed, *inner, output.dims);
}

}  // namespace lw::server
