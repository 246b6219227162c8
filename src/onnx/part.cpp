#include "onnx/part.h"

#include <algorithm>

#include "onnx/part_lowerer.h"
#include "onnx/read/decode.h"

namespace lw::onnx {
namespace {

constexpr int64_t kMostKnownElements = 128;

// The outputs of a loop's body end with those that are stacked. It has an input for each of the others.
bool stacks_foreign_values(const Node& node) {
  const auto body = std::ranges::find(node.attributes, "body", &Attribute::name);
  if (body == node.attributes.end() || body->graphs.empty()) return false;
  const Graph& graph = body->graphs.front();
  const auto scanned = std::ranges::find(node.attributes, "num_scan_inputs", &Attribute::name);
  const int64_t not_carried = scanned == node.attributes.end() || scanned->ints.empty() ? 1 : scanned->ints[0];
  for (size_t i = graph.inputs.size() - not_carried; i < graph.outputs.size(); ++i) {
    const std::optional<TensorInfo> declared = declared_type(graph, graph.outputs[i]);
    if (declared && !is_plain(declared->dtype)) return true;
  }
  return false;
}

class Surveyor final : public PartLowerer {
 public:
  Surveyor(const Model& model, const Block& block, const NodeSet& pending, const Frontier& frontier,
           const Sample* sample)
      : PartLowerer(model, block, pending, frontier, sample),
        block_(block),
        at_hand_(frontier.names.begin(), frontier.names.end()) {}

  Survey run(const NodeSet& pending) && {
    for (const size_t node : pending) visit(node);
    for (const size_t node : block_.with_constants(survey_.lowered, pending)) {
      for (const std::string_view name : block_.reads(node)) {
        const std::optional<ir::Value> value = find(name).value;
        if (const auto* weight = value ? builder()[*value].as<ir::Constant>() : nullptr)
          survey_.weight_bytes += weight->tensor.bytes();
      }
    }
    survey_.fault = fault();
    survey_.symbols = std::move(part().symbols);
    survey_.guards = std::move(specialiser().guards());
    return std::move(survey_);
  }

 private:
  void visit(size_t node) {
    const Node& source = block_[node];
    const bool is_at_hand = std::ranges::all_of(block_.reads(node), [&](std::string_view name) {
      return at_hand_.contains(name) || block_.initializer(name) != nullptr;
    });
    const Outcome outcome = lower(node);
    if (outcome == Outcome::Lowered) {
      const auto is_counted = [&](std::string_view name) { return find(name).count.has_value(); };
      if (!block_.is_constant(node) || std::ranges::any_of(source.outputs, is_counted))
        return survey_.lowered.push_back(node);
      return at_hand_.insert(source.outputs.begin(), source.outputs.end());
    }
    // At hand, a node can wait only for a rank.
    const bool wants_rank = outcome == Outcome::Waits && is_at_hand && !block_.lacks(source);
    survey_.wants_request = survey_.wants_request || outcome == Outcome::WantsRequest || wants_rank;

    bool is_refused = outcome == Outcome::Refused || (outcome == Outcome::Steered && is_at_hand);
    if (is_control(source) && is_refused) {
      refusals() = obstacles_to_driving(node);
      is_refused = !refusals().is_empty();
      if (!is_refused && is_at_hand) survey_.control_at_hand.push_back(node);
    }
    if (is_refused) {
      survey_.refusals.add(refusals());
    } else {
      block_.add_missing_operators(source, survey_.refusals);
    }
    if (!is_refused && !block_.lacks(source)) return;
    survey_.refused.push_back(node);
    if (is_at_hand) survey_.refused_at_hand.push_back(node);
  }

  // What keeps the host from running a control node.
  Refusals obstacles_to_driving(size_t node) const {
    constexpr int64_t kFirstScanWithoutBatch = 9;
    Refusals obstacles;
    const Opsets& opsets = model().document->opsets;
    if (is_standard(block_[node], "Scan") && opsets.contains("") && opsets.at("") < kFirstScanWithoutBatch)
      obstacles.add(block_[node], text("it is not supported before opset {}", kFirstScanWithoutBatch));
    for (const std::string_view name : block_.reads(node)) {
      if (const Binding input = find(name); !input.refusal.empty()) obstacles.add(block_[node], input.refusal);
    }
    if (stacks_foreign_values(block_[node]))
      obstacles.add(block_[node], "it stacks values of a type that only ONNX Runtime has");
    return obstacles;
  }

  const Block& block_;
  NameSet at_hand_;
  Survey survey_;
};

class PartBuilder final : public PartLowerer {
 public:
  using PartLowerer::PartLowerer;

  Part run(const NodeSet& nodes, const Frontier& frontier, const Names& results) && {
    for (const size_t node : nodes) ensure(lower(node) == Outcome::Lowered, "a node lowers as it did in the survey");
    for (size_t id = 0; id < part().symbols.size(); ++id)
      symbols_.emplace_back(ir::Expr::size(static_cast<int>(id)), part().symbols[id]);
    for (const ValueType& type : frontier.types) {
      for (const auto& dims : {type.shape, type.contents}) {
        for (const Dim& dim : dims.value_or(std::vector<Dim>())) {
          if (dim.is_symbol) next_symbol_ = std::max(next_symbol_, dim.number + 1);
        }
      }
    }
    for (const std::string_view name : results) part().results.push_back(add_result(name));
    part().guards = std::move(specialiser().guards());
    part().graph = std::move(builder()).finish(outputs_);
    return std::move(part());
  }

 private:
  Part::Result add_result(std::string_view name) {
    const Binding binding = find(name);
    if (!binding.value)
      fail(ErrorKind::InvalidModel, "{}: {} is left out by the function that gives it", model().name, quote(name));
    const DType dtype = builder().dtype(*binding.value);
    const ir::Dims shape = builder().shape(*binding.value);
    std::vector<Dim> dims = to_dims(shape);
    Part::Result result{{dtype}};
    const bool is_small =
        ir::product(shape).constant().value_or(INT64_MAX) <= kMostKnownElements && ir::constant_shape(shape);
    const bool may_be_sizes =
        is_small && !binding.count && (dtype == DType::Int64 || dtype == DType::Int32 || dtype == DType::Bool);
    if (const auto elements = may_be_sizes ? builder().known_integers(*binding.value) : std::nullopt) {
      result.elements = *elements;
      result.type.contents = to_dims(*elements);
    } else {
      result.port = add_output(name, *binding.value);
    }
    if (binding.count) {
      add_output(name, binding.count->count);
      result.counted_axis = binding.count->axis;
      dims.at(binding.count->axis) = {next_symbol_++, true};
    }
    result.type.shape = std::move(dims);
    return result;
  }

  size_t add_output(std::string_view name, ir::Value value) {
    outputs_.push_back(value);
    part().signature.outputs.push_back({std::string(name), builder().dtype(value)});
    return outputs_.size() - 1;
  }

  // Equal expressions get one symbol, so that the next part knows them to be equal.
  std::vector<Dim> to_dims(const ir::Dims& exprs) {
    std::vector<Dim> dims;
    for (const ir::Expr& expr : exprs) {
      if (expr.constant()) {
        dims.push_back({expr.constant_term()});
        continue;
      }
      auto found = std::ranges::find(symbols_, expr, &std::pair<ir::Expr, int64_t>::first);
      if (found == symbols_.end()) found = symbols_.insert(found, {expr, next_symbol_++});
      dims.push_back({found->second, true});
    }
    return dims;
  }

  std::vector<std::pair<ir::Expr, int64_t>> symbols_;
  int64_t next_symbol_ = 0;
  std::vector<ir::Value> outputs_;
};

}  // namespace

Survey survey(const Model& model, const Block& block, const NodeSet& pending, const Frontier& frontier,
              const Sample* sample) {
  return Surveyor(model, block, pending, frontier, sample).run(pending);
}

Part lower_part(const Model& model, const Block& block, const NodeSet& nodes, const Frontier& frontier,
                const Sample* sample, const Names& results) {
  return PartBuilder(model, block, nodes, frontier, sample).run(nodes, frontier, results);
}

}  // namespace lw::onnx
