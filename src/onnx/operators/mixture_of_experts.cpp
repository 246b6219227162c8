// Feed-forward layers of which a router chooses a few for each token.
#include <numbers>

#include "ir/ordering.h"
#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

enum MixtureInput : uint8_t { kRoutedTokens, kRouter, kFirstWeights, kSecondWeights = 4, kLinearWeights = 6 };

// Few tokens read only their own experts' weights. Many would read each several times, so then all the experts take
// all the tokens, as one matmul, and the choice comes last.
class Experts {
 public:
  Experts(Builder& b, Call& call, Value chosen, const Expr& count)
      : b_(b),
        call_(call),
        chosen_(chosen),
        count_(count),
        tokens_(b.shape(chosen)[0]),
        is_sparse_(call.holds(less_equal(ir::product(b.shape(chosen)), count * 2))) {}

  // [experts, tokens, features], where the experts are the token's own or all.
  Value spread(Value x) const {
    return ir::broadcast_to(b_, x, joined({{is_sparse_ ? b_.shape(chosen_)[1] : count_}, b_.shape(x)}));
  }

  // With the weights at `position` and the bias after them.
  Value project(Value x, size_t position) const {
    const Value weights = call_.input(position);
    const Dims own = shape_of_rank(b_, weights, "the experts' weights", 3, 3);
    require_equal(b_, "the number of experts", own[0], count_);
    require_equal(b_, "the width of the experts' weights", own[2], b_.shape(x)[2]);
    const Value sums =
        is_sparse_ ? by_own_experts(x, weights) : ir::matmul(b_, x, ir::transpose(b_, weights, {0, 2, 1}));
    if (!call_.has_input(position + 1)) return sums;
    const Value bias = stretch(b_, call_.input(position + 1), part(own, 0, 2), "the experts' bias");
    return b_.map(b_.shape(sums), [&](MapBuilder& m, const Dims& i) {
      return m.load(sums, i) + m.load(bias, {is_sparse_ ? expert(m, i[1], i[0]) : i[0], i[2]});
    });
  }

  // `shares` is [tokens, chosen].
  Value mix(Value y, Value shares) const {
    const Value terms = b_.map({tokens_, b_.shape(y)[2], b_.shape(shares)[1]}, [&](MapBuilder& m, const Dims& i) {
      return widen(m.load(y, {is_sparse_ ? i[2] : expert(m, i[0], i[2]), i[0], i[1]})) * m.load(shares, {i[0], i[2]});
    });
    return ir::cast(b_, ir::reduce(b_, Op::Add, terms, {2}), b_.dtype(y));
  }

  Expr expert(MapBuilder& m, const Expr& token, const Expr& rank) const {
    return position_at(m, chosen_, {token, rank}, count_);
  }

 private:
  Value by_own_experts(Value x, Value weights) const {
    const Dims shape = joined({part(b_.shape(x), 0, 2), part(b_.shape(weights), 1)});
    const Value terms = b_.map(shape, [&](MapBuilder& m, const Dims& i) {
      return widen(m.load(x, {i[0], i[1], i[3]})) * widen(m.load(weights, {expert(m, i[1], i[0]), i[2], i[3]}));
    });
    return ir::cast(b_, drop_axes(b_, ir::reduce(b_, Op::Add, terms, {3}), {3}), b_.dtype(x));
  }

  Builder& b_;
  Call& call_;
  const Value chosen_;
  const Expr count_;
  const Expr tokens_;
  const bool is_sparse_;
};

Scalar expert_activation(std::string_view name, Scalar x) {
  if (name == "relu") return apply(Op::Max, x, 0.0);
  if (name == "silu") return x * apply(Op::Sigmoid, x);
  if (name == "identity") return x;
  return x * 0.5 *
         (apply(Op::Tanh, (x + x * x * x * 0.044715) * (std::numbers::sqrt2 * std::numbers::inv_sqrtpi)) + 1.0);
}

Value hidden_layer(Builder& b, Call& call, const Experts& experts, Value x) {
  const std::string_view name = call.choice("activation_type", {"relu", "gelu", "silu", "identity", "swiglu"});
  const int64_t fusion = call.integer("swiglu_fusion", 0);
  const double alpha = call.real("activation_alpha", 1);
  const double beta = call.real("activation_beta", 0);
  const double limit = call.real("swiglu_limit", kInfinity);
  const Value first = experts.project(x, kFirstWeights);
  if (name != "swiglu") {
    const Value y = map_widened(b, first, [&](Scalar v) { return expert_activation(name, v); });
    return call.has_input(kLinearWeights) ? ir::binary(b, Op::Mul, y, experts.project(x, kLinearWeights)) : y;
  }
  if (fusion != 1) fail(ErrorKind::Unsupported, "only the interleaved form of SwiGLU is supported");
  const Expr width = divide_exactly(b, "the width of a gated layer", b.shape(first)[2], 2);
  return b.map(with(b.shape(first), 2, width), [&](MapBuilder& m, const Dims& i) {
    const auto half = [&](int which) {
      return apply(Op::Min, widen(m.load(first, with(i, 2, i[2] * 2 + which))), limit);
    };
    const Scalar gate = half(0);
    return cast(gate * apply(Op::Sigmoid, gate * alpha) * (apply(Op::Max, half(1), -limit) + beta), b.dtype(x));
  });
}

Value lower_mixture_of_experts(Builder& b, Call& call) {
  if (call.flag("use_sparse_mixer")) fail(ErrorKind::Unsupported, "the sparse mixer is not supported");
  const Dims shape = shape_of_rank(b, call.input(kRoutedTokens), "the input", 2, 3);
  const Dims routes = shape_of_rank(b, call.input(kRouter), "router_probs", 2, 2);
  const Expr tokens = ir::product(part(shape, 0, shape.size() - 1));
  require_equal(b, "the number of routed tokens", routes[0], tokens);
  const int64_t k = check_positive("k", call.integer("k", 1));
  b.require(less_equal(k, routes[1]), "k is {}, and there are only {} experts", {k, routes[1]});

  const Value chances = ir::softmax(b, widen(b, call.input(kRouter)), {1});
  const Experts experts(b, call, top_positions(b, call.input(kRouter), 1, k, true), routes[1]);
  Value shares = b.map({routes[0], k}, [&](MapBuilder& m, const Dims& i) {
    return m.load(chances, {i[0], experts.expert(m, i[0], i[1])});
  });
  if (call.flag("normalize_routing_weights"))
    shares = ir::binary(b, Op::Div, shares, ir::reduce(b, Op::Add, shares, {1}));
  const Value x = experts.spread(ir::reshape(b, call.input(kRoutedTokens), {routes[0], shape.back()}));
  const Value y = experts.project(hidden_layer(b, call, experts, x), kSecondWeights);
  require_equal(b, "the width of the experts' results", b.shape(y)[2], shape.back());
  return ir::reshape(b, experts.mix(y, shares), shape);
}

constexpr Operator kMixtureOperators[] = {{"MoE", lower_mixture_of_experts, kMicrosoft}};

}  // namespace

Family mixture_of_experts_operators() { return kMixtureOperators; }

}  // namespace lw::onnx
