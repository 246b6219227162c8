// Writes each formula in terms of its token's position, past + index. If neither the index nor the count of new tokens
// is then left in it, the token gets the same result in whatever run it comes.
#include <algorithm>

#include "ir/body_builder.h"
#include "passes/paging.h"
#include "passes/score_mask.h"

namespace lw::passes {
namespace {

using ir::Dims;
using ir::Expr;
using ir::Node;
using ir::Op;
using ir::Value;

class CausalityProver {
 public:
  CausalityProver(const ir::Graph& graph, Expr past, Expr tokens)
      : graph_(graph), past_(std::move(past)), tokens_(std::move(tokens)) {
    for (const Node& node : graph.nodes) kinds_.push_back(classify(node));
  }

  // Each tensor that is cut or joined has its tokens one after another.
  bool holds() const {
    const auto is_in_sequence = [&](Value value) {
      const std::optional<int> axis = kinds_[value].axis;
      return axis && product(std::span(graph_[value].shape).first(*axis)) == 1;
    };
    const auto can_be_cut = [&](Value input) {
      return !mentions(graph_[input].shape, tokens_) || is_in_sequence(input);
    };
    const auto can_be_joined = [&](Value output) { return kinds_[output].is_shared || is_in_sequence(output); };
    return std::ranges::all_of(graph_.inputs, can_be_cut) && std::ranges::all_of(graph_.outputs, can_be_joined);
  }

 private:
  // One that is neither may still be a map whose elements prove to be right where they are read.
  struct Kind {
    bool is_shared = false;   // it is the same in every run
    std::optional<int> axis;  // each entry along it is right for its token
  };

  bool depends_on_run(std::span<const Expr> dims) const { return mentions(dims, past_) || mentions(dims, tokens_); }

  std::optional<int> token_axis(const Dims& shape) const {
    const auto axis = static_cast<int>(std::ranges::find(shape, tokens_) - shape.begin());
    return axis < std::ssize(shape) && !depends_on_run(ir::with(shape, axis, 1)) ? std::optional(axis) : std::nullopt;
  }

  Kind classify(const Node& node) {
    const std::optional<int> axis = token_axis(node.shape);
    if (!axis && depends_on_run(node.shape)) return {};
    const bool is_right = is_right_for_tokens(node, axis);
    return {is_right && !axis, is_right ? axis : std::nullopt};
  }

  bool is_right_for_tokens(const Node& node, std::optional<int> axis) {
    const auto is_shared = [&](Value operand) { return kinds_[operand].is_shared; };
    if (const auto* map = node.as<ir::Map>()) return is_right(map->body, node.operands, node.shape, axis);
    if (node.as<ir::Attention>() != nullptr) return attends_causally(node, axis);
    if (!axis || node.as<ir::Input>() != nullptr) return std::ranges::all_of(node.operands, is_shared);
    const auto has_tokens_on = [&](size_t operand, int its_axis) {
      return kinds_[node.operands[operand]].axis == its_axis;
    };
    if (node.as<ir::MatMul>() != nullptr) {
      if (*axis < 2) return has_tokens_on(0, *axis) && has_tokens_on(1, *axis);
      return has_tokens_on(*axis - 2, 2) && is_shared(node.operands[3 - *axis]);
    }
    if (const auto* scan = node.as<ir::Scan>()) return scan->axis != *axis && has_tokens_on(0, *axis);
    if (node.as<ir::Reduce>() != nullptr) return has_tokens_on(0, *axis);
    return node.as<ir::Sort>() != nullptr && *axis == 0 && has_tokens_on(0, 0);
  }

  bool attends_causally(const Node& node, std::optional<int> axis) {
    const ir::Attention& attention = *node.as<ir::Attention>();
    const Kind& queries = kinds_[node.operands[0]];
    if ((axis ? axis != kQueryAxis || queries.axis != axis : !queries.is_shared) ||
        !is_right(attention.score, std::span(node.operands).subspan(3), score_shape(graph_, node), axis)) {
      return false;
    }
    const Expr earlier = attention.past ? attention.past->tokens : 0;
    const Kind& keys = kinds_[node.operands[1]];
    const Kind& values = kinds_[node.operands[2]];
    if (keys.is_shared && values.is_shared) return !mentions(earlier, past_);
    const auto mask = std::ranges::find(attention.score.instructions, Op::Unmasked, &ir::Instruction::op);
    return axis && keys.axis == kQueryAxis && values.axis == kQueryAxis && earlier == past_ &&
           mask != attention.score.instructions.end() && provably_non_negative(past_ - mask->index[1]);
  }

  bool is_right(const ir::Body& body, std::span<const Value> operands, const Dims& shape, std::optional<int> axis) {
    constexpr int kMostMaps = 100;
    fuel_ = kMostMaps;
    const Dims index = ir::loop_index(shape);
    ir::BodyBuilder builder;
    std::vector<Value> read;
    const ir::Body whole = builder.finish(compose(builder, body, operands, index, {}), read);
    const auto is_fixed = [&](const Expr& e) { return is_same_in_any_run(e, axis); };
    return std::ranges::all_of(whole.instructions, [&](const ir::Instruction& in) {
      if (in.op == Op::Unmasked) return true;
      if (in.op != Op::Load || kinds_[read[in.target]].is_shared) return std::ranges::all_of(in.index, is_fixed);
      const std::optional<int> its_axis = kinds_[read[in.target]].axis;
      return axis && its_axis && in.index[*its_axis] == index[*axis] &&
             std::ranges::all_of(ir::with(in.index, *its_axis, 0), is_fixed);
    });
  }

  // A run has at least one token. What the extents say of the indices no longer holds once sizes are replaced.
  bool is_same_in_any_run(const Expr& e, std::optional<int> axis) const {
    const auto unbounded = [](int id) { return Expr::variable(id, ir::kLargestCount); };
    const Expr of_tokens = substitute(e, [&](const ir::Atom& atom) {
      if (atom.kind == ir::AtomKind::Variable) return unbounded(atom.id);
      if (atom.kind == ir::AtomKind::Data) return Expr::data(atom.id, ir::kLargestCount);
      return Expr::size(atom.id) + (Expr::size(atom.id) == tokens_ ? 1 : 0);
    });
    if (!axis || past_ == 0) return !depends_on_run({&of_tokens, 1});
    const Expr by_position = substitute(of_tokens, [&](const ir::Atom& atom) {
      return same_atom(atom, *past_.as_atom()) ? std::optional(past_ - unbounded(*axis)) : std::nullopt;
    });
    return !by_position.uses_variable(*axis) && !mentions(by_position, tokens_);
  }

  // NOLINTNEXTLINE(misc-no-recursion)
  ir::Scalar compose(ir::BodyBuilder& builder, const ir::Body& body, std::span<const Value> operands, const Dims& index,
                     std::optional<ir::Scalar> mask) {
    const auto load = [&](int operand, const Dims& at, std::optional<ir::Scalar> where) {  // NOLINT(misc-no-recursion)
      const Value value = operands[operand];
      const auto* map = graph_[value].as<ir::Map>();
      if (map == nullptr || kinds_[value].is_shared || kinds_[value].axis || --fuel_ < 0)
        return builder.load_operand(value, graph_[value].dtype, at, where);
      return compose(builder, map->body, graph_[value].operands, at, where);
    };
    return builder.inline_body(body, index, load, mask);
  }

  const ir::Graph& graph_;
  const Expr past_;
  const Expr tokens_;
  std::vector<Kind> kinds_;
  int fuel_ = 0;
};

}  // namespace

bool is_causal(const ir::Graph& graph, const Expr& past, const Expr& tokens) {
  return CausalityProver(graph, past, tokens).holds();
}

}  // namespace lw::passes
