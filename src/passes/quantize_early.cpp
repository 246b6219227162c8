#include <algorithm>

#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace lw::passes {
namespace {

using ir::Dims;
using ir::Instruction;
using ir::Op;
using ir::Scalar;
using ir::Value;

// A function of one number, as quantising and dequantising with one scale are.
class Conversion {
 public:
  // That of a map, and the load that it is applied to.
  static std::optional<std::pair<Conversion, Instruction>> of(const ir::Node& node) {
    const auto* map = node.as<ir::Map>();
    if (map == nullptr) return std::nullopt;
    const ir::Body& body = map->body;
    Conversion found;
    const Instruction* in = &body.result();
    for (; in->op != Op::Load; in = &body[in->args[0]]) {
      if (!is_step(body, *in)) return std::nullopt;
      found.steps_.insert(found.steps_.begin(), {in->op, in->type, body[in->args.back()].constant});
    }
    if (found.steps_.empty() || !dependencies_of(*in).empty()) return std::nullopt;
    return std::pair(std::move(found), *in);
  }

  Conversion after(Conversion first) const {
    first.steps_.insert(first.steps_.end(), steps_.begin(), steps_.end());
    return first;
  }

  Scalar operator()(Scalar x) const {
    for (const auto& [op, type, operand] : steps_)
      x = op == Op::Cast ? cast(x, type)
          : is_unary(op) ? apply(op, x)
                         : apply(op, x, x.builder->constant(operand, type));
    return x;
  }

  bool keeps_order() const {
    return std::ranges::none_of(steps_,
                                [](const Step& step) { return step.op == Op::ToFloat8 || step.op == Op::FromFloat8; });
  }

  bool keeps_every(DType byte) const {
    ir::BodyBuilder scratch;
    for (int number = 0; number <= UINT8_MAX; ++number) {
      const Scalar x = scratch.constant(byte == DType::Int8 ? number + INT8_MIN : number, byte);
      if ((*this)(x).id != x.id) return false;
    }
    return true;
  }

 private:
  struct Step {
    Op op;
    DType type;
    ir::Number operand;
  };

  static bool is_step(const ir::Body& body, const Instruction& in) {
    if (in.op == Op::Round || in.op == Op::ToFloat8 || in.op == Op::FromFloat8) return true;
    if (in.op == Op::Cast) return is_float(in.type) || (is_float(body[in.args[0]].type) && ir::is_byte(in.type));
    if (!is_binary(in.op) || !is_float(in.type) || body[in.args[1]].op != Op::Constant) return false;
    const bool scales = (in.op == Op::Mul || in.op == Op::Div) && body[in.args[1]].constant.real > 0;
    return scales || in.op == Op::Add || in.op == Op::Sub;
  }

  std::vector<Step> steps_;
};

// As views, concatenations, padding and a pool's windows do.
bool only_moves(const ir::Node& node) {
  const auto* map = node.as<ir::Map>();
  return map != nullptr && std::ranges::all_of(map->body.instructions, [&](const Instruction& in) {
           if (in.type == DType::Bool) return in.op == Op::Index;
           return in.op == Op::Load || in.op == Op::Select || in.op == Op::Constant;
         });
}

class Quantizer {
 public:
  explicit Quantizer(ir::Builder& b) : b_(b) {}

  // Nothing unless that does better than a map.
  std::optional<Value> map_of(const Conversion& f, const Instruction& load, Value x, const Dims& shape) {
    if (!is_worth_converting(x, shape) || (product(shape) == product(b_.shape(x)) && !can_pass(f, x)))
      return std::nullopt;
    const Value whole = converted(f, x);
    return b_.map(shape, [&](ir::MapBuilder& m, const Dims&) { return m.load(whole, load.index); });
  }

 private:
  // A split's parts are converted with the whole, whose kernel can store that. A few rows are not.
  bool is_worth_converting(Value x, const Dims& wanted) const {
    constexpr int64_t kMostParts = 4;
    const auto count = [](const Dims& shape) {
      return substitute(product(shape), [](const ir::Atom&) { return std::optional<ir::Expr>(1024); }).constant();
    };
    return count(b_.shape(x)).value_or(0) / kMostParts <= count(wanted);
  }

  std::optional<std::pair<Conversion, Instruction>> as_dequantization(Value x) const {
    auto found = is_float(b_.dtype(x)) ? Conversion::of(b_[x]) : std::nullopt;
    return found && ir::is_byte(found->second.type) ? found : std::nullopt;
  }

  bool can_pass(const Conversion& f, Value x) const {
    const auto* reduce = b_[x].as<ir::Reduce>();
    if (moves_left_ <= 0 || !is_float(b_.dtype(x))) return false;
    if (reduce == nullptr) return only_moves(b_[x]) || as_dequantization(x);
    return reduce->combine == Op::Max && !reduce->is_ragged && f.keeps_order() && only_moves(b_[b_[x].operands[0]]);
  }

  Value converted(const Conversion& f, Value x) {
    if (!can_pass(f, x)) return ir::elementwise(b_, {x}, [&](std::span<const Scalar> in) { return f(in[0]); });
    --moves_left_;
    const ir::Node node = b_[x];
    if (const auto* reduce = node.as<ir::Reduce>())
      return ir::reduce(b_, Op::Max, converted(f, node.operands[0]), reduce->axes);
    if (const auto dequantization = as_dequantization(x)) {
      const Conversion both = f.after(dequantization->first);
      const Value bytes = node.operands[0];
      const bool is_same = both.keeps_every(b_.dtype(bytes));
      const std::optional<Value> whole = is_same ? bytes
                                         : is_worth_converting(bytes, node.shape)
                                             ? std::optional(converted(both, bytes))
                                             : std::nullopt;
      return b_.map(node.shape, [&](ir::MapBuilder& m, const Dims&) {
        const Scalar element = m.load(whole.value_or(bytes), dequantization->second.index);
        return whole ? element : both(element);
      });
    }
    std::vector<std::optional<Value>> sources;
    sources.reserve(node.operands.size());
    for (const Value source : node.operands)
      sources.push_back(is_worth_converting(source, node.shape) ? std::optional(converted(f, source)) : std::nullopt);
    return b_.map(node.shape, [&](ir::MapBuilder& m, const Dims&) {
      const ir::Body& body = node.as<ir::Map>()->body;
      std::vector<Scalar> values;
      for (const Instruction& in : body.instructions) {
        const auto arg = [&](size_t i) { return values[in.args[i]]; };
        if (in.op == Op::Load) {
          const std::optional<Scalar> mask = in.args.empty() ? std::nullopt : std::optional(arg(0));
          const std::optional<Value> source = sources[in.target];
          const Scalar element = m.load(source.value_or(node.operands[in.target]), in.index, mask);
          values.push_back(!source ? f(element) : mask ? select(*mask, element, f(m.constant(0.0, in.type))) : element);
        } else {
          values.push_back(in.op == Op::Select  ? select(arg(0), arg(1), arg(2))
                           : in.op == Op::Index ? m.condition(in.index[0])
                                                : f(m.constant(in.constant, in.type)));
        }
      }
      return values.back();
    });
  }

  ir::Builder& b_;
  int moves_left_ = 64;  // bounds the work on a long chain of concatenations
};

}  // namespace

ir::Graph quantize_early(const ir::Graph& graph) {
  Rewriter rewriter(graph);
  const auto rule = [&](Value value) -> std::optional<Value> {
    const ir::Node& node = graph[value];
    const auto found = ir::is_byte(node.dtype) ? Conversion::of(node) : std::nullopt;
    if (!found || !is_float(found->second.type)) return std::nullopt;
    return Quantizer(rewriter.builder()).map_of(found->first, found->second, rewriter[node.operands[0]], node.shape);
  };
  return std::move(rewriter).run(rule);
}

}  // namespace lw::passes
