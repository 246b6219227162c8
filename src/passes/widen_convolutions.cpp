#include <utility>

#include "ir/ops.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace lw::passes {
namespace {

using ir::Dims;
using ir::Expr;
using ir::Value;

// The image has to be copied anyway, to pad its channels. The copy makes channels of a window's rows, and holds the
// padding. A whole window is then one run in memory, which overlaps the next. A tall window's copy may be as large as
// the result.
std::optional<Value> with_taps_as_channels(ir::Builder& b, ir::Conv conv, const ir::Node& node, Value images,
                                           Value filters, int64_t unit) {
  constexpr int64_t kMostGrowth = 3;
  const Shape window = evaluate(b.shape(filters), {});
  const int64_t channels = window[3];
  const int64_t column = divide_up(window[1] * channels, unit) * unit;
  const bool is_too_large = column > kMostGrowth * conv.strides[0] * unit && column * conv.strides[1] > window[0];
  if (channels >= unit || window[1] == 1 || conv.dilations[1] > 1 || is_too_large || conv.is_packed)
    return std::nullopt;
  const Dims grid{node.shape[0], node.shape[1], max(node.shape[2] - 1, 0) * conv.strides[1] + window[2], column};

  const auto element = [&](ir::MapBuilder& m, Value x, const Dims& index, const Expr& place) {
    Expr is_inside = less(place, window[1] * channels);
    for (const int axis : {1, 2})
      is_inside = is_inside * less_equal(0, index[axis]) * less(index[axis], b[x].shape[axis]);
    return m.load(x, index, m.condition(is_inside));
  };
  const Value columns = b.map({product(grid)}, [&](ir::MapBuilder& m, const Dims& position) {
    const Dims i = unflatten_index(position[0], grid);
    const Expr y = i[1] * conv.strides[0] + floor_div(i[3], channels) * conv.dilations[0] - conv.pads_before[0];
    return element(m, images, {i[0], y, i[2] - conv.pads_before[1], mod(i[3], channels)}, i[3]);
  });
  const Value runs = b.map(ir::with(node.shape, 3, window[2] * column), [&](ir::MapBuilder& m, const Dims& i) {
    return m.load(columns, {flatten_index(ir::with(i, 2, i[2] * conv.strides[1]), grid)});
  });
  const Value rows = b.map({window[0], 1, 1, window[2] * column}, [&](ir::MapBuilder& m, const Dims& i) {
    const Expr place = mod(i[3], column);
    return element(m, filters, {i[0], floor_div(place, channels), floor_div(i[3], column), mod(place, channels)},
                   place);
  });
  conv.strides = conv.dilations = {1, 1};
  conv.pads_before = conv.pads_after = {};
  return b.add(conv, {runs, rows}, node.dtype, node.shape);
}

// A few filters, as in the last layer of a network that makes pictures or sound, leave most of a tile's columns empty.
// So each column of the window becomes a filter, and a map adds up what those give at neighbouring places.
std::optional<Value> with_taps_as_filters(ir::Builder& b, ir::Conv conv, const ir::Node& node, Value images,
                                          Value filters) {
  constexpr int64_t kNarrowestTile = 32;
  constexpr int64_t kFewestChannels = 16;
  const Shape window = evaluate(b.shape(filters), {});
  const int64_t count = window[0] * window[2];
  if (window[2] < 3 || count > kNarrowestTile || window[3] < kFewestChannels || conv.strides[1] > 1 || conv.is_packed ||
      node.dtype != DType::Float32)
    return std::nullopt;
  const Value columns = b.map({count, window[1], 1, window[3]}, [&](ir::MapBuilder& m, const Dims& i) {
    return m.load(filters, {mod(i[0], window[0]), i[1], floor_div(i[0], window[0]), i[3]});
  });
  const Expr width = b.shape(images)[2];
  const Expr before = std::exchange(conv.pads_before[1], 0);
  const int64_t dilation = std::exchange(conv.dilations[1], 1);
  conv.pads_after[1] = 0;
  const Value terms = b.add(conv, {images, columns}, node.dtype, {node.shape[0], node.shape[1], width, count});
  return b.map(node.shape, [&](ir::MapBuilder& m, const Dims& i) {
    const auto term = [&](int64_t tap) {
      const Expr x = i[2] + tap * dilation - before;
      return m.load(terms, {i[0], i[1], x, i[3] + tap * window[0]}, m.condition(less_equal(0, x) * less(x, width)));
    };
    ir::Scalar sum = term(0);
    for (int64_t tap = 1; tap < window[2]; ++tap) sum = sum + term(tap);
    return sum;
  });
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
  conv.joined_groups = count;
  conv.own_channels = window[3];
  return b.add(conv, {images, diagonal}, node.dtype, node.shape);
}

}  // namespace

ir::Graph widen_convolutions(const ir::Graph& graph, Precision precision) {
  Rewriter rewriter(graph);
  const auto rule = [&](Value value) -> std::optional<Value> {
    const ir::Node& node = graph[value];
    const auto* conv = node.as<ir::Conv>();
    if (conv == nullptr || conv->depth || !rewriter.is_constant(node.operands[1])) return std::nullopt;
    const Value images = rewriter[node.operands[0]];
    const Value filters = rewriter[node.operands[1]];
    const DType type = ir::operand_type(node, graph[node.operands[0]].dtype, precision);
    if (conv->groups == 1) {
      if (const std::optional<Value> sums = with_taps_as_filters(rewriter.builder(), *conv, node, images, filters))
        return sums;
      return with_taps_as_channels(rewriter.builder(), *conv, node, images, filters,
                                   16 / static_cast<int64_t>(size_of(type)));
    }
    const bool has_tensor_cores = type != DType::Float32 || (precision != Precision::Fp32 &&
                                                             node.least_precision() != ir::LeastPrecision::Float32);
    return has_tensor_cores ? with_groups_joined(rewriter.builder(), *conv, node, images, filters) : std::nullopt;
  };
  return std::move(rewriter).run(rule);
}

}  // namespace lw::passes
