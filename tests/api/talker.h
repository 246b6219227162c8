// A decoder of one layer, with a past.
#pragma once

#include "support/model_writer.h"
#include "support/tensors.h"

namespace laneway::test::talker {

constexpr int64_t kVocabulary = 24;
constexpr int64_t kWidth = 16;

inline std::vector<std::byte> write() {
  ModelWriter writer(23);
  const std::string ids = writer.input("input_ids", DType::Int64, {1, "tokens"});
  const auto embedded = [&](uint32_t seed) {
    return writer.node("Gather", {writer.constant(random_floats({1, kVocabulary, kWidth}, seed, 2)), ids},
                       {{"axis", int64_t{1}}});
  };
  const auto past = [&](const char* name) { return writer.input(name, DType::Float32, {1, 1, "past", kWidth}); };
  const std::vector<std::string> results = writer.node_with_outputs(
      3, "Attention", {embedded(1), embedded(2), embedded(3), "", past("past_key"), past("past_value")},
      {{"is_causal", int64_t{1}}});
  const std::string mixed = writer.node("Squeeze", {results[0], writer.ints({1})});
  writer.output("logits", DType::Float32,
                writer.node("MatMul", {mixed, writer.constant(random_floats({kWidth, kVocabulary}, 4))}));
  writer.output("present_key", DType::Float32, results[1]);
  writer.output("present_value", DType::Float32, results[2]);
  return writer.bytes();
}

inline Tensors inputs_for(const std::vector<int64_t>& tokens) {
  return {{"input_ids", tensor_of({1, std::ssize(tokens)}, tokens)}};
}

// Those of the last token, from one run without a past.
inline Tensor logits_after(const Model& model, const std::vector<int64_t>& tokens) {
  Tensors inputs = inputs_for(tokens);
  for (const char* name : {"past_key", "past_value"})
    inputs.add(name, Tensor::allocate(DType::Float32, {1, 1, 0, kWidth}));
  const Tensors outputs = model.run(inputs);
  const std::span last = outputs["logits"].values<float>().last(kVocabulary);
  return tensor_of({1, 1, kVocabulary}, std::vector(last.begin(), last.end()));
}

}  // namespace laneway::test::talker
