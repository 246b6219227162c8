#include <cstring>

#include "api/finder.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/tensors.h"
#include "support/threads.h"

namespace laneway::test {
namespace {

using Pipelines = DeviceTest;
LANEWAY_TEST_ON_DEVICES(Pipelines);

TEST_P(Pipelines, GiveARowForEachObjectFromManyThreadsInATightBudget) {
  const Runtime own({.device = device(), .memory_budget = 1_GiB});
  const Pipeline pipeline = finder::create(own);
  own.set_memory_budget(own.stats().device_bytes + 2_MiB + 64_KiB);
  on_threads(6, [&](uint32_t seed) {
    for (const int64_t objects : {0, 1, 7, 16}) {
      const Tensors inputs = finder::inputs(objects, seed);
      const Tensors outputs = seed % 2 == 0 ? pipeline.run(inputs) : pipeline.submit(inputs).get();
      EXPECT_TRUE(finder::is_right(outputs, objects, seed));
      EXPECT_EQ(outputs["labels"].shape(), (Shape{std::min(objects, finder::kMost), 1}));
    }
  });
  EXPECT_EQ(own.stats().tensor_bytes, 0U);
}

TEST_P(Pipelines, OnAStreamGiveTheMostRowsAndTheCount) {
  const Pipeline pipeline = finder::create(runtime());
  for (const int64_t objects : {0, 5, 16}) {
    Tensors pinned;
    for (const auto& [name, tensor] : finder::inputs(objects, objects)) {
      pinned.add(name, runtime().allocate(Memory::Pinned, tensor.dtype(), tensor.shape()));
      std::memcpy(pinned[name].data(), tensor.data(), tensor.bytes());
    }
    const Tensors outputs = pipeline.allocate_outputs(pinned, Memory::Pinned);
    EXPECT_EQ(outputs["labels"].shape(), (Shape{finder::kMost, 1}));
    pipeline.enqueue(nullptr, pinned, outputs).wait();
    EXPECT_TRUE(finder::is_right(outputs, objects, objects));
  }
}

TEST_P(Pipelines, CallAFunctionAlsoOnAStream) {
  const auto alive = std::make_shared<int>();
  const auto reversed = [alive](const std::vector<Tensor>& inputs) -> std::vector<Tensor> {
    const std::span<const float> values = inputs[0].values<float>();
    if (values.size() == 1) throw std::runtime_error("too few");
    return {tensor_of<float>(inputs[0].shape(), {values.rbegin(), values.rend()})};
  };
  {
    const Wire x = steps::input("x", DType::Float32, {1, -1});
    const Wire y = steps::function("reversed", reversed, {x}, {DType::Float32})[0];
    const Pipeline pipeline(runtime(), {{"best", steps::top_k(y, 1).indices}});
    const Tensors inputs{{"x", tensor_of<float>({1, 3}, {5, 1, 2})}};
    EXPECT_TRUE(throws<InvalidInput>(
        [&] {
          pipeline.run({{"x", random_floats({1, 1}, 0)}});
        },
        "\"reversed\": too few"));
    EXPECT_EQ(pipeline.run(inputs)["best"].values<int64_t>()[0], 2);
    const Tensor best = tensor_of<int64_t>({1, 1}, {0});
    pipeline.enqueue(nullptr, inputs, {{"best", best}}).wait();
    EXPECT_EQ(best.values<int64_t>()[0], 2);
    EXPECT_EQ(alive.use_count(), 3);
  }
  EXPECT_EQ(alive.use_count(), 2);
}

TEST(PipelineInC, RefusesWhatMakesNoSenseAndLeavesItsResults) {
  const Wire frame = steps::image("frame");
  const laneway_wire* const input = frame.handle();
  std::array<laneway_wire*, 2> outputs{};
  const auto refusal = [&](const char* step, laneway_option option, size_t input_count, size_t output_count) {
    EXPECT_EQ(laneway_wire_step(step, &option, 1, &input, input_count, outputs.data(), output_count),
              LANEWAY_INVALID_ARGUMENT);
    EXPECT_EQ(outputs[0], nullptr);
    return std::string(laneway_last_error());
  };
  EXPECT_EQ(refusal("resise", {"size", "8"}, 1, 2), R"(unknown step "resise"; did you mean "resize"?)");
  EXPECT_EQ(refusal("normalize", {"sdt", "8"}, 1, 1), R"(normalize: unknown option "sdt"; did you mean "std"?)");
  EXPECT_EQ(refusal("letterbox", {"fill", "8"}, 1, 2), R"(letterbox: the option "size" is missing)");
  EXPECT_EQ(refusal("resize", {"size", "8"}, 0, 2), "resize: expected 1 inputs, got 0");
  EXPECT_EQ(refusal("resize", {"size", "8"}, 1, 1), "resize has 2 outputs, not 1");
  EXPECT_EQ(refusal(nullptr, {"size", "8"}, 1, 2), "step is null");
  EXPECT_TRUE(throws<InvalidArgument>([] { steps::input("x", DType::Float32, {-2}); }, "negative size"));
}

}  // namespace
}  // namespace laneway::test
