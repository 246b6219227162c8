#include "onnx/lower.h"

#include <algorithm>
#include <cctype>

#include "onnx/lowerer.h"

namespace lw::onnx {
namespace {

// From the key of a free size to that of the one which it equals.
using Ties = std::unordered_map<std::string, std::string>;

// Lowering starts again with one more tie.
struct NewTie : std::exception {};

class WholeLowerer final : public Lowerer {
 public:
  WholeLowerer(const Model& model, Ties* ties) : Lowerer(model), ties_(ties) {}

  ir::Graph run() && {
    Scope scope{.opsets = &model().document->opsets};
    for (const TensorInfo& input : model().signature.inputs) scope.names[input.name] = bind_input(input);
    const Bindings outputs = lower_graph(model().document->graph, scope);
    for (size_t i = 0; i < outputs.size(); ++i) add_output(model().signature.outputs[i], outputs[i]);
    if (const std::vector<std::string> lines = refusals().lines(); !lines.empty())
      fail(ErrorKind::Unsupported, "{} does not run as one graph:\n  {}", model().name, join(lines, "\n  "));
    if (!first_fault().empty()) fail(ErrorKind::InvalidModel, "{}: {}", model().name, first_fault());
    return std::move(builder()).finish(outputs_);
  }

 private:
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
  std::vector<ir::Value> outputs_;
};

}  // namespace

bool names_one_size(const std::string& name, const TensorInfo& input) {
  const bool is_word = !name.empty() && (std::isalpha(static_cast<unsigned char>(name[0])) != 0 || name[0] == '_');
  return is_word && name != "None" && std::count(input.dim_names.begin(), input.dim_names.end(), name) == 1;
}

ir::Graph lower(const Model& model) { return WholeLowerer(model, nullptr).run(); }

TiedGraph lower_tied(const Model& model) {
  constexpr size_t kLeastNodes = 64;  // a smaller model gains little
  constexpr size_t kMostTies = 64;
  Ties ties;
  while (model.document->graph.nodes.size() >= kLeastNodes && ties.size() < kMostTies) {
    try {
      return {WholeLowerer(model, &ties).run(), !ties.empty()};
    } catch (const NewTie&) {  // NOLINT(bugprone-empty-catch): it is in `ties`
    } catch (const Error& error) {
      if (ties.empty() || error.kind() != ErrorKind::InvalidModel) throw;
      break;  // the sizes cannot be equal after all
    }
  }
  return {lower(model)};
}

}  // namespace lw::onnx
