// Writes ONNX models in code:
//
//   ModelWriter writer;
//   const auto x = writer.input("x", DType::Float32, {"batch", 16});
//   const auto product = writer.node("MatMul", {x, writer.constant(random_floats({16, 4}, 1))});
//   writer.output("y", DType::Float32, writer.node("Softmax", {product}, {{"axis", -1}}));
//   const Model model = runtime.load(writer.bytes());
#pragma once

#include <laneway/laneway.hpp>
#include <string>
#include <variant>
#include <vector>

namespace laneway::test {

// A fixed size, or the name of a free one.
using Dim = std::variant<int64_t, std::string>;

struct Subgraph {
  std::string encoded;
};

struct Attribute {
  std::string name;
  std::variant<int64_t, float, std::string, std::vector<int64_t>, Tensor, Subgraph> value;
};

// Members that add a value to the graph give its name.
class ModelWriter {
 public:
  explicit ModelWriter(int opset = 17) : opset_(opset) {}

  std::string input(const std::string& name, DType dtype, const std::vector<Dim>& shape);
  std::string constant(const Tensor& value);

  // A constant list, as for axes and shapes.
  std::string ints(const std::vector<int64_t>& values);

  std::string node(const std::string& op, const std::vector<std::string>& inputs,
                   const std::vector<Attribute>& attributes = {});
  std::vector<std::string> node_with_outputs(size_t count, const std::string& op,
                                             const std::vector<std::string>& inputs,
                                             const std::vector<Attribute>& attributes = {});

  // Declares an output without a shape.
  void output(const std::string& name, DType dtype, const std::string& value);

  std::vector<std::byte> bytes() const;

  // As a body for another writer's node, whose names must differ from these.
  Subgraph as_subgraph() const;

 private:
  std::string fresh_name(const std::string& stem) { return stem + "_" + std::to_string(names_++); }
  void add_node(const std::string& op, const std::vector<std::string>& inputs, const std::vector<std::string>& outputs,
                const std::vector<Attribute>& attributes);

  int opset_;
  int names_ = 0;
  std::string graph_;  // the GraphProto so far, encoded
};

}  // namespace laneway::test
