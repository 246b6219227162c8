#include "support/model_writer.h"

#include <protozero/pbf_writer.hpp>

#include "support/tensors.h"

// The numbers are those of the fields in onnx.proto.
namespace laneway::test {
namespace {

using protozero::pbf_writer;

std::string encode_tensor(const std::string& name, const Tensor& tensor) {
  std::string encoded;
  pbf_writer message(encoded);
  for (const int64_t size : tensor.shape()) message.add_int64(1, size);
  message.add_int32(2, static_cast<int32_t>(tensor.dtype()));
  message.add_string(8, name);
  message.add_bytes(9, static_cast<const char*>(tensor.data()), tensor.bytes());
  return encoded;
}

std::string encode_shape(const std::vector<Dim>& shape) {
  std::string encoded;
  pbf_writer message(encoded);
  for (const Dim& dim : shape) {
    pbf_writer dimension(message, 1);
    if (const auto* size = std::get_if<int64_t>(&dim)) {
      dimension.add_int64(1, *size);
    } else {
      dimension.add_string(2, std::get<std::string>(dim));
    }
  }
  return encoded;
}

void write_value_info(pbf_writer info, const std::string& name, DType dtype, const std::vector<Dim>* shape) {
  info.add_string(1, name);
  pbf_writer type(info, 2);
  pbf_writer tensor_type(type, 1);
  tensor_type.add_int32(1, static_cast<int32_t>(dtype));
  if (shape != nullptr) tensor_type.add_message(2, encode_shape(*shape));
}

void write_attribute(pbf_writer message, const Attribute& attribute) {
  constexpr protozero::pbf_tag_type kKind = 20;
  message.add_string(1, attribute.name);
  if (const auto* real = std::get_if<float>(&attribute.value)) {
    message.add_float(2, *real);
    message.add_enum(kKind, 1);
  } else if (const auto* integer = std::get_if<int64_t>(&attribute.value)) {
    message.add_int64(3, *integer);
    message.add_enum(kKind, 2);
  } else if (const auto* string = std::get_if<std::string>(&attribute.value)) {
    message.add_string(4, *string);
    message.add_enum(kKind, 3);
  } else if (const auto* tensor = std::get_if<Tensor>(&attribute.value)) {
    message.add_message(5, encode_tensor("", *tensor));
    message.add_enum(kKind, 4);
  } else if (const auto* graph = std::get_if<Subgraph>(&attribute.value)) {
    message.add_message(6, graph->encoded);
    message.add_enum(kKind, 5);
  } else {
    for (const int64_t item : std::get<std::vector<int64_t>>(attribute.value)) message.add_int64(8, item);
    message.add_enum(kKind, 7);
  }
}

}  // namespace

std::string ModelWriter::input(const std::string& name, DType dtype, const std::vector<Dim>& shape) {
  pbf_writer graph(graph_);
  write_value_info({graph, 11}, name, dtype, &shape);
  return name;
}

std::string ModelWriter::constant(const Tensor& value) {
  std::string name = fresh_name("constant");
  pbf_writer(graph_).add_message(5, encode_tensor(name, value));
  return name;
}

std::string ModelWriter::ints(const std::vector<int64_t>& values) {
  return constant(tensor_of({static_cast<int64_t>(values.size())}, values));
}

std::string ModelWriter::node(const std::string& op, const std::vector<std::string>& inputs,
                              const std::vector<Attribute>& attributes) {
  return node_with_outputs(1, op, inputs, attributes).front();
}

std::vector<std::string> ModelWriter::node_with_outputs(size_t count, const std::string& op,
                                                        const std::vector<std::string>& inputs,
                                                        const std::vector<Attribute>& attributes) {
  std::vector<std::string> outputs(count);
  for (std::string& name : outputs) name = fresh_name(op);
  add_node(op, inputs, outputs, attributes);
  return outputs;
}

void ModelWriter::output(const std::string& name, DType dtype, const std::string& value) {
  add_node("Identity", {value}, {name}, {});
  pbf_writer graph(graph_);
  write_value_info({graph, 12}, name, dtype, nullptr);
}

void ModelWriter::add_node(const std::string& op, const std::vector<std::string>& inputs,
                           const std::vector<std::string>& outputs, const std::vector<Attribute>& attributes) {
  pbf_writer graph(graph_);
  pbf_writer node(graph, 1);
  for (const std::string& name : inputs) node.add_string(1, name);
  for (const std::string& name : outputs) node.add_string(2, name);
  node.add_string(3, outputs.front());
  node.add_string(4, op);
  for (const Attribute& attribute : attributes) write_attribute({node, 5}, attribute);
}

Subgraph ModelWriter::as_subgraph() const {
  std::string graph = graph_;
  pbf_writer(graph).add_string(2, "test");
  return {graph};
}

std::vector<std::byte> ModelWriter::bytes() const {
  std::string encoded;
  pbf_writer model(encoded);
  model.add_int64(1, 8);
  model.add_message(7, as_subgraph().encoded);
  pbf_writer(model, 8).add_int64(2, opset_);
  const auto view = std::as_bytes(std::span(encoded));
  return {view.begin(), view.end()};
}

}  // namespace laneway::test
