#include "server/protocol/protobuf.h"

#include <algorithm>
#include <array>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <utility>

#include "server/protocol/parameters.h"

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
enum ParameterField : uint8_t { kBoolParameter = 1, kInt64Parameter, kStringParameter, kUint64Parameter = 5 };
enum StreamField : uint8_t { kErrorMessage = 1, kResponse };
enum RegionField : uint8_t { kRegionName = 1, kRegionKey, kOffsetOrGpu, kRegionBytes };
enum RepositoryField : uint8_t { kRepositoryModel = 2, kOnlyReady = 2, kRepositoryParameters };

constexpr std::string_view kServicePath = "/inference.GRPCInferenceService/";
constexpr std::array<std::pair<std::string_view, Verb>, 18> kMethods{{
    {"ModelStreamInfer", Verb::InferStream},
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
    {"SystemSharedMemoryStatus", Verb::RegionStatus},
    {"SystemSharedMemoryRegister", Verb::RegisterRegion},
    {"SystemSharedMemoryUnregister", Verb::UnregisterRegion},
    {"CudaSharedMemoryStatus", Verb::RegionStatus},
    {"CudaSharedMemoryRegister", Verb::RegisterRegion},
    {"CudaSharedMemoryUnregister", Verb::UnregisterRegion},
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
  std::optional<std::string_view> string;
  std::optional<bool> boolean;
  std::optional<uint64_t> count;

  template <typename T>
  T expect(const std::optional<T>& value, const char* expected) const {
    if (!value) refuse(Status::Invalid, "expected {} for {}", expected, quote(name));
    return *value;
  }

  bool is_text() const { return string.has_value(); }
  std::string_view text() const { return expect(string, "a string"); }
  bool flag() const { return expect(boolean, "true or false"); }
  uint64_t number(const char* expected) const { return expect(count, expected); }
};

Parameter read_parameter(Reader& entry) {
  Parameter parameter;
  std::string_view value;
  for_each_field(bytes_of(entry), [&](uint32_t tag, Reader& field) {
    if (tag == kKey) parameter.name = bytes_of(field);
    if (tag == kValue) value = bytes_of(field);
  });
  for_each_field(value, [&](uint32_t tag, Reader& field) {
    if (tag == kBoolParameter) parameter.boolean = as(field, WireType::varint).get_uint64() != 0;
    if (tag == kStringParameter) parameter.string = bytes_of(field);
    if (tag != kInt64Parameter && tag != kUint64Parameter) return;
    const uint64_t number = as(field, WireType::varint).get_uint64();
    if (tag == kUint64Parameter || number <= INT64_MAX) parameter.count = number;
  });
  return parameter;
}

template <typename Write>
void write_parameter(protozero::pbf_writer& message, uint32_t field, const char* name, const Write& write) {
  protozero::pbf_writer entry(message, field);
  entry.add_string(kKey, name);
  protozero::pbf_writer value(entry, kValue);
  write(value);
}

void write_span(protozero::pbf_writer& tensor, const SharedSpan& span) {
  if (!span.region) return;
  write_parameter(tensor, kTensorParameters, "shared_memory_region",
                  [&](auto& value) { value.add_string(kStringParameter, *span.region); });
  write_parameter(tensor, kTensorParameters, "shared_memory_offset",
                  [&](auto& value) { value.add_uint64(kInt64Parameter, span.offset); });
  write_parameter(tensor, kTensorParameters, "shared_memory_byte_size",
                  [&](auto& value) { value.add_uint64(kInt64Parameter, span.bytes.value_or(0)); });
}

void add_field_head(Pieces& message, uint32_t field, size_t bytes) {
  protozero::add_varint_to_buffer(&message.tail(), protozero::tag_and_type(field, WireType::length_delimited));
  protozero::add_varint_to_buffer(&message.tail(), bytes);
}

void read_region_field(uint32_t tag, Reader& field, RegionFacts& region) {
  if (tag == kRegionName) region.name = bytes_of(field);
  if (tag == kRegionKey) region.key = bytes_of(field);
  if (tag == kOffsetOrGpu) (region.is_cuda ? region.gpu : region.offset) = as(field, WireType::varint).get_uint64();
  if (tag == kRegionBytes) region.bytes = as(field, WireType::varint).get_uint64();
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
    if (tag == kTensorParameters) read_span_parameter(read_parameter(field), input.shared);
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
    if (tag == kWantedParameters) read_output_parameter(read_parameter(field), output);
  });
  return output;
}

}  // namespace

std::optional<Call> call_of_method(std::string_view method) {
  if (!method.starts_with(kServicePath)) return std::nullopt;
  for (const auto& [name, verb] : kMethods) {
    if (name == method.substr(kServicePath.size()))
      return Call{.verb = verb, .region = {.is_cuda = name.starts_with("Cuda")}};
  }
  return std::nullopt;
}

void decode_protobuf_arguments(std::string_view message, Call& call) {
  const Verb verb = call.verb;
  for_each_field(message, [&](uint32_t tag, Reader& field) {
    if (verb == Verb::Index) {
      if (tag == kOnlyReady) call.only_ready = as(field, WireType::varint).get_uint64() != 0;
    } else if (verb == Verb::Load || verb == Verb::Unload) {
      if (tag == kRepositoryModel) call.model = bytes_of(field);
      if (tag == kRepositoryParameters && verb == Verb::Load) refuse_load_parameter(read_parameter(field).name);
    } else if (is_about_regions(verb)) {
      read_region_field(tag, field, call.region);
    } else if (tag == kModelName || tag == kModelVersion) {
      (tag == kModelName ? call.model : call.version) = bytes_of(field);
    }
  });
}

std::string_view decode_protobuf_id(std::string_view message) {
  std::string_view id;
  for_each_field(message, [&](uint32_t tag, Reader& field) {
    if (tag == kId) id = bytes_of(field);
  });
  return id;
}

InferRequest decode_protobuf_request(const Bytes& message) {
  InferRequest request{.wants_binary = true};
  std::vector<std::string_view> raw;
  for_each_field(message.view, [&](uint32_t tag, Reader& field) {
    if (tag == kId) {
      request.id = bytes_of(field);
    } else if (tag == kParameters) {
      read_request_parameter(read_parameter(field), request);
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
  std::vector<WireTensor*> sent;
  for (WireTensor& input : request.inputs) {
    if (!input.shared.is_given(input.name)) {
      sent.push_back(&input);
    } else if (input.data.owner) {
      refuse(Status::Invalid, "input {} has both data and shared memory", quote(input.name));
    }
  }
  if (!raw.empty() && raw.size() != sent.size()) {
    refuse(Status::Invalid, "the request has {} inputs and {} raw_input_contents", sent.size(), raw.size());
  }
  for (size_t i = 0; i < raw.size(); ++i) {
    if (sent[i]->data.owner)
      refuse(Status::Invalid, "input {} has both contents and raw contents", quote(sent[i]->name));
    sent[i]->data = {raw[i], message.owner};
  }
  for (WireTensor* input : sent) settle(*input);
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
      write_span(tensor, output.shared);
    }
  }
  for (const WireTensor& output : response.outputs) {
    add_field_head(message, kRawResults, output.data.view.size());
    message.add(output.data);
  }
}

Pieces encode_stream_response(const InferResponse& response, std::string_view error) {
  Pieces inner;
  {
    protozero::pbf_writer writer(inner.tail());
    write_parameter(writer, kParameters, "triton_final_response",
                    [](auto& value) { value.add_bool(kBoolParameter, true); });
  }
  encode_protobuf_response(response, inner);
  Pieces message;
  if (!error.empty()) protozero::pbf_writer(message.tail()).add_string(kErrorMessage, error.data(), error.size());
  add_field_head(message, kResponse, inner.size());
  for (const Bytes& piece : std::move(inner).finish()) message.add(piece);
  return message;
}

}  // namespace lw::server
