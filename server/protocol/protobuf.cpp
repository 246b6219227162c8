#include "server/protocol/protobuf.h"

#include <algorithm>
#include <array>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <utility>

namespace lw::server {
namespace {

using Reader = protozero::pbf_reader;
using WireType = protozero::pbf_wire_type;

// Field numbers. A request and its response share the first three, and so do their tensors.
enum InferField : uint8_t { kModelName = 1, kModelVersion, kId, kParameters, kInputs, kOutputs, kRawInputs };
enum InferResponseField : uint8_t { kResults = 5, kRawResults };
enum TensorField : uint8_t { kTensorName = 1, kDatatype, kShape, kTensorParameters, kContents };
enum WantedOutputField : uint8_t { kWantedName = 1, kWantedParameters };
enum ContentsField : uint8_t { kBools = 1, kInts, kInt64s, kUints, kUint64s, kFloats, kDoubles, kStrings };
enum MapField : uint8_t { kKey = 1, kValue };
enum ParameterField : uint8_t { kInt64Parameter = 2, kUint64Parameter = 5 };
enum RepositoryField : uint8_t { kRepositoryModel = 2, kOnlyReady = 2, kRepositoryParameters };

constexpr std::string_view kServicePath = "/inference.GRPCInferenceService/";
constexpr std::array<std::pair<std::string_view, Verb>, 11> kMethods{{
    {"ModelInfer", Verb::Infer},
    {"ServerLive", Verb::Live},
    {"ServerReady", Verb::Ready},
    {"ServerMetadata", Verb::ServerMetadata},
    {"ModelReady", Verb::ModelReady},
    {"ModelMetadata", Verb::ModelMetadata},
    {"ModelConfig", Verb::ModelConfig},
    {"ModelStatistics", Verb::ModelStatistics},
    {"RepositoryIndex", Verb::Index},
    {"RepositoryModelLoad", Verb::Load},
    {"RepositoryModelUnload", Verb::Unload},
}};

// The reader itself only asserts this.
Reader& as(Reader& field, WireType type) {
  if (field.wire_type() != type) refuse(Status::Invalid, "field {} of a message has the wrong wire type", field.tag());
  return field;
}

std::string_view bytes_of(Reader& field) {
  const protozero::data_view view = as(field, WireType::length_delimited).get_view();
  return {view.data(), view.size()};
}

// `visit` is given a copy of the reader, which it need not advance.
template <typename Visit>
void for_each_field(std::string_view message, const Visit& visit) {
  try {
    for (Reader reader(message.data(), message.size()); reader.next(); reader.skip()) {
      Reader field = reader;
      visit(field.tag(), field);
    }
  } catch (const protozero::exception& error) {
    refuse(Status::Invalid, "the message is not valid protobuf: {}", error.what());
  }
}

// A repeated number may come packed, or one at a time.
template <typename Add>
void for_each_varint(Reader& field, const Add& add) {
  if (field.wire_type() == WireType::varint) return add(field.get_uint64());
  for (const uint64_t number : as(field, WireType::length_delimited).get_packed_uint64()) add(number);
}

struct Parameter {
  std::string_view name;
  std::string_view value;
};

Parameter read_parameter(Reader& entry) {
  Parameter parameter;
  for_each_field(bytes_of(entry), [&](uint32_t tag, Reader& field) {
    if (tag == kKey) parameter.name = bytes_of(field);
    if (tag == kValue) parameter.value = bytes_of(field);
  });
  check_parameter(parameter.name);
  return parameter;
}

uint64_t read_count(const Parameter& parameter, const char* items) {
  std::optional<uint64_t> count;
  for_each_field(parameter.value, [&](uint32_t tag, Reader& field) {
    if (tag == kInt64Parameter || tag == kUint64Parameter) count = as(field, WireType::varint).get_uint64();
  });
  if (!count || *count > INT64_MAX)
    refuse(Status::Invalid, "expected a number of {} for {}", items, quote(parameter.name));
  return *count;
}

// 0 for the 16-bit floats, which travel only raw.
uint32_t contents_field_of(DType dtype) {
  if (is_float(dtype)) return is_half(dtype) ? 0 : (dtype == DType::Float32 ? kFloats : kDoubles);
  if (dtype == DType::Bool) return kBools;
  if (dtype == DType::String) return kStrings;
  if (is_signed_integer(dtype)) return dtype == DType::Int64 ? kInt64s : kInts;
  return dtype == DType::UInt64 ? kUint64s : kUints;
}

template <typename T>
void append_contents(std::string& data, Reader& field, const WireTensor& input) {
  const auto append = [&](T number) { data.append(reinterpret_cast<const char*>(&number), sizeof(number)); };
  if constexpr (std::is_integral_v<T>) {
    for_each_varint(field, [&](uint64_t bits) {
      const auto number = static_cast<std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>(bits);
      if (!std::in_range<T>(number)) {
        refuse(Status::Invalid, "input {}: {} is no {}", quote(input.name), number, datatype_of(input.dtype)->name);
      }
      append(static_cast<T>(number));
    });
  } else if (field.wire_type() == WireType::length_delimited) {
    data += bytes_of(field);
  } else if constexpr (std::is_same_v<T, float>) {
    append(as(field, WireType::fixed32).get_float());
  } else if constexpr (std::is_same_v<T, double>) {
    append(as(field, WireType::fixed64).get_double());
  }
}

Bytes read_contents(std::string_view contents, const WireTensor& input) {
  std::string data;
  for_each_field(contents, [&](uint32_t tag, Reader& field) {
    if (tag != contents_field_of(input.dtype)) {
      refuse(Status::Invalid, "input {}: field {} of its contents does not hold {}; raw_input_contents holds any type",
             quote(input.name), tag, datatype_of(input.dtype)->name);
    }
    if (input.dtype == DType::String) return append_string(data, bytes_of(field));
    visit_storage(input.dtype, [&](auto number) { append_contents<decltype(number)>(data, field, input); });
  });
  return Bytes::own(std::move(data));
}

WireTensor read_tensor(std::string_view message) {
  WireTensor input;
  std::string_view datatype;
  std::string_view contents;
  for_each_field(message, [&](uint32_t tag, Reader& field) {
    if (tag == kTensorName) input.name = bytes_of(field);
    if (tag == kDatatype) datatype = bytes_of(field);
    if (tag == kTensorParameters) read_parameter(field);
    if (tag == kContents) contents = bytes_of(field);
    if (tag != kShape) return;
    for_each_varint(field, [&](uint64_t size) {
      check_count(input.shape.size(), kHighestRank, "dimensions in a shape");
      input.shape.push_back(static_cast<int64_t>(size));
    });
  });
  input.dtype = parse_datatype(datatype, input.name);
  if (!contents.empty()) input.data = read_contents(contents, input);
  return input;
}

WantedOutput read_wanted(std::string_view message) {
  WantedOutput output;
  for_each_field(message, [&](uint32_t tag, Reader& field) {
    if (tag == kWantedName) output.name = bytes_of(field);
    if (tag != kWantedParameters) return;
    const Parameter parameter = read_parameter(field);
    if (parameter.name == "classification") output.classes = read_count(parameter, "classes");
  });
  return output;
}

}  // namespace

std::optional<Verb> verb_of_method(std::string_view method) {
  if (!method.starts_with(kServicePath)) return std::nullopt;
  for (const auto& [name, verb] : kMethods) {
    if (name == method.substr(kServicePath.size())) return verb;
  }
  return std::nullopt;
}

Call decode_protobuf_call(Verb verb, std::string_view message) {
  Call call{verb};
  for_each_field(message, [&](uint32_t tag, Reader& field) {
    if (verb == Verb::Index) {
      if (tag == kOnlyReady) call.only_ready = as(field, WireType::varint).get_uint64() != 0;
    } else if (verb == Verb::Load || verb == Verb::Unload) {
      if (tag == kRepositoryModel) call.model = bytes_of(field);
      if (tag == kRepositoryParameters && verb == Verb::Load) refuse_load_parameter(read_parameter(field).name);
    } else if (tag == kModelName || tag == kModelVersion) {
      (tag == kModelName ? call.model : call.version) = bytes_of(field);
    }
  });
  return call;
}

InferRequest decode_protobuf_request(const Bytes& message) {
  InferRequest request{.wants_binary = true};
  std::vector<std::string_view> raw;
  for_each_field(message.view, [&](uint32_t tag, Reader& field) {
    if (tag == kId) {
      request.id = bytes_of(field);
    } else if (tag == kParameters) {
      const Parameter parameter = read_parameter(field);
      if (parameter.name == "timeout") request.timeout_microseconds = read_count(parameter, "microseconds");
    } else if (tag == kInputs) {
      check_count(request.inputs.size(), kMostTensors, "inputs");
      request.inputs.push_back(read_tensor(bytes_of(field)));
    } else if (tag == kOutputs) {
      check_count(request.outputs.size(), kMostTensors, "outputs");
      request.outputs.push_back(read_wanted(bytes_of(field)));
    } else if (tag == kRawInputs) {
      check_count(raw.size(), kMostTensors, "raw_input_contents");
      raw.push_back(bytes_of(field));
    }
  });
  if (!raw.empty() && raw.size() != request.inputs.size()) {
    refuse(Status::Invalid, "the request has {} inputs and {} raw_input_contents", request.inputs.size(), raw.size());
  }
  for (size_t i = 0; i < raw.size(); ++i) {
    WireTensor& input = request.inputs[i];
    if (input.data.owner) refuse(Status::Invalid, "input {} has both contents and raw contents", quote(input.name));
    input.data = {raw[i], message.owner};
  }
  std::ranges::for_each(request.inputs, settle);
  return request;
}

void encode_protobuf_response(const InferResponse& response, Pieces& message) {
  {
    protozero::pbf_writer writer(message.tail());
    writer.add_string(kModelName, response.model);
    writer.add_string(kModelVersion, response.version);
    writer.add_string(kId, response.id);
    for (const WireTensor& output : response.outputs) {
      protozero::pbf_writer tensor(writer, kResults);
      tensor.add_string(kTensorName, output.name);
      tensor.add_string(kDatatype, std::string(datatype_of(output.dtype)->name));
      tensor.add_packed_int64(kShape, output.shape.begin(), output.shape.end());
    }
  }
  for (const WireTensor& output : response.outputs) {
    protozero::add_varint_to_buffer(&message.tail(), protozero::tag_and_type(kRawResults, WireType::length_delimited));
    protozero::add_varint_to_buffer(&message.tail(), output.data.view.size());
    message.add(output.data);
  }
}

}  // namespace lw::server
