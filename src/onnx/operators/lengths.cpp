#include "onnx/operators/lengths.h"

namespace lw::onnx {

Value bounded_input(Builder& b, Call& call, size_t position, const std::optional<Expr>& most) {
  const Value x = call.input(position);
  if (is_float(b.dtype(x)))
    fail(ErrorKind::InvalidModel, "input {} is {}; expected integers", position, name_of(b.dtype(x)));
  const std::string expected = !most              ? "0 or more"
                               : most->constant() ? text("0 to {}", most->constant_term())
                                                  : "0 to the length of the sequence";
  const int check =
      b.add_check(text("{{}} in \"{}\" is out of range; expected {}", call.input_name(position), expected));
  return b.map(b.shape(x), [&](MapBuilder& m, const Dims& index) {
    const Scalar element = m.load(x, index);
    Scalar holds = apply(Op::LessEqual, 0.0, element);
    if (most) holds = apply(Op::And, holds, apply(Op::LessEqual, cast(element, DType::Int64), m.index(*most)));
    return m.checked(element, holds, check, element);
  });
}

}  // namespace lw::onnx
