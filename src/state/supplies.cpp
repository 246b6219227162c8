#include "state/supplies.h"

#include "ir/arithmetic.h"
#include "ir/ops.h"

namespace lw::state {
namespace {

template <typename Size>
std::vector<Size> supplied_shape(Supply supply, const TensorInfo& declared, const Lengths<Size>& lengths) {
  std::vector<Size> shape;
  shape.reserve(declared.shape.size());
  for (const int64_t size : declared.shape) shape.push_back(size < 0 ? 1 : size);
  if (supply == Supply::HasPast || declared.shape.back() >= 0) return shape;
  shape.back() = supply == Supply::Mask        ? lengths.past + lengths.fresh
                 : supply == Supply::Positions ? lengths.fresh
                                               : lengths.encoded;
  return shape;
}

}  // namespace

Tensor supplied_tensor(Supply supply, const TensorInfo& declared, const Lengths<int64_t>& lengths) {
  Tensor tensor = Tensor::allocate(declared.dtype, supplied_shape(supply, declared, lengths));
  const bool is_zero = supply == Supply::HasPast && lengths.position == 0;
  std::vector numbers(tensor.count(), ir::number_of(is_zero ? 0 : 1, tensor.dtype));
  for (int64_t i = 0; supply == Supply::Positions && i < tensor.count(); ++i)
    numbers[i] = ir::number_of(static_cast<double>(lengths.position + i % tensor.shape.back()), tensor.dtype);
  ir::store_elements(numbers, tensor.data, tensor.dtype, 0);
  return tensor;
}

ir::Value supplied_value(ir::Builder& b, Supply supply, const TensorInfo& declared, const Lengths<ir::Expr>& lengths) {
  const ir::Dims shape = supplied_shape(supply, declared, lengths);
  if (supply != Supply::Positions)
    return ir::fill(b, shape, supply == Supply::HasPast && lengths.position == 0 ? 0 : 1, declared.dtype);
  return b.map(shape, [&](ir::MapBuilder& m, const ir::Dims& index) {
    return cast(m.index(lengths.position + index.back()), declared.dtype);
  });
}

}  // namespace lw::state
