#include "onnx/operators/dequantized_product.h"

#include <utility>

#include "onnx/operators/quantization.h"

namespace lw::onnx {
namespace {

// Through a few maps at most, as when an exporter quantises float weights in the graph.
bool is_from_constants(const Builder& b, Value x) {
  constexpr size_t kMostValues = 32;
  std::vector<Value> values{x};
  for (size_t i = 0; i < values.size(); ++i) {
    const ir::Node& node = b[values[i]];
    if (i == kMostValues || (node.as<ir::Constant>() == nullptr && node.as<ir::Map>() == nullptr)) return false;
    values.insert(values.end(), node.operands.begin(), node.operands.end());
  }
  return true;
}

// Takes (float(values) - float(zero)) * scale apart again, through any view of it.
class Dequantization {
 public:
  Dequantization(Builder& b, Value x) : b_(b), shape_(b.shape(x)) {
    MapBuilder m(b);
    const Scalar element = m.load(x, ir::loop_index(shape_));
    const ir::Instruction load = m[element];
    const auto* map = load.op == Op::Load && load.args.empty() ? b[load.target].as<ir::Map>() : nullptr;
    if (map == nullptr) return;
    const auto through = [&](int operand, const Dims& at, std::optional<Scalar> mask) {
      return m.load(b[load.target].operands[operand], at, mask);
    };
    body_ = m.finish(m.inline_body(map->body, load.index, through), operands_);
  }

  // Scale and zero point are scalars, or differ only along `axis`.
  std::optional<Quantized> match(std::optional<int> axis) {
    if (body_.size() < 2) return std::nullopt;
    int id = body_.size() - 1;
    if (body_[id].op == Op::Cast && is_half(body_[id].type)) id = body_[id].args[0];
    if (body_[id].type != DType::Float32) return std::nullopt;
    const auto peel = [&](Op op) {
      return body_[id].op == op ? std::optional(body_[std::exchange(id, body_[id].args[0])].args[1]) : std::nullopt;
    };
    const std::optional<int> scale = peel(Op::Mul);
    const std::optional<int> zero = peel(Op::Sub);
    is_float8_ = body_[id].op == Op::FromFloat8 && !zero;
    if ((body_[id].op != Op::Cast && !is_float8_) || !ir::is_byte(body_[body_[id].args[0]].type)) return std::nullopt;
    const DType type = body_[body_[id].args[0]].type;
    if (zero && !is_widened(body_[*zero], type)) return std::nullopt;

    const std::optional<Value> scales = scale ? parameter(*scale, axis) : ir::fill(b_, {}, 1, DType::Float32);
    const bool is_cast = zero && body_[*zero].op == Op::Cast;
    const std::optional<Value> zeros =
        is_cast ? parameter(body_[*zero].args[0], axis) : ir::fill(b_, {}, zero ? body_[*zero].constant.real : 0, type);
    if (!scales || !zeros) return std::nullopt;
    return Quantized{{extract(body_[id].args[0], shape_), *zeros}, *scales};
  }

  // Of what `match` has found: whether its values are codes of FP8.
  bool is_float8() const { return is_float8_; }

 private:
  bool is_widened(const ir::Instruction& in, DType type) const {
    if (in.op == Op::Cast) return body_[in.args[0]].type == type;
    return in.op == Op::Constant &&
           static_cast<double>(ir::number_of(in.constant.real, type).integer) == in.constant.real;
  }

  std::optional<Value> parameter(int id, std::optional<int> axis) {
    Dims shape;
    for (int i = 0; i < std::ssize(shape_); ++i) {
      if (!depends_on(body_, [&](const ir::Instruction& in) { return in.uses_variable(i); })[id]) continue;
      if (i != axis) return std::nullopt;
      shape = with(Dims(shape_.size(), 1), i, shape_[i]);
    }
    return extract(id, shape);
  }

  Value extract(int id, const Dims& shape) {
    const ir::Body part = body_.up_to(id);
    return b_.map(shape, [&](MapBuilder& m, Dims index) {
      index.resize(shape_.size());
      return m.inline_body(part, index, [&](int operand, const Dims& at, std::optional<Scalar> mask) {
        return m.load(operands_[operand], at, mask);
      });
    });
  }

  Builder& b_;
  Dims shape_;
  ir::Body body_;
  std::vector<Value> operands_;
  bool is_float8_ = false;
};

Value plain_product(Builder& b, Value x, Value weights, const std::optional<Convolution>& convolution, ir::Sums sums) {
  return convolution ? ir::convolution(b, x, weights, convolution->window, convolution->groups, sums)
                     : ir::matmul(b, x, weights, sums);
}

std::optional<Value> product_of_bytes(Builder& b, Value x, Value weights,
                                      const std::optional<Convolution>& convolution) {
  if (b.rank(x) < 2 || b.rank(weights) < 2 || b.dtype(x) != b.dtype(weights) || !is_from_constants(b, weights))
    return std::nullopt;
  Dequantization of_weights(b, weights);
  const std::optional<Quantized> right = of_weights.match(convolution ? 0 : b.rank(weights) - 1);
  if (!right) return std::nullopt;
  Dequantization of_x(b, x);
  const std::optional<Quantized> left = of_x.match({});
  if (!left || of_x.is_float8() != of_weights.is_float8()) return std::nullopt;
  const Value sums = of_x.is_float8()
                         ? plain_product(b, left->steps.values, right->steps.values, convolution, ir::Sums::OfFloat8)
                         : integer_product(b, left->steps, right->steps, convolution);
  Value scale = right->scale;
  if (convolution && b.rank(scale) > 0) scale = ir::reshape(b, scale, part(b.shape(scale), 0, b.rank(scale) - 1));
  return ir::cast(b, scale_sums(b, sums, left->scale, scale), b.dtype(x));
}

}  // namespace

Value real_product(Builder& b, Value x, Value weights, const std::optional<Convolution>& convolution) {
  if (const std::optional<Value> product = product_of_bytes(b, x, weights, convolution)) return *product;
  return plain_product(b, x, weights, convolution, ir::Sums::OwnType);
}

}  // namespace lw::onnx
