// If, Loop and Scan, as stages.
#include <algorithm>

#include "model/onnx_compiler.h"
#include "onnx/read/decode.h"

namespace lw::model {
namespace {

class ControlCompiler {
 public:
  ControlCompiler(BlockCompiler& compiler, const onnx::Node& node, Stage& stage)
      : compiler_(compiler), node_(node), stage_(stage) {}

  If compile_if() {
    if (node_.inputs.empty() || node_.inputs[0].empty()) refuse("its condition is missing");
    read(node_.inputs[0]);
    return {{subgraph("then_branch", 0, node_.outputs.size()), subgraph("else_branch", 0, node_.outputs.size())}};
  }

  Loop compile_loop() {
    if (node_.inputs.size() < 2) refuse("it needs at least two inputs");
    Loop loop = with_states(2, node_.inputs.size() - 2, node_.outputs.size() + 1);
    for (size_t i = 0; i < 2; ++i) {
      const std::optional<TensorInfo> declared = onnx::declared_type(graph("body"), graph("body").inputs[i]);
      loop.counter_ranks[i] = declared ? declared->shape.size() : 0;
    }
    return loop;
  }

  Loop compile_scan() {
    const int64_t count = listed("num_scan_inputs", 0);
    if (count < 1 || count > std::ssize(node_.inputs)) refuse("num_scan_inputs does not fit its inputs");
    stage_.inputs.resize(2);
    Loop loop = with_states(0, node_.inputs.size() - count, node_.outputs.size());
    for (int64_t i = 0; i < count; ++i)
      loop.scanned.push_back({listed("scan_input_axes", i), listed("scan_input_directions", i) != 0});
    return loop;
  }

 private:
  [[noreturn]] void refuse(std::string_view reason) const {
    fail(ErrorKind::InvalidModel, "{}: {}", stage_.name, reason);
  }

  size_t read(std::string_view name) {
    stage_.inputs.push_back(compiler_.operand_of(name));
    return stage_.inputs.size() - 1;
  }

  // An entry of an attribute, or 0.
  int64_t listed(std::string_view name, size_t position) const {
    const onnx::Attribute* found = node_.attribute(name);
    return found != nullptr && position < found->ints.size() ? found->ints[position] : 0;
  }

  const onnx::Graph& graph(std::string_view name) const {
    const onnx::Attribute* found = node_.attribute(name);
    if (found == nullptr || found->graphs.empty()) refuse(text("the attribute {} is missing", quote(name)));
    return found->graphs.front();
  }

  Subgraph subgraph(std::string_view name, size_t inputs, size_t outputs) {
    const BlockCompiler& inner = compiler_.subgraph(graph(name), is_standard(node_, "If"));
    if (inner.block.own_inputs() != inputs || inner.block.outputs().size() != outputs)
      refuse(text("its subgraph must have {} inputs and {} outputs", inputs, outputs));
    Subgraph made{&inner.body()};
    for (const std::string_view captured : std::span(inner.block.inputs()).subspan(inputs))
      made.captures.push_back(read(captured));
    return made;
  }

  Loop with_states(size_t optional_inputs, size_t states, size_t body_outputs) {
    if (node_.outputs.size() < states) refuse(text("it needs at least {} outputs", states));
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      if (i >= optional_inputs && node_.inputs[i].empty()) refuse(text("input {} is missing", i));
      read(node_.inputs[i]);
    }
    Loop loop{subgraph("body", node_.inputs.size(), body_outputs), states};
    const onnx::Graph& body = graph("body");
    for (size_t i = 0, count = node_.outputs.size() - states; i < count; ++i) {
      loop.stacked.push_back({listed("scan_output_axes", i), listed("scan_output_directions", i) != 0,
                              onnx::declared_type(body, body.outputs[body_outputs - count + i])});
    }
    return loop;
  }

  BlockCompiler& compiler_;
  const onnx::Node& node_;
  Stage& stage_;
};

}  // namespace

void compile_control(BlockCompiler& compiler, const onnx::Node& node, Stage& stage) {
  stage.name = describe(node);
  ControlCompiler control(compiler, node, stage);
  if (is_standard(node, "If")) {
    stage.work = control.compile_if();
  } else {
    stage.work = is_standard(node, "Loop") ? control.compile_loop() : control.compile_scan();
  }
}

}  // namespace lw::model
