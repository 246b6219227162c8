#include "api/heavy.h"

#include "support/model_writer.h"
#include "support/tensors.h"

namespace laneway::test {
namespace {

constexpr int64_t kWidth = 65536;
constexpr int64_t kKept = 4;
constexpr int64_t kEntries = 3_MiB / sizeof(float) / kKept;

}  // namespace

Heavy::Heavy(uint32_t seed, Rows rows) : rows_(rows), table_(random_floats({kEntries, kKept}, seed)) {
  ModelWriter writer;
  const auto x = writer.input("x", DType::Float32, {"batch", kWidth});
  const auto ids = writer.input("ids", DType::Int64, {"batch"});
  const auto kept = writer.node("Slice", {x, writer.ints({-kKept}), writer.ints({kWidth}), writer.ints({1})});
  auto y = writer.node("Add", {kept, writer.node("Gather", {writer.constant(table_), ids})});
  if (rows == kMixed) y = writer.node("CumSum", {y, writer.constant(tensor_of<int64_t>({}, {0}))});
  writer.output("y", DType::Float32, y);
  bytes_ = writer.bytes();
}

Tensors Heavy::inputs(uint32_t seed, int64_t batch, const Runtime* pinned_by) {
  const auto allocate = [&](DType dtype, const Shape& shape) {
    return pinned_by ? pinned_by->allocate(Memory::Pinned, dtype, shape) : Tensor::allocate(dtype, shape);
  };
  const Tensor x = allocate(DType::Float32, {batch, kWidth});
  const Tensor ids = allocate(DType::Int64, {batch});
  std::ranges::copy(random_indices({batch}, seed, kEntries).values<int64_t>(), ids.values<int64_t>().begin());
  const Tensor kept = random_floats({batch, kKept}, seed);
  for (int64_t row = 0; row < batch; ++row) {
    std::copy_n(&kept.values<float>()[row * kKept], kKept, &x.values<float>()[(row + 1) * kWidth - kKept]);
  }
  return {{"x", x}, {"ids", ids}};
}

testing::AssertionResult Heavy::is_right(const Tensors& outputs, const Tensors& inputs) const {
  const std::span x = inputs["x"].values<float>();
  const std::span ids = inputs["ids"].values<int64_t>();
  std::vector<float> y;
  for (int64_t row = 0; row < std::ssize(ids); ++row) {
    for (int64_t i = 0; i < kKept; ++i) {
      const float above = rows_ == kMixed && row > 0 ? y[y.size() - kKept] : 0;
      y.push_back(above + x[(row + 1) * kWidth - kKept + i] + table_.values<float>()[ids[row] * kKept + i]);
    }
  }
  return is_close(outputs["y"], tensor_of({std::ssize(ids), kKept}, y), 1e-4);
}

testing::AssertionResult Heavy::works(const Model& model, int64_t batch, uint32_t seed) const {
  const Tensors given = inputs(seed, batch);
  return is_right(model.run(given), given);
}

}  // namespace laneway::test
