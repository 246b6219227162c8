// A tensor whose shape has a past's length gets room for the longest. Its elements beyond a request's own shape are
// zeros, and nothing that counts reads them.
#include <algorithm>

#include "ir/ops.h"
#include "passes/paging.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace lw::passes {
namespace {

using ir::Atom;
using ir::AtomKind;
using ir::Dims;
using ir::Expr;
using ir::MapBuilder;
using ir::Node;
using ir::Scalar;
using ir::Value;

class LengthReader {
 public:
  LengthReader(const PagedGraph& paged, std::span<const CacheTerms> caches)
      : graph_(paged.graph), users_(ir::users_of(graph_)), rewriter_(graph_), b_(rewriter_.builder()) {
    for (size_t cache = 0; cache < caches.size(); ++cache) {
      if (paged.caches[cache].tokens == 0) continue;
      const Value table = graph_.inputs[lengths_.size()];
      lengths_.push_back({paged.caches[cache].tokens, graph_[table].shape[1] * caches[cache].page_tokens, table});
    }
    for (const CacheTerms& cache : caches) {
      for (const CacheTerms::Pair& pair : cache.pairs) pasts_.push_back(graph_.inputs[lengths_.size() + pair.input]);
    }
  }

  ir::Graph run(std::vector<size_t>& inputs) && {
    ir::Graph result = std::move(rewriter_).run([&](Value value) { return convert(value); });
    result.requirements.clear();
    for (ir::IndexCheck& check : result.checks) check.extent = at_most(check.extent);
    for (const Value output : graph_.outputs) refuse_if(has_length(graph_[output].shape));
    for (size_t input = lengths_.size(); input < graph_.inputs.size(); ++input) {
      if (!is_dropped(graph_.inputs[input])) inputs.push_back(input - lengths_.size());
    }
    return tidied(std::move(result), "read_lengths_from_tables");
  }

 private:
  struct Length {
    Expr size;
    Expr most;
    Value table = 0;
  };

  static void refuse_if(bool holds) {
    if (holds) throw CannotPage();
  }

  bool has_length(std::span<const Expr> dims) const {
    return std::ranges::any_of(lengths_, [&](const Length& length) { return mentions(dims, length.size); });
  }
  bool has_length(const Expr& e) const { return has_length({&e, 1}); }
  bool has_length(const ir::Body& body) const {
    return std::ranges::any_of(body.instructions, [&](const ir::Instruction& in) { return has_length(in.index); });
  }

  bool is_dropped(Value input) const {
    return has_length(graph_[input].shape) || std::ranges::count(pasts_, input) > 0;
  }

  Expr replacing_lengths(const Expr& e, const std::function<Expr(const Length&)>& replacement) const {
    return substitute(e, [&](const Atom& atom) -> std::optional<Expr> {
      if (atom.kind != AtomKind::Size) return std::nullopt;
      const auto length = std::ranges::find(lengths_, Expr::size(atom.id), &Length::size);
      return length == lengths_.end() ? std::nullopt : std::optional(replacement(*length));
    });
  }

  Expr at_most(const Expr& e) const { return replacing_lengths(e, &Length::most); }

  bool never_falls(const Expr& e) const {                              // NOLINT(misc-no-recursion)
    return std::ranges::all_of(e.terms(), [&](const ir::Term& term) {  // NOLINT(misc-no-recursion)
      const auto varies = [&](const ir::AtomPtr& atom) { return has_length(Expr(atom)); };
      const auto rises = [&](const ir::AtomPtr& atom) {  // NOLINT(misc-no-recursion)
        if (term.factors.size() > 1 && !provably_non_negative(Expr(atom))) return false;
        if (atom->is_leaf() || !varies(atom)) return true;
        const bool is_bound = atom->kind == AtomKind::Min || atom->kind == AtomKind::Max;
        return (is_bound || (atom->kind == AtomKind::FloorDiv && !has_length(atom->args[1]))) &&
               never_falls(atom->args[0]) && never_falls(atom->args[1]);
      };
      return std::ranges::none_of(term.factors, varies) ||
             (term.coefficient > 0 && std::ranges::all_of(term.factors, rises));
    });
  }

  Expr room_for(const Expr& size) const {
    refuse_if(!never_falls(size));
    return at_most(size);
  }

  Dims room_for(Dims shape) const {
    for (Expr& size : shape) size = room_for(size);
    return shape;
  }

  // What it is for the request.
  Expr own(MapBuilder& m, const Expr& e) const {
    return replacing_lengths(e, [&](const Length& length) {
      return m.checked_index(m.load(rewriter_[length.table], {0, 0}), length.most + 1, MapBuilder::kUnreported);
    });
  }

  Scalar is_inside(MapBuilder& m, const Dims& index, const Dims& shape) const {
    Expr inside = 1;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (has_length(shape[axis])) inside = inside * less(index[axis], own(m, shape[axis]));
    }
    return m.condition(inside);
  }

  // Lengths enter the body as further variables, since inlining renumbers its own indices from data.
  Scalar compute(MapBuilder& m, ir::Body body, std::span<const Value> operands, Dims index, Scalar mask) {
    const auto variable_for = [&](const Expr& value, const Expr& most) {
      index.push_back(value);
      return Expr::variable(static_cast<int>(index.size()) - 1, most + 1);
    };
    const ir::Substitution with_lengths = [&](const Atom& atom) -> std::optional<Expr> {
      if (atom.kind == AtomKind::Data)
        return Expr::data(atom.id, room_for(atom.args[0]) + (has_length(atom.args[0]) ? 1 : 0));
      if (atom.kind == AtomKind::Variable) return Expr::variable(atom.id, room_for(atom.args[0]));
      const Expr size = Expr::size(atom.id);
      return has_length(size) ? std::optional(variable_for(own(m, size), at_most(size))) : std::nullopt;
    };
    // The extent of a checked index must be a size, or one index from data.
    const auto extent_for = [&](const Expr& extent) {
      const Value stored = b_.map({}, [&](MapBuilder& inner, const Dims&) { return inner.index(own(inner, extent)); });
      const Expr most = room_for(extent);
      return variable_for(m.checked_index(m.load(stored, {}), most + 1, MapBuilder::kUnreported), most);
    };
    for (ir::Instruction& in : body.instructions) {
      for (Expr& e : in.index)
        e = in.op == ir::Op::CheckedIndex && has_length(e) ? extent_for(e) : substitute(e, with_lengths);
    }
    const auto load = [&](int operand, const Dims& at, std::optional<Scalar> where) {
      return m.load(rewriter_[operands[operand]], at, where);
    };
    return m.inline_body(body, index, load, mask);
  }

  std::optional<Value> convert(Value value) {
    const Node& node = graph_[value];
    if (node.as<ir::Input>() != nullptr) {
      if (!is_dropped(value)) return std::nullopt;
      refuse_if(!users_[value].empty() || std::ranges::count(graph_.outputs, value) > 0);
      return ir::fill(b_, {}, 0, node.dtype);
    }
    if (const auto* map = node.as<ir::Map>()) {
      if (!has_length(node.shape) && !has_length(map->body)) return std::nullopt;
      return b_.map(room_for(node.shape), [&](MapBuilder& m, const Dims& index) {
        const Scalar mask = is_inside(m, index, node.shape);
        return m.select(mask, compute(m, map->body, node.operands, index, mask), m.constant(0.0, node.dtype));
      });
    }
    if (node.as<ir::Attention>() != nullptr) return convert_attention(node);
    const auto has_room = [&](Value operand) { return has_length(graph_[operand].shape); };
    if (const auto* conv = node.as<ir::Conv>())
      refuse_if(conv->has_size([&](const Expr& size) { return has_length(size); }));
    if (!has_length(node.shape) && std::ranges::none_of(node.operands, has_room)) return std::nullopt;
    return convert_combination(node);
  }

  Value convert_combination(const Node& node) {
    std::vector<Value> operands = node.operands;
    for (Value& operand : operands) operand = rewriter_[operand];
    if (const auto* reduce = node.as<ir::Reduce>()) {
      refuse_if(reduce->is_ragged);
      operands[0] = b_.map(b_.shape(operands[0]), [&](MapBuilder& m, const Dims& index) {
        return m.select(is_inside(m, index, graph_[node.operands[0]].shape), m.load(operands[0], index),
                        m.constant(identity_of(reduce->combine, node.dtype), node.dtype));
      });
    } else if (node.as<ir::Scan>() == nullptr) {
      refuse_if(node.as<ir::MatMul>() == nullptr || has_length(graph_[node.operands[0]].shape[3]));
    }
    return b_.add(node.primitive, std::move(operands), node.dtype, room_for(node.shape));
  }

  Value convert_attention(const Node& node) {
    std::vector<Value> operands;
    for (const Value operand : std::span(node.operands).first(3)) {
      refuse_if(has_length(graph_[operand].shape));
      operands.push_back(rewriter_[operand]);
    }
    ir::Attention attention = *node.as<ir::Attention>();
    const Dims scores = score_shape(graph_, node);
    const Dims index = ir::loop_index(room_for(scores));
    MapBuilder m(b_);
    std::vector<Value> extra;
    attention.score = m.finish(
        compute(m, attention.score, std::span(node.operands).subspan(3), index, is_inside(m, index, scores)), extra);
    operands.insert(operands.end(), extra.begin(), extra.end());
    if (attention.past) {
      attention.past->tokens = at_most(attention.past->tokens);
      operands.push_back(rewriter_[node.operands.back()]);
    }
    return b_.add(std::move(attention), std::move(operands), node.dtype, node.shape);
  }

  const ir::Graph& graph_;
  const std::vector<std::vector<Value>> users_;
  Rewriter rewriter_;
  ir::Builder& b_;
  std::vector<Length> lengths_;
  std::vector<Value> pasts_;
};

}  // namespace

void read_lengths_from_tables(PagedGraph& paged, std::span<const CacheTerms> caches) {
  paged.graph = LengthReader(paged, caches).run(paged.inputs);
}

}  // namespace lw::passes
