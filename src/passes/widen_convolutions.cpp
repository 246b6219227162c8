#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace lw::passes {
namespace {

using ir::Dims;
using ir::Expr;
using ir::Value;

// The image has to be copied anyway, to pad its channels. This is worth a copy of twice that size.
std::optional<Value> with_taps_as_channels(ir::Builder& b, ir::Conv conv, const ir::Node& node, Value images,
                                           Value filters, int64_t unit) {
  const Dims source = b.shape(images);
  const Shape window = evaluate(b.shape(filters), {});
  const int64_t channels = window[3];
  const int64_t joined = divide_up(window[2] * channels, unit) * unit;
  if (channels >= unit || window[1] == 1 || joined >= window[2] * unit || joined > 2 * conv.strides[1] * unit)
    return std::nullopt;

  const auto tap_of = [&](const Expr& channel) { return floor_div(channel, channels); };
  const Value unfolded = b.map({source[0], source[1], node.shape[2], joined}, [&](ir::MapBuilder& m, const Dims& i) {
    const Expr x = i[2] * conv.strides[1] + tap_of(i[3]) * conv.dilations[1] - conv.pads_before[1];
    const ir::Scalar is_inside = m.condition(less_equal(0, x) * less(x, source[2]) * less(i[3], window[2] * channels));
    return m.select(is_inside, m.load(images, {i[0], i[1], x, mod(i[3], channels)}, is_inside),
                    m.constant(static_cast<double>(conv.padding), b.dtype(images)));
  });
  const Value rows = ir::pad(b, ir::reshape(b, filters, {window[0], window[1], 1, window[2] * channels}), Dims(4),
                             {0, 0, 0, joined - window[2] * channels}, ir::fill(b, {}, 0, b.dtype(filters)));
  conv.strides[1] = conv.dilations[1] = 1;
  conv.pads_before[1] = conv.pads_after[1] = 0;
  return b.add(conv, {unfolded, rows}, node.dtype, node.shape);
}

// Tensor cores multiply the zeros in less time than it takes to load the image.
std::optional<Value> with_groups_joined(ir::Builder& b, ir::Conv conv, const ir::Node& node, Value images,
                                        Value filters) {
  constexpr int64_t kMostChannels = 32;
  const Shape window = evaluate(b.shape(filters), {});
  const int64_t filters_in_a_group = window[0] / conv.groups;
  int64_t count = kMostChannels / std::max(window[3], filters_in_a_group);
  while (count > 1 && conv.groups % count != 0) --count;
  if (count <= 1) return std::nullopt;
  const Value diagonal =
      b.map({window[0], window[1], window[2], window[3] * count}, [&](ir::MapBuilder& m, const Dims& i) {
        const Expr channel = i[3] - mod(floor_div(i[0], filters_in_a_group), count) * window[3];
        return m.load(filters, ir::with(i, 3, channel), m.condition(less_equal(0, channel) * less(channel, window[3])));
      });
  conv.groups /= count;
  return b.add(conv, {images, diagonal}, node.dtype, node.shape);
}

}  // namespace

ir::Graph widen_convolutions(const ir::Graph& graph, Precision precision) {
  Rewriter rewriter(graph);
  const auto rule = [&](Value value) -> std::optional<Value> {
    const ir::Node& node = graph[value];
    const auto* conv = node.as<ir::Conv>();
    if (conv == nullptr || !rewriter.is_constant(node.operands[1])) return std::nullopt;
    const Value images = rewriter[node.operands[0]];
    const Value filters = rewriter[node.operands[1]];
    const DType type = ir::operand_type(node, graph[node.operands[0]].dtype, precision);
    if (conv->groups == 1)
      return with_taps_as_channels(rewriter.builder(), *conv, node, images, filters,
                                   16 / static_cast<int64_t>(size_of(type)));
    const bool has_tensor_cores = type != DType::Float32 || (precision != Precision::Fp32 &&
                                                             node.least_precision() != ir::LeastPrecision::Float32);
    return has_tensor_cores ? with_groups_joined(rewriter.builder(), *conv, node, images, filters) : std::nullopt;
  };
  return std::move(rewriter).run(rule);
}

}  // namespace lw::passes
