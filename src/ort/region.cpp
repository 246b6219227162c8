#include "ort/region.h"

#include "onnx/output_types.h"
#include "ort/values.h"

namespace lw::ort {
namespace {

// A sequence or an optional may point into the tensors that it was made from, and so into the weights.
struct ForeignValue {
  std::shared_ptr<const Region> region;
  std::vector<Region::Operand> inputs;
  Owned<OrtValue> value;
};

// Borrows a part of `info`.
template <typename Part>
const Part* view(const Library& library, OrtStatus* (*cast)(const OrtTypeInfo*, const Part**),
                 const OrtTypeInfo* info) {
  const Part* part = nullptr;
  library.check(cast(info, &part));
  return part;
}

template <typename Info, typename Code>
Code code_of(const Library& library, OrtStatus* (*get)(const Info*, Code*), const Info* info) {
  Code code{};
  library.check(get(info, &code));
  return code;
}

std::string encode_type(const Library& library, const OrtTypeInfo* info) {  // NOLINT(misc-no-recursion)
  const Api& api = library.api();
  const auto inner = [&](auto get, const auto* outer) {  // NOLINT(misc-no-recursion)
    return encode_type(library, library.create(get, api.ReleaseTypeInfo, outer).get());
  };
  switch (code_of(library, api.GetOnnxTypeFromTypeInfo, info)) {
    case ONNX_TYPE_TENSOR:
      return onnx::tensor_type(onnx_element_type(
          code_of(library, api.GetTensorElementType, view(library, api.CastTypeInfoToTensorInfo, info))));
    case ONNX_TYPE_SEQUENCE:
      return onnx::sequence_type(
          inner(api.GetSequenceElementType, view(library, api.CastTypeInfoToSequenceTypeInfo, info)));
    case ONNX_TYPE_MAP: {
      const OrtMapTypeInfo* map = view(library, api.CastTypeInfoToMapTypeInfo, info);
      return onnx::map_type(code_of(library, api.GetMapKeyType, map), inner(api.GetMapValueType, map));
    }
    case ONNX_TYPE_OPTIONAL:
      library.require(15, "an optional value", ErrorKind::Unsupported);
      return onnx::optional_type(
          inner(api.GetOptionalContainedTypeInfo, view(library, api.CastTypeInfoToOptionalTypeInfo, info)));
    default: fail(ErrorKind::Unsupported, "sparse and opaque values cannot leave the operator that makes them");
  }
}

onnx::ValueType type_of(const Library& library, const OrtTypeInfo* info) {
  const Api& api = library.api();
  const OrtTensorTypeAndShapeInfo* tensor = code_of(library, api.GetOnnxTypeFromTypeInfo, info) == ONNX_TYPE_TENSOR
                                                ? view(library, api.CastTypeInfoToTensorInfo, info)
                                                : nullptr;
  const std::optional<DType> dtype =
      tensor == nullptr ? std::nullopt : dtype_from_code(code_of(library, api.GetTensorElementType, tensor));
  if (!dtype) return {.foreign = encode_type(library, info)};
  size_t rank = 0;
  library.check(api.GetDimensionsCount(tensor, &rank));
  Shape sizes(rank);
  library.check(api.GetDimensions(tensor, sizes.data(), rank));
  std::vector<onnx::Dim> shape;
  for (const int64_t size : sizes) shape.push_back({std::max<int64_t>(size, 0), size < 0});
  return {*dtype, shape};
}

}  // namespace

template <typename Action>
void Region::explaining(const Action& action) const {
  try {
    action();
  } catch (const Error& error) {
    if (fault_.empty() || error.kind() == ErrorKind::OutOfMemory) throw;
    fail(session_ ? ErrorKind::InvalidInput : ErrorKind::InvalidModel, "{}\n  {}", fault_, error.what());
  }
}

Region::Region(const Library& library, const onnx::Model& whole, const onnx::RegionModel& region, std::string fault)
    : library_(library), fault_(std::move(fault)) {
  const Api& api = library.api();
  // Tensors keep the file's own encoding, which may point to the document's external data.
  const onnx::Model model{whole.name, {}, std::as_bytes(std::span(region.bytes)), region.signature, whole.document};
  const auto make_options = [&] {
    Owned<OrtSessionOptions> options = library.session_options();
    for (const auto& [name, weight] : region.weights) {
      if (onnx::is_aligned(weight)) {
        library.require(6, "a large weight", ErrorKind::Unsupported);
        const OrtValue* value = weights_.emplace_back(weight, library.wrap(weight)).second.get();
        library.check(api.AddInitializer(options.get(), name.c_str(), value));
      }
    }
    return options;
  };
  explaining([&] { session_ = open_session(library, model, make_options); });
  for (size_t i = 0; i < region.signature.outputs.size(); ++i) {
    output_types_.push_back(
        type_of(library, library.create(api.SessionGetOutputTypeInfo, api.ReleaseTypeInfo, session_->get(), i).get()));
  }
}

std::vector<Region::Operand> Region::run(const std::vector<Operand>& inputs) const {
  std::vector<Owned<OrtValue>> wrapped;
  std::vector<OrtValue*> given;
  const auto wrap = [&](const Tensor& tensor) { return wrapped.emplace_back(library_.wrap(tensor)).get(); };
  given.reserve(inputs.size());
  for (const Operand& input : inputs)
    given.push_back(input.foreign || input.tensor.dtype == DType::Optional ? input.foreign.get() : wrap(input.tensor));
  std::vector<Owned<OrtValue>> values = session_->empty_outputs();
  explaining([&] { session_->run(given, values); });

  std::vector<Operand> outputs(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (output_types_[i].foreign.empty()) {
      outputs[i].tensor = library_.adopt(std::move(values[i]));
    } else {
      const auto held =
          std::make_shared<const ForeignValue>(ForeignValue{shared_from_this(), inputs, std::move(values[i])});
      outputs[i].foreign = {held, held->value.get()};
    }
  }
  return outputs;
}

void infer_untyped_outputs(const Library& library, onnx::Model& model) {
  const onnx::Block block(*model.document, model.document->graph, nullptr);
  onnx::Frontier inputs{block.inputs()};
  for (const TensorInfo& input : model.signature.inputs) inputs.types.push_back({.foreign = onnx::encode_type(input)});
  const std::vector<size_t> untyped = model.untyped_outputs;
  onnx::Names names;
  for (const size_t output : untyped) names.push_back(block.outputs()[output]);
  const Region whole(library, model, encode_region(model, block, block.all_nodes(), inputs, names));
  for (size_t i = 0; i < untyped.size(); ++i) {
    onnx::ValueType type = whole.output_types()[i];
    if (type.shape && type.shape->empty()) type.shape.reset();
    onnx::complete_output(model, untyped[i], type);
  }
}

}  // namespace lw::ort
