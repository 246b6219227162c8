// Matrix products.
#include <algorithm>

#include "onnx/operators/activation.h"
#include "onnx/operators/dequantized_product.h"
#include "onnx/operators/einsum.h"
#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

// With `batch_inside`, the first axis moves behind the batch axes. Then `transposed` swaps the last two.
Value oriented(Builder& b, Value x, bool transposed, bool batch_inside = false) {
  if (b.rank(x) < 2 || (!transposed && !batch_inside)) return x;
  std::vector<int> order = axis_range(0, b.rank(x));
  if (batch_inside) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (transposed) std::swap(order[order.size() - 2], order.back());
  return ir::transpose(b, x, order);
}

Value lower_matmul(Builder& b, Call& call) { return real_product(b, call.input(0), call.input(1)); }

Value lower_gemm(Builder& b, Call& call) {
  shape_of_rank(b, call.input(0), "A", 2, 2);
  shape_of_rank(b, call.input(1), "B", 2, 2);
  const Value left = oriented(b, call.input(0), call.flag("transA"));
  const Value right = oriented(b, call.input(1), call.flag("transB"));
  const Value product = scale_by(b, real_product(b, left, right), call.real("alpha", 1));
  const double beta = call.real("beta", 1);
  const std::optional<Value> addend = call.optional_input(2);
  if (!addend || beta == 0) return product;
  return ir::binary(b, Op::Add, product, stretch(b, scale_by(b, *addend, beta), b.shape(product), "C"));
}

Value lower_fused_gemm(Builder& b, Call& call) {
  std::vector<float> parameters;
  for (const std::string_view name : {"activation_alpha", "activation_beta"}) {
    if (call.has(name)) parameters.push_back(static_cast<float>(call.real(name)));
  }
  return activate(b, lower_gemm(b, call), call.string("activation"), parameters);
}

Value lower_fused_matmul(Builder& b, Call& call) {
  const Value left = oriented(b, call.input(0), call.flag("transA"), call.flag("transBatchA"));
  const Value right = oriented(b, call.input(1), call.flag("transB"), call.flag("transBatchB"));
  return scale_by(b, real_product(b, left, right), call.real("alpha", 1));
}

Value lower_einsum(Builder& b, Call& call) { return einsum(b, call.string("equation"), call.all_inputs()); }

constexpr Operator kProductOperators[] = {
    {"Einsum", lower_einsum},
    {"Gemm", lower_gemm},
    {"MatMul", lower_matmul},
    {"FusedGemm", lower_fused_gemm, kMicrosoft},
    {"FusedMatMul", lower_fused_matmul, kMicrosoft},
};

}  // namespace

Family product_operators() { return kProductOperators; }

}  // namespace lw::onnx
