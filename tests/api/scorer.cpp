#include "api/scorer.h"

#include <cmath>

#include "support/model_writer.h"
#include "support/tensors.h"

namespace laneway::test::scorer {
namespace {

const Tensor& table() {
  static const Tensor values = random_floats({kVocabulary, kWidth}, 1001);
  return values;
}

const Tensor& weights() {
  static const Tensor values = random_floats({2 * kWidth, kClasses}, 1002, 0.2F);
  return values;
}

std::vector<std::byte> write_model() {
  ModelWriter writer;
  const auto ids = writer.input("ids", DType::Int64, {"batch", "sequence"});
  const auto features = writer.input("features", DType::Float32, {"batch", kWidth});
  const auto embedded = writer.node("Gather", {writer.constant(table()), ids});
  const auto pooled = writer.node("ReduceSum", {embedded, writer.ints({1})}, {{"keepdims", 0}});
  const auto joined = writer.node("Concat", {pooled, features}, {{"axis", 1}});
  const auto logits = writer.node("MatMul", {joined, writer.constant(weights())});
  writer.output("scores", DType::Float32, writer.node("Tanh", {logits}));
  writer.output("pooled", DType::Float32, pooled);
  return writer.bytes();
}

Tensors expected_outputs(const Tensors& inputs) {
  const int64_t batch = inputs["ids"].shape()[0];
  const int64_t sequence = inputs["ids"].shape()[1];
  const auto ids = inputs["ids"].values<int64_t>();
  const auto features = inputs["features"].values<float>();
  const auto rows = table().values<float>();
  const auto matrix = weights().values<float>();
  std::vector<float> pooled(batch * kWidth);
  std::vector<float> scores(batch * kClasses);
  for (int64_t row = 0; row < batch; ++row) {
    for (int64_t token = 0; token < sequence; ++token) {
      for (int64_t i = 0; i < kWidth; ++i) pooled[row * kWidth + i] += rows[ids[row * sequence + token] * kWidth + i];
    }
    for (int64_t column = 0; column < kClasses; ++column) {
      float logit = 0;
      for (int64_t i = 0; i < kWidth; ++i) {
        logit += pooled[row * kWidth + i] * matrix[i * kClasses + column];
        logit += features[row * kWidth + i] * matrix[(kWidth + i) * kClasses + column];
      }
      scores[row * kClasses + column] = std::tanh(logit);
    }
  }
  return {{"scores", tensor_of({batch, kClasses}, scores)}, {"pooled", tensor_of({batch, kWidth}, pooled)}};
}

}  // namespace

const std::vector<std::byte>& bytes() {
  static const std::vector<std::byte> encoded = write_model();
  return encoded;
}

Model load(const Runtime& runtime) { return runtime.load(bytes(), {.precision = "fp32"}); }

Tensors inputs(uint32_t seed, int64_t batch, int64_t sequence) {
  return {{"ids", random_indices({batch, sequence}, seed, kVocabulary)},
          {"features", random_floats({batch, kWidth}, seed)}};
}

Tensors inputs_with_id(uint32_t seed, int64_t id) {
  Tensors given = inputs(seed);
  given["ids"].values<int64_t>()[7] = id;
  return given;
}

testing::AssertionResult is_right(const Tensors& outputs, const Tensors& inputs, double tolerance) {
  return is_close(outputs, expected_outputs(inputs), tolerance);
}

testing::AssertionResult works(const Model& model, uint32_t seed) {
  const Tensors given = inputs(seed);
  return is_right(model.run(given), given);
}

}  // namespace laneway::test::scorer
