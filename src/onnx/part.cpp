#include "onnx/part.h"

#include <algorithm>

#include "onnx/part_lowerer.h"
#include "onnx/read/decode.h"

namespace lw::onnx {
namespace {

// The outputs of a loop's body end with those that are stacked. It has an input for each of the others.
bool stacks_foreign_values(const Node& node) {
  const Attribute* body = node.attribute("body");
  if (body == nullptr || body->graphs.empty()) return false;
  const Graph& graph = body->graphs.front();
  const Attribute* scanned = node.attribute("num_scan_inputs");
  const int64_t not_carried = scanned == nullptr || scanned->ints.empty() ? 1 : scanned->ints[0];
  for (size_t i = graph.inputs.size() - not_carried; i < graph.outputs.size(); ++i) {
    const std::optional<TensorInfo> declared = declared_type(graph, graph.outputs[i]);
    if (declared && !is_plain(declared->dtype)) return true;
  }
  return false;
}

class Surveyor final : public PartLowerer {
 public:
  Surveyor(const Model& model, const Block& block, const NodeSet& pending, const Frontier& frontier,
           const Sample* sample, bool may_tie)
      : PartLowerer(model, block, pending, frontier, sample,
                    {.finds_ties = may_tie, .stops_after_fixed_sizes = pending.size() >= kLeastNodesOfALargeGraph}),
        block_(block),
        at_hand_(frontier.names.begin(), frontier.names.end()) {}

  Survey run(const NodeSet& pending) && {
    for (const size_t node : pending) visit(node);
    const NodeSet lowered = block_.with_constants(survey_.lowered, pending);
    for (const size_t node : lowered) {
      for (const std::string_view name : block_.reads(node)) {
        const std::optional<ir::Value> value = find(name).value;
        if (const auto* weight = value ? builder()[*value].as<ir::Constant>() : nullptr)
          survey_.weight_bytes += weight->tensor.bytes();
      }
    }
    survey_.fault = fault();
    survey_.guards = specialiser().guards();
    for (size_t i = 0; i < block_.outputs().size(); ++i) {
      if (std::optional<ValueType> type = type_of(block_.outputs()[i])) survey_.output_types[i] = *std::move(type);
    }
    if (lowered.size() == pending.size()) {
      Names results = block_.free_names({}, block_.outputs());
      std::erase_if(results, [&](std::string_view name) { return at_hand_.contains(name); });
      survey_.rest = std::move(*this).finish(results, true);
    }
    return std::move(survey_);
  }

  std::optional<std::string> refusal_of_last(const NodeSet& nodes) && {
    for (const size_t node : nodes) {
      survey_ = {};
      visit(node);
    }
    if (survey_.refusals.is_empty()) return std::nullopt;
    return join(survey_.refusals.lines(), "; ");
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
      if (is_at_hand) at_hand_.insert(source.outputs.begin(), source.outputs.end());
      return;
    }
    survey_.obstacles.add(refusals());
    if (outcome == Outcome::Waits) block_.add_missing_operators(source, survey_.obstacles);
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

  Part run(const NodeSet& nodes, const Names& results) && {
    for (const size_t node : nodes) ensure(lower(node) == Outcome::Lowered, "a node lowers as it did in the survey");
    return std::move(*this).finish(results, false);
  }
};

}  // namespace

Survey survey(const Model& model, const Block& block, const NodeSet& pending, Frontier frontier, const Sample* sample,
              bool may_tie) {
  constexpr size_t kMostTies = 64;
  may_tie = may_tie && pending.size() >= kLeastNodesOfALargeGraph;
  while (true) {
    try {
      Survey found =
          Surveyor(model, block, pending, frontier, sample, may_tie && frontier.ties.size() < kMostTies).run(pending);
      if (found.fault.empty() || frontier.ties.empty()) return found;
      // The sizes cannot be equal after all.
      frontier.ties.clear();
      may_tie = false;
    } catch (const NewTie& tie) {
      frontier.ties.push_back(tie.tie);
    }
  }
}

std::optional<std::string> refusal_of_last(const Model& model, const Block& block, const NodeSet& nodes,
                                           const Frontier& frontier) {
  return Surveyor(model, block, nodes, frontier, nullptr, false).refusal_of_last(nodes);
}

Part lower_part(const Model& model, const Block& block, const NodeSet& nodes, const Frontier& frontier,
                const Sample* sample, const Names& results) {
  return PartBuilder(model, block, nodes, frontier, sample, {}).run(nodes, results);
}

}  // namespace lw::onnx
