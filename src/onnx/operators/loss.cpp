// Losses over [n, classes, ...], against a class for each of [n, ...].
#include "onnx/operators/activation.h"
#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

Value negative_log_likelihood(Builder& b, Call& call, Value log_probabilities) {
  const Dims scores = shape_of_rank(b, log_probabilities, "the input", 2);
  const Dims shape = joined({{scores[0]}, part(scores, 2)});
  const Value labels = call.input(1);
  const Dims given =
      shape_of_rank(b, labels, "the target", b.rank(log_probabilities) - 1, b.rank(log_probabilities) - 1);
  for (size_t axis = 0; axis < shape.size(); ++axis) require_equal(b, "a size of the target", given[axis], shape[axis]);
  const std::optional<Value> weights = call.optional_input(2);
  if (weights) require_equal(b, "the number of weights", shape_of_rank(b, *weights, "weight", 1, 1)[0], scores[1]);
  const std::optional<int64_t> ignored =
      call.has("ignore_index") ? std::optional(call.integer("ignore_index")) : std::nullopt;
  require_readable(b, scores[1], shape);
  const int check = b.add_check(call.input_name(1), scores[1]);

  // Each element's weight, or its weighted loss.
  const auto terms = [&](bool with_loss) {
    return b.map(shape, [&](MapBuilder& m, const Dims& index) {
      const Scalar label = cast(m.load(labels, index), DType::Int64);
      const Scalar counts =
          ignored ? apply(Op::Not, apply(Op::Equal, label, m.constant(ir::Number{*ignored}, DType::Int64)))
                  : m.condition(1);
      const Expr chosen = m.checked_index(label, scores[1], check, counts);
      Scalar term = weights ? widen(m.load(*weights, {chosen})) : m.constant(1.0, b.dtype(log_probabilities));
      if (with_loss) term = -m.load(log_probabilities, joined({{index[0], chosen}, part(index, 1)})) * term;
      return select(counts, term, constant_like(term, 0));
    });
  };
  const std::vector<int> axes = axis_range(0, static_cast<int>(shape.size()));
  const auto total = [&](Value x) { return drop_axes(b, ir::reduce(b, Op::Add, x, axes), axes); };
  const std::string_view reduction = call.choice("reduction", {"mean", "sum", "none"});
  Value loss = terms(true);
  if (reduction != "none") loss = total(loss);
  if (reduction == "mean") loss = ir::binary(b, Op::Div, loss, total(terms(false)));
  return ir::cast(b, loss, b.dtype(call.input(0)));
}

Value lower_negative_log_likelihood(Builder& b, Call& call) {
  return negative_log_likelihood(b, call, widen(b, call.input(0)));
}

Value lower_softmax_cross_entropy(Builder& b, Call& call) {
  shape_of_rank(b, call.input(0), "the input", 2);
  const Value log_probabilities = log_softmax(b, widen(b, call.input(0)), {1});
  call.set_output(1, ir::cast(b, log_probabilities, b.dtype(call.input(0))));
  return negative_log_likelihood(b, call, log_probabilities);
}

constexpr Operator kLossOperators[] = {
    {"NegativeLogLikelihoodLoss", lower_negative_log_likelihood},
    {"SoftmaxCrossEntropyLoss", lower_softmax_cross_entropy},
};

}  // namespace

Family loss_operators() { return kLossOperators; }

}  // namespace lw::onnx
