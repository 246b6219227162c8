#include <limits>

#include "api/scorer.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/model_writer.h"
#include "support/tensors.h"
#include "support/threads.h"

namespace laneway::test {
namespace {

class BadInput : public DeviceTest {
 protected:
  // Both run and submit refuse the request, and the model goes on working.
  void expect_refusal(const Tensors& inputs, const Tensors& outputs, std::string_view phrase) {
    if (!model) model = scorer::load(runtime());
    EXPECT_TRUE(throws<InvalidInput>([&] { model->run(inputs, outputs); }, phrase));
    EXPECT_TRUE(scorer::works(*model));
    EXPECT_TRUE(throws<InvalidInput>([&] { model->submit(inputs, outputs).get(); }, phrase));
    EXPECT_TRUE(scorer::works(*model));
  }

  void expect_refusal(const Tensors& inputs, std::string_view phrase) { expect_refusal(inputs, {}, phrase); }

  std::optional<Model> model;
  const Tensors good = scorer::inputs(1);
  const NamedTensor ids{"ids", good["ids"]};
  const NamedTensor features{"features", good["features"]};
};
LANEWAY_TEST_ON_DEVICES(BadInput);

TEST_P(BadInput, Name) {
  expect_refusal({ids, {"feature", features.tensor}},
                 R"(unknown input "feature"; did you mean "features"? The model's inputs are "ids", "features")");
  expect_refusal({ids, {"two\nlines", features.tensor}}, R"(unknown input "two\x0alines")");
  expect_refusal({ids}, R"(input "features" is missing: expected float32 [batch, 16])");
  expect_refusal({ids, features, ids}, R"(input "ids" is given twice)");
}

TEST_P(BadInput, Type) {
  expect_refusal({{"ids", Tensor::allocate(DType::Int32, {3, 5})}, features},
                 R"(input "ids": expected int64 [batch, sequence], got int32 [3, 5])");
}

TEST_P(BadInput, Rank) {
  expect_refusal({{"ids", random_indices({3}, 1, 2)}, features}, "expected int64 [batch, sequence], got int64 [3]");
  expect_refusal({ids, {"features", random_floats({3, 16, 1}, 1)}}, "got float32 [3, 16, 1]");
}

TEST_P(BadInput, FixedSize) {
  expect_refusal({ids, {"features", random_floats({3, 17}, 1)}},
                 R"(input "features": expected float32 [batch, 16], got float32 [3, 17])");
}

TEST_P(BadInput, SizesThatDisagree) {
  expect_refusal({ids, {"features", random_floats({4, 16}, 1)}},
                 R"(input "features": expected batch=3 on axis 0, as in input "ids", got float32 [4, 16])");
}

TEST_P(BadInput, NullOrMisalignedData) {
  expect_refusal({ids, {"features", Tensor::wrap(nullptr, DType::Float32, {3, 16})}}, "null pointer");
  const std::vector<float> buffer(64);
  const void* odd = reinterpret_cast<const char*>(buffer.data()) + 1;
  expect_refusal({ids, {"features", Tensor::wrap(odd, DType::Float32, {3, 16})}}, "aligned to 4 bytes");
}

TEST_P(BadInput, IndexOutOfRange) {
  using Limits = std::numeric_limits<int64_t>;
  // 2^32 + 1 is in range once it is cut to 32 bits.
  const int64_t bad_ids[] = {scorer::kVocabulary, -scorer::kVocabulary - 1, 0x100000001, Limits::max(), Limits::min()};
  const auto out_of_range = [](int64_t id) { return "index " + std::to_string(id) + R"( in "ids" is out of range)"; };
  for (const int64_t id : bad_ids) expect_refusal(scorer::inputs_with_id(1, id), out_of_range(id));
  model->warm(good.shapes(), 1);
  for (const int64_t id : bad_ids) expect_refusal(scorer::inputs_with_id(1, id), out_of_range(id));
  EXPECT_TRUE(
      scorer::is_right(model->run(scorer::inputs_with_id(1, -scorer::kVocabulary)), scorer::inputs_with_id(1, 0)));
}

TEST_P(BadInput, AnIndexErrorReachesOnlyItsOwnCaller) {
  model = scorer::load(Runtime({.device = device(), .max_lanes = 2}));
  model->warm(good.shapes(), 1);
  on_threads(6, [&](uint32_t thread) {
    for (uint32_t seed = 0; seed < 30; ++seed) {
      if ((seed + thread) % 3 == 0) {
        EXPECT_THROW(model->run(scorer::inputs_with_id(seed, scorer::kVocabulary)), InvalidInput);
      } else {
        EXPECT_TRUE(scorer::works(*model, seed));
      }
    }
  });
}

TEST_P(BadInput, Outputs) {
  const Tensor scores = Tensor::allocate(DType::Float32, {3, 8});
  const Tensor pooled = Tensor::allocate(DType::Float32, {3, 16});
  expect_refusal(good, {{"score", scores}}, R"(unknown output "score"; did you mean "scores"?)");
  expect_refusal(good, {{"scores", scores}, {"scores", scores}}, R"(output "scores" is given twice)");
  expect_refusal(good, {{"scores", pooled}}, R"(output "scores": expected float32 [3, 8])");
  expect_refusal(good, {{"scores", Tensor::allocate(DType::Int8, {3, 8})}}, "got int8 [3, 8]");
  expect_refusal(good, {{"scores", Tensor::wrap(nullptr, DType::Float32, {3, 8})}}, "null pointer");
  expect_refusal(good, {{"pooled", pooled}, {"scores", Tensor::wrap(&pooled.values<float>()[24], {3, 8})}},
                 R"(output "scores" overlaps output "pooled")");
}

TEST_P(BadInput, WarmAndAllocateOutputsCheckTheirInputsToo) {
  model = scorer::load(runtime());
  for (const Tensors& inputs : {Tensors{ids}, Tensors{ids, {"features", random_floats({4, 16}, 1)}}}) {
    EXPECT_THROW(model->warm(inputs.shapes(), 1), InvalidInput);
    EXPECT_THROW(model->allocate_outputs(inputs), InvalidInput);
  }
  EXPECT_TRUE(scorer::works(*model));
}

TEST_P(BadInput, Models) {
  ModelWriter writer;
  writer.output("y", DType::Float32, writer.node("Frobnicate", {writer.input("x", DType::Float32, {1})}));
  const std::span whole(scorer::bytes());
  EXPECT_TRUE(throws<FileError>([&] { runtime().load(u8"no such folder/módel.onnx"); }, "módel.onnx"));
  EXPECT_TRUE(throws<InvalidModel>([&] { runtime().load(whole.first(whole.size() / 2)); }));
  EXPECT_TRUE(throws<InvalidModel>([&] { runtime().load(whole.first(0)); }));
  EXPECT_TRUE(throws<Unsupported>([&] { runtime().load(writer.bytes(), {.fallback = false}); }, "Frobnicate"));
  EXPECT_TRUE(scorer::works(scorer::load(runtime())));
}

TEST_P(BadInput, AShapeMayComeFromDeviceMemory) {
  ModelWriter writer;
  const std::string shape = writer.input("shape", DType::Int64, {2});
  const std::string x = writer.input("x", DType::Float32, {"rows", "columns"});
  writer.output("y", DType::Float32, writer.node("Neg", {writer.node("Reshape", {x, shape})}));
  writer.output("same_shape", DType::Int64, writer.node("Identity", {shape}));
  const Model steered = runtime().load(writer.bytes(), {.fallback = false});
  const Tensors inputs{{"x", random_floats({6, 4}, 1)}, {"shape", tensor_of<int64_t>({2}, {3, 8})}};
  const Tensors on_device = steered.allocate_outputs(inputs, Memory::Device);
  steered.run(inputs, on_device);
  const Tensors again = steered.run({{"x", on_device["y"]}, {"shape", on_device["same_shape"]}});
  EXPECT_TRUE(is_close(again["y"], random_floats({3, 8}, 1), 0));
  steered.enqueue(nullptr, inputs, on_device).wait();
  const Tensors misfit{{"x", inputs["x"]}, {"shape", tensor_of<int64_t>({2}, {5, 5})}};
  EXPECT_TRUE(throws<InvalidInput>([&] { steered.enqueue(nullptr, misfit, on_device).wait(); }, "Reshape node"));
}

}  // namespace
}  // namespace laneway::test
