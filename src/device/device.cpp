#include "device/device.h"

namespace lw {

void check_output(const Tensor& output, const std::string& name, DType dtype, const Shape& shape) {
  if (output.dtype == dtype && output.shape == shape) return;
  fail(ErrorKind::InvalidInput, "output {}: expected {} {} for these inputs, got {}", quote(name), name_of(dtype),
       format_shape(shape), format_type(output));
}

void prepare_output(std::optional<Tensor>& output, const std::string& name, DType dtype, const Shape& shape) {
  if (output) {
    check_output(*output, name, dtype, shape);
  } else {
    output = Tensor::allocate(dtype, shape);
  }
}

}  // namespace lw
