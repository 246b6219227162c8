#include <algorithm>

#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

constexpr double kDefaultEpsilon = 1e-5;

// The input in the type that statistics are computed in: at least float32, and at least stash_type.
Value stashed_input(Builder& b, Call& call) {
  const bool wants_double = call.dtype("stash_type", DType::Float32) == DType::Float64;
  return wants_double ? ir::cast(b, call.input(0), DType::Float64) : widen(b, call.input(0));
}

Standardized standardize_last_axes(Builder& b, Call& call, bool centre) {
  const Value x = stashed_input(b, call);
  const std::vector<int> axes = axis_range(to_axis(call.integer("axis", -1), b.rank(x)), b.rank(x));
  return standardize(b, x, axes, call.real("epsilon", kDefaultEpsilon), centre);
}

Value lower_layer_normalization(Builder& b, Call& call) {
  const Standardized x = standardize_last_axes(b, call, true);
  const DType stash = call.dtype("stash_type", DType::Float32);
  if (call.wants_output(1)) call.set_output(1, ir::cast(b, *x.mean, stash));
  if (call.wants_output(2)) call.set_output(2, ir::cast(b, x.inverse_deviation, stash));
  return scale_and_shift(b, x.value, call.input(1), call.optional_input(2), b.dtype(call.input(1)));
}

Value lower_rms_normalization(Builder& b, Call& call) {
  return scale_and_shift(b, standardize_last_axes(b, call, false).value, call.input(1), {}, b.dtype(call.input(1)));
}

// The mean and the variance of each channel, which also move the running ones.
std::array<Value, 2> batch_statistics(Builder& b, Call& call, Value x, const std::array<Value, 2>& running,
                                      double momentum) {
  std::vector<int> axes = axis_range(0, b.rank(x));
  std::erase(axes, 1);
  const Standardized batch = standardize(b, x, axes, 0);
  const std::array statistics{batch.mean.value(), batch.variance};
  for (size_t i = 0; i < statistics.size(); ++i) {
    if (!call.wants_output(1 + i)) continue;
    const DType dtype = b.dtype(call.input(3 + i));
    const Value moved = ir::elementwise(b, {running.at(i), statistics.at(i)}, [&](Scalars in) {
      return cast(in[0] * momentum + in[1] * (1 - momentum), dtype);
    });
    call.set_output(1 + i, drop_axes(b, moved, axes));
  }
  return statistics;
}

// Exporters use training mode to standardise a convolution's weights.
Value lower_batch_normalization(Builder& b, Call& call) {
  const bool is_training = call.flag("training_mode");
  // Before opset 14, further outputs are what selects training, and runtimes disagree on what they hold.
  if (!is_training && call.wants_output(1)) fail(ErrorKind::Unsupported, "training mode needs opset 14");
  const double momentum = call.real("momentum", 0.9);
  const Dims given_shape = shape_of_rank(b, call.input(0), "the input", 1);
  // A vector has one channel.
  const Dims shape = given_shape.size() == 1 ? Dims{given_shape[0], 1} : given_shape;
  const Value x = ir::reshape(b, widen(b, call.input(0)), shape);
  const bool is_per_channel = call.flag("spatial", true);
  const auto parameter = [&](size_t position, std::string_view what) {
    const Value given = ir::cast(b, call.input(position), b.dtype(x));
    return is_per_channel ? per_channel(b, given, shape, what) : stretch(b, given, part(shape, 1), what);
  };
  const double epsilon = call.real("epsilon", kDefaultEpsilon);
  const std::array running{parameter(3, "the mean"), parameter(4, "the variance")};
  const auto [mean, variance] = is_training ? batch_statistics(b, call, x, running, momentum) : running;
  // From constants, both are computed once, at load.
  const Value factor = ir::elementwise(b, {parameter(1, "the scale"), variance},
                                       [&](Scalars in) { return in[0] / apply(Op::Sqrt, in[1] + epsilon); });
  const Value shift =
      ir::elementwise(b, {parameter(2, "the bias"), mean, factor}, [](Scalars in) { return in[0] - in[1] * in[2]; });
  return ir::reshape(b, scale_and_shift(b, x, factor, shift, b.dtype(call.input(0))), given_shape);
}

Value scale_and_shift_channels(Builder& b, Call& call, Value x) {
  const Dims shape = b.shape(x);
  return scale_and_shift(b, x, per_channel(b, call.input(1), shape, "the scale"),
                         per_channel(b, call.input(2), shape, "the bias"), b.dtype(call.input(0)));
}

Value lower_instance_normalization(Builder& b, Call& call) {
  const Value x = call.input(0);
  shape_of_rank(b, x, "the input", 3);
  const double epsilon = call.real("epsilon", kDefaultEpsilon);
  return scale_and_shift_channels(b, call, standardize(b, x, axis_range(2, b.rank(x)), epsilon).value);
}

Value lower_group_normalization(Builder& b, Call& call) {
  const Value x = stashed_input(b, call);
  const Dims shape = shape_of_rank(b, x, "the input", 2);
  const int64_t groups = check_positive("num_groups", call.integer("num_groups"));
  const Expr group_size = divide_exactly(b, "the number of channels", shape[1], groups);
  const Value grouped = ir::reshape(b, x, joined({{shape[0], groups, group_size}, part(shape, 2)}));
  const Value y = standardize(b, grouped, axis_range(2, b.rank(grouped)), call.real("epsilon", kDefaultEpsilon)).value;
  // Before opset 21, the scale and the bias have one element for each group.
  if (call.opset() < 21) return ir::reshape(b, scale_and_shift_channels(b, call, y), shape);
  return scale_and_shift_channels(b, call, ir::reshape(b, y, shape));
}

Value lower_mean_variance_normalization(Builder& b, Call& call) {
  const Value x = widen(b, call.input(0));
  Shape usual{0, 2, 3};
  std::erase_if(usual, [&](int64_t axis) { return axis >= b.rank(x); });
  std::vector<int> axes = to_axes(call.integers("axes", usual), b.rank(x));
  if (axes.empty()) axes = axis_range(0, b.rank(x));
  std::sort(axes.begin(), axes.end());
  const Value centred = ir::binary(b, Op::Sub, x, ir::mean(b, x, axes));
  const Value variance = ir::mean(b, ir::binary(b, Op::Mul, centred, centred), axes);
  const DType dtype = b.dtype(call.input(0));
  return ir::elementwise(b, {centred, variance},
                         [&](Scalars in) { return cast(in[0] / (apply(Op::Sqrt, in[1]) + 1e-9), dtype); });
}

Value lower_lrn(Builder& b, Call& call) {
  const Value x = widen(b, call.input(0));
  const Dims shape = shape_of_rank(b, x, "the input", 2);
  const int64_t size = check_positive("size", call.integer("size"));
  const Value squares = b.map(joined({shape, {size}}), [&](MapBuilder& m, const Dims& index) {
    const Expr channel = index[1] + index.back() - (size - 1) / 2;
    const Scalar is_inside = m.condition(less_equal(0, channel) * less(channel, shape[1]));
    const Scalar neighbour = m.load(x, with(part(index, 0, shape.size()), 1, channel), is_inside);
    return neighbour * neighbour;
  });
  const Value energy = drop_axes(b, ir::reduce(b, Op::Add, squares, {b.rank(x)}), {b.rank(x)});
  const double weight = call.real("alpha", 1e-4) / static_cast<double>(size);
  const double beta = call.real("beta", 0.75);
  const double bias = call.real("bias", 1);
  const DType dtype = b.dtype(call.input(0));
  return ir::elementwise(b, {x, energy},
                         [&](Scalars in) { return cast(in[0] * apply(Op::Pow, in[1] * weight + bias, -beta), dtype); });
}

constexpr Operator kNormalizationOperators[] = {
    {"BatchNormalization", lower_batch_normalization},
    {"GroupNormalization", lower_group_normalization},
    {"InstanceNormalization", lower_instance_normalization},
    {"LRN", lower_lrn},
    {"LayerNormalization", lower_layer_normalization},
    {"MeanVarianceNormalization", lower_mean_variance_normalization},
    {"RMSNormalization", lower_rms_normalization},
    // ONNX Runtime puts this one of its own in the standard domain.
    {"SimplifiedLayerNormalization", lower_rms_normalization},
};

}  // namespace

Family normalization_operators() { return kNormalizationOperators; }

}  // namespace lw::onnx
