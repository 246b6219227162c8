// Operators that draw random numbers. An element is SplitMix64's output for the request's key and its own position.
#include <bit>
#include <numbers>

#include "ir/random_bits.h"
#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

// The random bits of one node. With a seed of its own, it draws the same ones in every loaded copy of the model.
class Source {
 public:
  Source(Builder& b, std::optional<uint64_t> seed)
      : seed_(seed), number_(b.count_random_node()), key_(b.random_key()) {}

  Scalar bits(MapBuilder& m, const Dims& index, const Dims& shape) const {
    const Scalar draw = m.load(key_, {1});
    const Scalar node = seed_ ? split_mix(word_like(draw, *seed_), word_like(draw, 0))
                              : split_mix(split_mix(m.load(key_, {0}), word_like(draw, 1)), word_like(draw, number_));
    return split_mix(split_mix(node, draw), cast(m.index(flatten_index(index, shape)), DType::UInt64));
  }

 private:
  std::optional<uint64_t> seed_;
  uint64_t number_;
  Value key_;
};

Source source_of(Builder& b, Call& call) {
  return {b, call.has("seed") ? std::optional(std::bit_cast<uint64_t>(call.real("seed"))) : std::nullopt};
}

// From 0 up to 1, in steps that `type` holds exactly. It uses the high bits.
Scalar fraction_of(Scalar bits, DType type) {
  const uint64_t digits = type == DType::Float64 ? 53 : 24;
  const Scalar steps = apply(Op::ShiftRight, bits, word_like(bits, 64 - digits));
  return cast(steps, type) * (1 / static_cast<double>(uint64_t{1} << digits));
}

DType float_type(Call& call, DType fallback) {
  const DType dtype = call.dtype("dtype", fallback);
  if (!is_float(dtype)) fail(ErrorKind::InvalidModel, "expected a float type for its numbers, got {}", name_of(dtype));
  return dtype;
}

Value uniform(Builder& b, Call& call, const Dims& shape, DType dtype) {
  const double low = call.real("low", 0);
  const double width = call.real("high", 1) - low;
  const Source source = source_of(b, call);
  return b.map(shape, [&](MapBuilder& m, const Dims& index) {
    return cast(fraction_of(source.bits(m, index, shape), widened(dtype)) * width + low, dtype);
  });
}

// Box and Muller's transform.
Value normal(Builder& b, Call& call, const Dims& shape, DType dtype) {
  const double mean = call.real("mean", 0);
  const double scale = call.real("scale", 1);
  const Source source = source_of(b, call);
  return b.map(shape, [&](MapBuilder& m, const Dims& index) {
    const Scalar bits = source.bits(m, index, shape);
    const Scalar radius = apply(Op::Sqrt, apply(Op::Log, 1.0 - fraction_of(bits, widened(dtype))) * -2.0);
    const Scalar angle = fraction_of(split_mix(bits, word_like(bits, 1)), widened(dtype)) * (2 * std::numbers::pi);
    return cast(radius * apply(Op::Cos, angle) * scale + mean, dtype);
  });
}

using Distribution = Value (*)(Builder&, Call&, const Dims&, DType);

template <Distribution kDraw>
Value lower_random(Builder& b, Call& call) {
  const Dims shape = ir::to_dims(call.integers("shape"));
  check_rank(shape.size());
  require_sizes(b, shape);
  return kDraw(b, call, shape, float_type(call, DType::Float32));
}

template <Distribution kDraw>
Value lower_random_like(Builder& b, Call& call) {
  return kDraw(b, call, b.shape(call.input(0)), float_type(call, b.dtype(call.input(0))));
}

Value lower_bernoulli(Builder& b, Call& call) {
  const Value chances = call.input(0);
  const Dims shape = b.shape(chances);
  const DType dtype = call.dtype("dtype", b.dtype(chances));
  const Source source = source_of(b, call);
  return b.map(shape, [&](MapBuilder& m, const Dims& index) {
    const Scalar chance = widen(m.load(chances, index));
    return cast(apply(Op::Less, fraction_of(source.bits(m, index, shape), chance.type()), chance), dtype);
  });
}

// A sample is the first class whose cumulative weight passes a random share of the total.
Value lower_multinomial(Builder& b, Call& call) {
  const Dims shape = shape_of_rank(b, call.input(0), "the input", 2, 2);
  const Dims samples{shape[0], check_positive("the sample size", call.integer("sample_size", 1))};
  require_readable(b, shape[1], samples);
  const DType dtype = call.dtype("dtype", DType::Int32);
  const Source source = source_of(b, call);
  // As in ONNX Runtime, NaN has no chance.
  const Value logits = ir::elementwise(b, {call.input(0)}, [](Scalars in) {
    return cast(select(apply(Op::IsNan, in[0]), constant_like(in[0], -kInfinity), in[0]), DType::Float64);
  });
  const Value weights = ir::softmax(b, logits, {1});
  const Value cumulative = ir::scan(b, Op::Add, weights, 1);
  const Value classes = b.map({samples[0], samples[1], shape[1]}, [&](MapBuilder& m, const Dims& i) {
    const Scalar total = m.load(cumulative, {i[0], shape[1] - 1});
    const Scalar share = fraction_of(source.bits(m, {i[0], i[1]}, samples), DType::Float64) * total;
    return select(apply(Op::Less, share, m.load(cumulative, {i[0], i[2]})), m.index(i[2]), m.index(shape[1] - 1));
  });
  return ir::cast(b, ir::reshape(b, ir::reduce(b, Op::Min, classes, {2}), samples), dtype);
}

Value lower_dropout(Builder& b, Call& call) {
  const Value x = call.input(0);
  const Dims shape = b.shape(x);
  call.ignore("ratio");
  call.ignore("is_test");
  if (!call.has_input(2) || call.integer_input(2, "training mode") == 0) {
    call.ignore("seed");
    call.ignore_input(1);
    if (call.wants_output(1)) call.set_output(1, ir::fill(b, shape, 1, call.opset() < 10 ? b.dtype(x) : DType::Bool));
    return x;
  }
  const DType wide = widened(b.dtype(x));
  const Value ratio =
      call.has_input(1) ? ir::cast(b, as_scalar(b, call.input(1), "ratio"), wide) : ir::fill(b, {}, 0.5, wide);
  const Source source(b, call.has("seed") ? std::optional(static_cast<uint64_t>(call.integer("seed"))) : std::nullopt);
  const int check = b.add_check("its ratio must be at least 0 and below 1");
  const Value is_kept = b.map(shape, [&](MapBuilder& m, const Dims& index) {
    const Scalar share = m.load(ratio, {});
    const Scalar is_share = apply(Op::And, apply(Op::LessEqual, 0.0, share), apply(Op::Less, share, 1.0));
    return apply(Op::LessEqual, m.checked(share, is_share, check), fraction_of(source.bits(m, index, shape), wide));
  });
  if (call.wants_output(1)) call.set_output(1, is_kept);
  return ir::elementwise(b, {x, is_kept, ratio}, [](Scalars in) {
    return cast(widen(in[0]) * cast(in[1], in[2].type()) / (1.0 - in[2]), in[0].type());
  });
}

constexpr Operator kRandomOperators[] = {
    {"Bernoulli", lower_bernoulli},
    {"Dropout", lower_dropout},
    {"Multinomial", lower_multinomial},
    {"RandomNormal", lower_random<normal>},
    {"RandomNormalLike", lower_random_like<normal>},
    {"RandomUniform", lower_random<uniform>},
    {"RandomUniformLike", lower_random_like<uniform>},
};

}  // namespace

Family random_operators() { return kRandomOperators; }

}  // namespace lw::onnx
