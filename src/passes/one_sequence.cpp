// Exporters guard against broadcasting and overlong slices with formulas such as min(length, 512). Without those, every
// axis that counts tokens has a plain formula of the length as its size.
#include <algorithm>

#include "ir/builder.h"
#include "passes/packing.h"
#include "passes/passes.h"

namespace lw::passes {
namespace {

using ir::Atom;
using ir::AtomKind;
using ir::Dims;
using ir::Expr;
using ir::Value;

// Short enough for any table of positions, but well above the least that the model takes: a model of sound needs
// thousands of samples for a few tokens.
int64_t usual_length(const ir::Graph& graph, const std::vector<int>& row_sizes) {
  constexpr int64_t kShort = 13;
  constexpr int64_t kFewestFrames = 3;
  constexpr int64_t kLongest = int64_t{1} << 20U;
  for (int64_t length = kShort; length < kLongest; length *= 4) {
    std::vector<int64_t> sizes(graph.size_names.size(), length / 4);
    for (const int id : row_sizes) sizes[id] = 1;
    const auto holds = [&](const ir::Requirement& requirement) { return evaluate(requirement.condition, sizes) != 0; };
    const auto leaves_some = [&](const ir::Node& node) {
      const auto is_enough = [&](const Expr& size) {
        return size.constant() || evaluate(size, sizes) >= kFewestFrames;
      };
      return node.as<ir::Conv>() == nullptr || (is_enough(node.shape[1]) && is_enough(node.shape[2]));
    };
    if (std::ranges::all_of(graph.requirements, holds) && std::ranges::all_of(graph.nodes, leaves_some)) return length;
  }
  return kShort;
}

class SequenceIsolator {
 public:
  SequenceIsolator(const ir::Graph& graph, const std::vector<int>& row_sizes)
      : graph_(graph), row_sizes_(row_sizes), usual_{usual_length(graph, row_sizes)}, length_(b_.add_size("length")) {
    for (int id = static_cast<int>(graph.size_names.size()) - 1; id >= 0; --id) {
      if (is_row_size(id)) continue;
      if (terms_.length == 0) terms_.length = Expr::size(id);
      guard(equal(Expr::size(id), terms_.length));
    }
    guard(less(0, terms_.length));
  }

  SequenceGraph run() && {
    for (const ir::IndexCheck& check : graph_.checks) {
      b_.add_check(ir::IndexCheck{check.origin, check.source, rewrite(check.extent), check.message});
    }
    for (const ir::Node& node : graph_.nodes) {
      b_.set_origin(node.origin);
      renamed_.push_back(copy(node));
    }
    std::vector<Value> outputs = graph_.outputs;
    for (Value& output : outputs) output = renamed_[output];
    return {tidied(std::move(b_).finish(std::move(outputs)), "one_sequence"), std::move(terms_)};
  }

 private:
  bool is_row_size(int id) const { return std::ranges::count(row_sizes_, id) > 0; }

  void guard(const Expr& condition) {
    if (condition != 1 && std::ranges::count(terms_.guards, condition) == 0) terms_.guards.push_back(condition);
  }

  Expr rewrite(const Expr& e) {
    Expr sum = e.constant_term();
    for (const ir::Term& term : e.terms()) {
      Expr value = term.coefficient;
      for (const ir::AtomPtr& atom : term.factors) value = value * rewrite(*atom);
      sum = sum + value;
    }
    return sum;
  }

  Dims rewrite(Dims dims) {
    for (Expr& e : dims) e = rewrite(e);
    return dims;
  }

  Expr rewrite(const Atom& atom) {
    const Dims args = rewrite(atom.args);
    switch (atom.kind) {
      case AtomKind::Size: return is_row_size(atom.id) ? 1 : length_;
      case AtomKind::Variable: return args[0] == 1 ? 0 : Expr::variable(atom.id, args[0]);
      case AtomKind::Data: return Expr::data(atom.id, args[0]);
      case AtomKind::FloorDiv: return floor_div(args[0], args[1]);
      case AtomKind::Min: return decided(min(args[0], args[1]), args);
      case AtomKind::Max: return decided(max(args[0], args[1]), args);
      case AtomKind::Broadcast: return decided(broadcast_size(args[0], args[1]), args);
      default: return decided(less_equal(0, args[0]), {0, 1});
    }
  }

  // As the padding before a stride does. A guard would then leave out lengths all over the range.
  bool alternates(const Expr& e, const Expr& branch) const {
    constexpr int64_t kLengthsTried = 32;
    const auto takes_it = [&](int64_t length) { return evaluate(e, {&length, 1}) == evaluate(branch, {&length, 1}); };
    int changes = 0;
    for (int64_t length = usual_[0]; length < usual_[0] + kLengthsTried; ++length)
      changes += takes_it(length) != takes_it(length + 1) ? 1 : 0;
    return changes > 1;
  }

  // The branch that `e` takes at a usual length.
  Expr decided(const Expr& e, const Dims& branches) {
    if (e.varies() || std::ranges::any_of(branches, &Expr::varies)) return e;
    if (alternates(e, branches[0])) return e;
    const Expr& taken = branches[evaluate(e, usual_) == evaluate(branches[0], usual_) ? 0 : 1];
    guard(substitute(equal(e, taken), [&](const Atom&) { return terms_.length; }));
    return taken;
  }

  ir::Scalar inline_rewritten(ir::MapBuilder& m, ir::Body body, std::span<const Value> operands, const Dims& index) {
    for (ir::Instruction& in : body.instructions) in.index = rewrite(in.index);
    return m.inline_body(body, index, [&](int operand, const Dims& at, std::optional<ir::Scalar> mask) {
      return m.load(operands[operand], at, mask);
    });
  }

  Value copy(const ir::Node& node) {
    const Dims shape = rewrite(node.shape);
    std::vector<Value> operands = node.operands;
    for (Value& operand : operands) operand = renamed_[operand];
    if (node.as<ir::Input>() != nullptr) return b_.input(node.dtype, shape);
    if (const auto* map = node.as<ir::Map>()) {
      return b_.map(
          shape, [&](ir::MapBuilder& m, const Dims& index) { return inline_rewritten(m, map->body, operands, index); });
    }
    ir::Primitive primitive = node.primitive;
    if (auto* attention = std::get_if<ir::Attention>(&primitive)) {
      const Dims index = ir::loop_index(Dims{shape[0], shape[1], shape[2], b_[operands[1]].shape[2]});
      ir::MapBuilder m(b_);
      std::vector<Value> extra;
      attention->score = m.finish(inline_rewritten(m, attention->score, std::span(operands).subspan(3), index), extra);
      operands.resize(3);
      operands.insert(operands.end(), extra.begin(), extra.end());
    } else if (auto* conv = std::get_if<ir::Conv>(&primitive)) {
      for (Expr* size : conv->sizes()) *size = rewrite(*size);
    }
    return b_.add(std::move(primitive), std::move(operands), node.dtype, shape);
  }

  const ir::Graph& graph_;
  const std::vector<int>& row_sizes_;
  std::array<int64_t, 1> usual_;
  ir::Builder b_;
  Expr length_;
  PackingTerms terms_;
  std::vector<Value> renamed_;
};

}  // namespace

SequenceGraph for_one_sequence(const ir::Graph& graph, const std::vector<int>& row_sizes) {
  return SequenceIsolator(graph, row_sizes).run();
}

}  // namespace lw::passes
