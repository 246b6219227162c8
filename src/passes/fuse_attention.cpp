// Composes what feeds a matmul into one scalar formula and matches that, so the order of an exporter's reshapes,
// casts, scales and masks does not matter.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace lw::passes {
namespace {

using ir::Dims;
using ir::Expr;
using ir::Op;
using ir::Scalar;
using ir::Value;

constexpr int kKeyVariable = 3;

// The kernels keep the results of 256 features in registers, and compute the scores again for each such slice.
bool suits_kernel(const Expr& features) {
  const int64_t count = features.constant().value_or(0);
  return count > 0 && count <= 512;
}

// It loads them 16 bytes at a time. Features of zero change no score.
Value with_whole_loads(ir::Builder& b, Value x) {
  const Expr missing = mod(-b.shape(x)[3], 8);
  return missing == 0 ? x : ir::pad(b, x, Dims(4), {0, 0, 0, missing}, ir::fill(b, {}, 0, b.dtype(x)));
}

// Matmuls of two computed tensors, and the maps and reductions that follow from them.
std::vector<bool> find_score_chains(const ir::Graph& graph, const Rewriter& rewriter) {
  std::vector<bool> in_chain(graph.size());
  for (Value value = 0; value < graph.size(); ++value) {
    const ir::Node& node = graph[value];
    if (node.as<ir::MatMul>() != nullptr) {
      in_chain[value] = is_float(node.dtype) && !rewriter.is_constant(node.operands[1]);
    } else if (node.main_operand_count() == 0) {
      in_chain[value] = std::ranges::any_of(node.operands, [&](Value operand) { return in_chain[operand]; });
    }
  }
  return in_chain;
}

struct Match {
  Value scores = 0;  // the matmul of queries and keys
  ir::Body score;    // what softmax is applied to
  std::vector<Value> score_operands;
  ir::ZeroedRows zeroed_rows = ir::ZeroedRows::None;
  std::optional<ir::WeightSteps> weight_steps;
  double factor = 1;  // of the weights, beyond a softmax
};

// Matches the left operand of one matmul.
class Matcher {
 public:
  Matcher(const ir::Graph& graph, const std::vector<bool>& in_chain, Value probabilities)
      : graph_(graph),
        in_chain_(in_chain),
        probabilities_(probabilities),
        shape_(graph[probabilities].shape),
        index_(ir::loop_index(shape_)) {}

  std::optional<Match> match() {
    Match found;
    Scalar x = without_casts(compose(probabilities_, index_, {}));
    x = without_quantization(x, found).value_or(x);
    std::optional<Scalar> is_zeroed;
    if (is(x, Op::Select) && is_zero(arg(x, 1))) {
      is_zeroed = arg(x, 0);
      x = arg(x, 2);
    }
    if (!is(x, Op::Div) || !is(arg(x, 0), Op::Exp) || !reduces_keys(arg(x, 1), Op::Add, arg(x, 0))) return std::nullopt;
    const Scalar shifted = arg(arg(x, 0), 0);
    if (!is(shifted, Op::Sub) || shifted.type() == DType::Float64) return std::nullopt;
    if (!reduces_keys(arg(shifted, 1), Op::Max, arg(shifted, 0))) return std::nullopt;

    // With its casts: one that rounds a mask to infinity matters.
    const Scalar score{&body_, body_[shifted].args[0]};
    if (is_zeroed) {
      const bool is_nan_test = is(*is_zeroed, Op::IsNan) && arg(*is_zeroed, 0).id == x.id;
      if (!is_nan_test && !tests_for_masked_row(*is_zeroed, score)) return std::nullopt;
      found.zeroed_rows = is_nan_test ? ir::ZeroedRows::Nan : ir::ZeroedRows::Masked;
    }
    found.score = body_.finish(score, found.score_operands);
    // Any other matmul, such as one of relative positions, is an operand like a mask.
    const std::vector<ir::Instruction>& all = found.score.instructions;
    for (const ir::Instruction& in : all) {
      if (in.op != Op::Load || !is_own_score(found.score_operands[in.target], in)) continue;
      const auto reads_it = [&](const ir::Instruction& other) {
        return other.op == Op::Load && other.target == in.target;
      };
      found.scores = found.score_operands[in.target];
      if (std::ranges::count_if(all, reads_it) == 1) return found;
    }
    return std::nullopt;
  }

 private:
  // Takes (byte(round(p / step) + zero) - zero) * scale apart, and gives p.
  std::optional<Scalar> without_quantization(Scalar x, Match& found) {
    const auto peel = [&](Op op, double otherwise) {
      if (!is(x, op) || !is(arg(x, 1), Op::Constant)) return otherwise;
      return body_[arg(std::exchange(x, arg(x, 0)), 1)].constant.real;
    };
    const double scale = peel(Op::Mul, 1);
    const double zero = peel(Op::Sub, 0);
    if (!is(x, Op::Cast) || !ir::is_byte(arg(x, 0).type()) || !is(arg(x, 0), Op::Cast)) return std::nullopt;
    const double highest = arg(x, 0).type() == DType::Int8 ? INT8_MAX : UINT8_MAX;
    x = arg(arg(x, 0), 0);
    if (!is_float(x.type()) || peel(Op::Add, 0) != zero || !is(x, Op::Round)) return std::nullopt;
    x = arg(x, 0);
    const double step = peel(Op::Div, 1);
    const bool is_byte = zero == std::rint(zero) && zero <= highest && zero >= highest - UINT8_MAX;
    if (!is_byte || !(step > 0x1p-20 && step <= 1)) return std::nullopt;
    found.weight_steps = {static_cast<float>(step), static_cast<float>(highest - zero)};
    found.factor = scale / step;
    return x;
  }

  bool is_own_score(Value value, const ir::Instruction& load) const {
    const ir::Node& node = graph_[value];
    return in_chain_[value] && node.as<ir::MatMul>() != nullptr && load.args.empty() && node.shape[2] == shape_[2] &&
           node.shape[3] == shape_[3] && product(node.shape) == product(shape_) &&
           flatten_index(load.index, node.shape) == flatten_index(index_, shape_);
  }

  Scalar compose(Value value, const Dims& index, std::optional<Scalar> mask) {
    const ir::Node& node = graph_[value];
    const auto* map = node.as<ir::Map>();
    if (map == nullptr || !in_chain_[value] || --fuel_ < 0 || is_intricate(index))
      return body_.load_operand(value, node.dtype, index, mask);
    const auto load = [&](int operand, const Dims& at, std::optional<Scalar> where) {
      return compose(node.operands[operand], at, where);
    };
    return body_.inline_body(map->body, index, load, mask);
  }

  // Whether `total` is `element` combined over all keys.
  bool reduces_keys(Scalar total, Op combine, Scalar element) {
    const ir::Instruction load = body_[total];
    if (load.op != Op::Load || !load.args.empty() || load.uses_variable(kKeyVariable)) return false;
    const ir::Node& node = graph_[load.target];
    const auto* reduce = node.as<ir::Reduce>();
    if (reduce == nullptr || reduce->combine != combine || reduce->axes.size() != 1) return false;
    if (graph_[node.operands[0]].shape[reduce->axes[0]] != shape_[3]) return false;
    Dims index = load.index;
    index[reduce->axes[0]] = index_[kKeyVariable];
    return without_casts(compose(node.operands[0], index, {})).id == element.id;
  }

  // Whether `condition` says that no key has a score above -inf, as the Attention operator writes it.
  bool tests_for_masked_row(Scalar condition, Scalar score) {
    const Scalar is_seen = cast(apply(Op::Less, -std::numeric_limits<double>::infinity(), score), score.type());
    return is(condition, Op::Equal) && is_zero(arg(condition, 1)) && reduces_keys(arg(condition, 0), Op::Max, is_seen);
  }

  bool is(Scalar x, Op op) const { return body_[x].op == op; }
  bool is_zero(Scalar x) const { return is(x, Op::Constant) && is_float(x.type()) && body_[x].constant.real == 0; }
  Scalar arg(Scalar x, int position) { return without_casts({&body_, body_[x].args[position]}); }

  Scalar without_casts(Scalar x) {
    while (is(x, Op::Cast) && is_float(x.type()) && is_float(Scalar{&body_, body_[x].args[0]}.type())) {
      x.id = body_[x].args[0];
    }
    return x;
  }

  const ir::Graph& graph_;
  const std::vector<bool>& in_chain_;
  Value probabilities_;
  Dims shape_;
  Dims index_;
  ir::BodyBuilder body_;
  int fuel_ = 400;  // bounds the work on a long chain that is no attention
};

// `x` without the last instruction of the map that it views. `operand_of` names the one to stop at, or nothing to leave
// `x` as it is.
Value without_last(ir::Builder& b, Value x,
                   const std::function<std::optional<int>(const ir::Node&, const ir::Body&)>& operand_of) {
  return b.map(b.shape(x), [&](ir::MapBuilder& m, const Dims& index) {
    const Scalar element = m.load(x, index);
    const ir::Instruction load = m[element];
    const auto* map = load.op == Op::Load && load.args.empty() ? b[load.target].as<ir::Map>() : nullptr;
    const std::optional<int> id = map != nullptr ? operand_of(b[load.target], map->body) : std::nullopt;
    if (!id) return element;
    return m.inline_body(map->body.up_to(*id), load.index,
                         [&](int operand, const Dims& at, std::optional<Scalar> mask) {
                           return m.load(b[load.target].operands[operand], at, mask);
                         });
  });
}

// Moves a constant factor to `scale`. That saves a pass over queries or keys, and leaves of a dequantised tensor whole
// numbers, which tensor cores take exactly.
Value without_scale(ir::Builder& b, Value x, double& scale, bool only_of_bytes = false) {
  return without_last(b, x, [&](const ir::Node& node, const ir::Body& body) -> std::optional<int> {
    const ir::Instruction& result = body.result();
    if ((result.op != Op::Mul && result.op != Op::Div) || node.operands.size() != 1) return std::nullopt;
    const int factor_side = result.op == Op::Mul && body[result.args[0]].op == Op::Constant ? 0 : 1;
    const ir::Instruction& factor = body[result.args[factor_side]];
    const bool only_scales = !only_of_bytes && body.size() == 3;
    if (factor.op != Op::Constant || !(only_scales || ir::is_byte(b.dtype(node.operands[0])))) return std::nullopt;
    scale *= result.op == Op::Mul ? factor.constant.real : 1 / factor.constant.real;
    return result.args[1 - factor_side];
  });
}

// The float16 that `x` is widened from, if it is.
std::optional<Value> before_widening(ir::Builder& b, Value x) {
  const Value narrow = without_last(b, x, [](const ir::Node&, const ir::Body& body) {
    return body.size() == 2 && body.result().op == Op::Cast ? std::optional(0) : std::nullopt;
  });
  return b.dtype(narrow) == DType::Float16 ? std::optional(narrow) : std::nullopt;
}

// Dividing takes ten instructions for each score, and the last bit of a product has no more meaning than its own.
ir::Body with_divisions_as_products(ir::Body score) {
  std::vector<ir::Instruction>& all = score.instructions;
  for (int id = 0; id < score.size(); ++id) {
    const auto divides_by_it = [id](const ir::Instruction& in) {
      return in.op == Op::Div && in.args[1] == id && in.args[0] != id;
    };
    const auto is_another_use = [&](const ir::Instruction& in) {
      return std::ranges::count(in.args, id) > 0 && !divides_by_it(in);
    };
    if (all[id].op != Op::Constant || !is_float(all[id].type) || std::ranges::any_of(all, is_another_use)) continue;
    const auto reciprocal = static_cast<float>(1 / all[id].constant.real);
    if (!std::isnormal(reciprocal) || std::ranges::none_of(all, divides_by_it)) continue;
    all[id].constant.real = reciprocal;
    for (ir::Instruction& in : all) in.op = divides_by_it(in) ? Op::Mul : in.op;
  }
  return score;
}

// Exporters that use batched matmuls fold the heads into the batch. Gives how many there are.
Expr folded_heads(const ir::Node& values) {
  Expr heads = 1;
  if (!values.is_view() || values.shape[1] != 1) return heads;
  for (const Expr& e : values.as<ir::Map>()->body.result().index) {
    e.contains([&](const ir::Atom& atom) {
      const bool divides_batch =
          atom.kind == ir::AtomKind::FloorDiv && atom.args[0] == Expr::variable(0, values.shape[0]);
      if (divides_batch && atom.args[1].constant() > heads.constant() && exact_div(values.shape[0], atom.args[1]))
        heads = atom.args[1];
      return false;
    });
  }
  return heads;
}

// Keys and values without the repeats of their heads.
void drop_repeated_heads(ir::Builder& b, std::span<Value> both) {
  const int64_t heads = b.shape(both[0])[1].constant().value_or(1);
  for (int64_t sharing = heads; sharing > 1; --sharing) {
    const auto repeats = [&](Value x) {
      const Dims parts = ir::loop_index(Dims{heads / sharing, sharing}, 4);
      ir::MapBuilder m(b);
      const ir::Instruction load = m[m.load(x, ir::with(ir::loop_index(b.shape(x)), 1, parts[0] * sharing + parts[1]))];
      return load.op == Op::Load && !load.uses_variable(5);
    };
    if (heads % sharing != 0 || !std::ranges::all_of(both, repeats)) continue;
    for (Value& x : both) x = ir::slice(b, x, 1, 0, heads / sharing, sharing);
    return;
  }
}

Value build_attention(Rewriter& rewriter, const ir::Graph& graph, const ir::Node& output, Value values,
                      const Match& match) {
  ir::Builder& b = rewriter.builder();
  const DType type = b.dtype(values);
  const Dims& given = graph[output.operands[0]].shape;
  const Expr heads = folded_heads(b[values]);
  const Dims scores{floor_div(given[0], heads), given[1] * heads, given[2], given[3]};
  const auto by_heads = [&](Value x) {
    return ir::reshape(b, x, {scores[0], scores[1], b.shape(x)[2], b.shape(x)[3]});
  };
  std::vector<Value> operands;
  double scale = 1;
  for (const Value side : graph[match.scores].operands)
    operands.push_back(without_scale(b, by_heads(rewriter[side]), scale));
  double factor = match.factor;
  operands.push_back(without_scale(b, ir::transpose(b, by_heads(values), {0, 1, 3, 2}), factor, true));
  drop_repeated_heads(b, std::span(operands).last(2));
  for (Value& operand : operands) operand = with_whole_loads(b, operand);
  const Dims shape = ir::with(scores, 3, b.shape(operands[2])[3]);
  Dims index = ir::loop_index(scores);
  if (heads != 1) index = {index[0] * heads + index[1], 0, index[2], index[3]};

  ir::MapBuilder m(b);
  const auto load = [&](int operand, const Dims& at, std::optional<Scalar> mask) {
    const Value value = match.score_operands[operand];
    return value == match.scores ? m.accumulator(type) * scale : m.load(rewriter[value], at, mask);
  };
  std::vector<Value> extra;
  ir::Attention attention{m.finish(m.inline_body(with_divisions_as_products(match.score), index, load), extra),
                          match.zeroed_rows};
  operands.insert(operands.end(), extra.begin(), extra.end());
  attention.weight_steps = match.weight_steps;
  const Value mixed = b.add(std::move(attention), std::move(operands), type, shape);
  const Value result =
      ir::cast(b, ir::reshape(b, ir::slice(b, mixed, 3, 0, output.shape[3]), output.shape), output.dtype);
  return factor == 1 ? result
                     : ir::elementwise(b, {result}, [&](std::span<const Scalar> in) { return in[0] * factor; });
}

}  // namespace

ir::Graph fuse_attention(const ir::Graph& graph, Precision precision) {
  Rewriter rewriter(graph);
  const std::vector<bool> in_chain = find_score_chains(graph, rewriter);
  const auto rule = [&](Value value) -> std::optional<Value> {
    const ir::Node& node = graph[value];
    if (node.as<ir::MatMul>() == nullptr || !in_chain[node.operands[0]] || !suits_kernel(node.shape[3])) {
      return std::nullopt;
    }
    const std::optional<Match> match = Matcher(graph, in_chain, node.operands[0]).match();
    if (!match) return std::nullopt;
    const ir::Node& queries = graph[graph[match->scores].operands[0]];
    std::optional<Value> values = rewriter[node.operands[1]];
    // PyTorch widens the values of a model in float16 to meet the softmax. TF32 would keep no more digits than they
    // had.
    if (queries.dtype == DType::Float16 && node.dtype == DType::Float32 && precision != Precision::Fp32)
      values = before_widening(rewriter.builder(), *values);
    if (!values || rewriter.builder().dtype(*values) != queries.dtype || !suits_kernel(queries.shape[3]))
      return std::nullopt;
    return build_attention(rewriter, graph, node, *values, *match);
  };
  return std::move(rewriter).run(rule);
}

}  // namespace lw::passes
