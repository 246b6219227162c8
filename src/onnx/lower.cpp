#include "onnx/lower.h"

#include <algorithm>
#include <cctype>
#include <climits>

#include "onnx/lowerer.h"
#include "onnx/output_types.h"

namespace lw::onnx {
namespace {

// From the key of a free size to that of the one which it equals.
using Ties = std::unordered_map<std::string, std::string>;

// Lowering starts again with one more tie.
struct NewTie : std::exception {};

class WholeLowerer final : public Lowerer {
 public:
  WholeLowerer(const Model& model, Ties* ties) : Lowerer(model), ties_(ties) {}

  // Completes the outputs of `completed`, if there is one.
  ir::Graph run(Model* completed = nullptr) && {
    const Bindings outputs = lower_all();
    for (size_t i = 0; i < outputs.size(); ++i) add_output(model().signature.outputs[i], outputs[i]);
    if (const std::vector<std::string> lines = refusals().lines(); !lines.empty())
      fail(ErrorKind::Unsupported, "{} does not run as one graph:\n  {}", model().name, join(lines, "\n  "));
    if (const std::string fault = take_first_fault(); !fault.empty())
      fail(ErrorKind::InvalidModel, "{}: {}", model().name, fault);
    if (completed != nullptr) complete_outputs(outputs, *completed);
    return std::move(builder()).finish(outputs_);
  }

  void infer(Model& completed) && { complete_outputs(lower_all(), completed); }

 private:
  void complete_outputs(const Bindings& outputs, Model& completed) {
    // A tied size may be either of two.
    if (ties_ != nullptr && !ties_->empty()) names_.clear();
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].value) continue;
      std::vector<Dim> shape;
      for (const ir::Expr& size : builder().shape(*outputs[i].value)) {
        const ir::Atom* symbol = size.as_atom();
        const bool is_input_size = symbol != nullptr && symbol->kind == ir::AtomKind::Size;
        shape.push_back(size.constant() ? Dim{size.constant_term()} : Dim{is_input_size ? symbol->id : INT_MAX, true});
      }
      if (const std::optional<Count>& count = outputs[i].count) shape.at(count->axis) = {INT_MAX, true};
      complete_output(completed, i, {builder().dtype(*outputs[i].value), shape}, names_);
    }
  }

  Bindings lower_all() {
    Scope scope{.opsets = &model().document->opsets};
    for (const TensorInfo& input : model().signature.inputs) scope.names[input.name] = bind_input(input);
    return lower_graph(model().document->graph, scope);
  }

  Bindings apply(const Node& /*node*/, const Inputs& inputs, const Attempt& attempt) override {
    Bindings results = attempt(inputs);
    if (ties_ == nullptr || results.empty() || !results[0].value) return results;
    for (const ir::Expr& size : builder().shape(*results[0].value)) {
      const ir::Atom* both = size.as_atom();
      if (both == nullptr || both->kind != ir::AtomKind::Broadcast) continue;
      const ir::Atom* first = both->args[0].as_atom();
      const ir::Atom* second = both->args[1].as_atom();
      if (first == nullptr || second == nullptr || !first->is_leaf() || !second->is_leaf()) continue;
      (*ties_)[keys_[std::max(first->id, second->id)]] = keys_[std::min(first->id, second->id)];
      throw NewTie();
    }
    return results;
  }

  ir::Expr size_of_axis(const TensorInfo& input, size_t axis) {
    const std::string& name = input.dim_names[axis];
    const bool is_named = names_one_size(name, input);
    std::string key = is_named ? name : text("{} of {}", axis, input.name);
    while (ties_ != nullptr && ties_->contains(key)) key = ties_->at(key);
    if (!sizes_.contains(key)) {
      sizes_[key] = builder().add_size(is_named ? printable(name) : text("{}.shape[{}]", printable(input.name), axis));
      keys_.push_back(key);
      names_.push_back(is_named ? name : "");
    }
    return sizes_[key];
  }

  Binding bind_input(const TensorInfo& input) {
    if (!is_plain(input.dtype)) {
      refusals().add(text("input {} is {}, which only ONNX Runtime has", quote(input.name), format_type(input)));
      return {};
    }
    if (!input.has_shape) {
      refusals().add(text("input {} declares no rank", quote(input.name)));
      return {};
    }
    if (const std::string refusal = refuse_rank(input.name, input.shape.size()); !refusal.empty()) return {{}, refusal};
    ir::Dims shape = ir::to_dims(input.shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (input.shape[axis] < 0) shape[axis] = size_of_axis(input, axis);
    }
    builder().set_origin(text("input {}", quote(input.name)));
    return {builder().input(input.dtype, shape)};
  }

  void add_output(const TensorInfo& output, const Binding& binding) {
    if (!binding.refusal.empty()) refusals().add(binding.refusal);
    if (binding.is_left_out) add_fault(text("output {} is left out by the function that gives it", quote(output.name)));
    if (!binding.value) return;
    if (output.dtype == DType::Optional) return refusals().add(text("output {} is optional", quote(output.name)));
    if (const DType dtype = builder().dtype(*binding.value); dtype != output.dtype) {
      add_fault(text("output {} is declared {}, but is {}", quote(output.name), name_of(output.dtype), name_of(dtype)));
    }
    outputs_.push_back(*binding.value);
  }

  Ties* ties_;
  std::unordered_map<std::string, ir::Expr> sizes_;  // by key
  std::vector<std::string> keys_;                    // by the size's id
  std::vector<std::string> names_;                   // likewise; empty where the file gives none
  std::vector<ir::Value> outputs_;
};

}  // namespace

bool names_one_size(const std::string& name, const TensorInfo& input) {
  const bool is_word = !name.empty() && (std::isalpha(static_cast<unsigned char>(name[0])) != 0 || name[0] == '_');
  return is_word && name != "None" && std::count(input.dim_names.begin(), input.dim_names.end(), name) == 1;
}

ir::Graph lower(const Model& model) { return WholeLowerer(model, nullptr).run(); }

void infer_outputs(Model& model) {
  try {
    WholeLowerer(model, nullptr).infer(model);
  } catch (const Error& error) {
    // Loading reports it, unless ONNX Runtime runs the model.
    if (error.kind() == ErrorKind::OutOfMemory) throw;
  }
}

TiedGraph lower_tied(const Model& model) {
  constexpr size_t kLeastNodes = 64;  // a smaller model gains little
  constexpr size_t kMostTies = 64;
  Ties ties;
  Model completed = model;
  while (model.document->graph.nodes.size() >= kLeastNodes && ties.size() < kMostTies) {
    try {
      return {WholeLowerer(model, &ties).run(&completed), !ties.empty(), completed.signature};
    } catch (const NewTie&) {  // NOLINT(bugprone-empty-catch): it is in `ties`
    } catch (const Error& error) {
      if (ties.empty() || error.kind() != ErrorKind::InvalidModel) throw;
      break;  // the sizes cannot be equal after all
    }
  }
  return {WholeLowerer(model, nullptr).run(&completed), false, completed.signature};
}

}  // namespace lw::onnx
