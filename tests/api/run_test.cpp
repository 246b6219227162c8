#include <array>

#include "api/scorer.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/model_writer.h"
#include "support/tensors.h"
#include "support/threads.h"

namespace laneway::test {
namespace {

using Api = DeviceTest;
LANEWAY_TEST_ON_DEVICES(Api);

TEST_P(Api, DescribesTheModel) {
  const Model model = scorer::load(runtime());
  EXPECT_EQ(runtime().device(), device() == "cuda" ? "cuda:0" : device());
  ASSERT_EQ(model.inputs().size(), 2U);
  const TensorInfo& features = model.inputs()[1];
  EXPECT_EQ(features.name, "features");
  EXPECT_EQ(features.dtype, DType::Float32);
  EXPECT_EQ(features.shape, (Shape{-1, scorer::kWidth}));
  EXPECT_EQ(features.dim_names, (std::vector<std::string>{"batch", ""}));
  ASSERT_EQ(model.outputs().size(), 2U);
  EXPECT_EQ(model.outputs()[0].name, "scores");
  EXPECT_EQ(model.outputs()[0].shape, (Shape{-1, scorer::kClasses}));
}

TEST_P(Api, TakesInputsInAnyOrderAndGivesOutputsInTheModels) {
  const Tensors inputs = scorer::inputs(1);
  const Tensors outputs = scorer::load(runtime()).run({{"features", inputs["features"]}, {"ids", inputs["ids"]}});
  EXPECT_TRUE(scorer::is_right(outputs, inputs));
  EXPECT_FALSE(scorer::is_right(outputs, scorer::inputs(2)));
  EXPECT_EQ(outputs[0].data(), outputs["scores"].data());
  EXPECT_EQ(outputs[1].data(), outputs["pooled"].data());
}

TEST_P(Api, WritesIntoTheCallersOutputsAndAllocatesTheRest) {
  constexpr float kFence = 12345;
  std::vector<float> buffer(3 * scorer::kWidth + 2, kFence);
  const Tensors inputs = scorer::inputs(1);
  const Tensors outputs =
      scorer::load(runtime()).run(inputs, {{"pooled", Tensor::wrap(&buffer[1], {3, scorer::kWidth})}});
  EXPECT_EQ(outputs["pooled"].data(), &buffer[1]);
  EXPECT_TRUE(scorer::is_right(outputs, inputs));
  EXPECT_EQ(buffer.front(), kFence);
  EXPECT_EQ(buffer.back(), kFence);
}

TEST_P(Api, AllocatesOutputsThatARunAccepts) {
  const Model model = scorer::load(runtime());
  const Tensors inputs = scorer::inputs(1, 7, 2);
  for (const Memory memory : {Memory::Host, Memory::Pinned}) {
    const Tensors outputs = model.allocate_outputs(inputs, memory);
    model.run(inputs, outputs);
    EXPECT_TRUE(scorer::is_right(outputs, inputs));
  }
}

TEST_P(Api, ResultsStayValidThroughLaterRunsOfChangingShapes) {
  const Model model = scorer::load(runtime());
  const std::vector<std::array<int64_t, 2>> shapes{{1, 1},   {4, 9}, {1, 1},    {33, 2},
                                                   {2, 129}, {4, 9}, {1000, 3}, {4, 9}};
  std::vector<std::pair<Tensors, Tensors>> runs;
  for (int round = 0; round < 3; ++round) {
    for (const auto [batch, sequence] : shapes) {
      const Tensors inputs = scorer::inputs(runs.size(), batch, sequence);
      runs.emplace_back(inputs, model.run(inputs));
    }
  }
  for (const auto& [inputs, outputs] : runs) EXPECT_TRUE(scorer::is_right(outputs, inputs));
}

TEST_P(Api, RunsAnEmptyBatchAndAnEmptySequence) {
  const Model model = scorer::load(runtime());
  const Tensors no_rows{{"ids", Tensor::wrap(nullptr, DType::Int64, {0, 5})},
                        {"features", Tensor::wrap(nullptr, DType::Float32, {0, scorer::kWidth})}};
  for (const Tensors& inputs : {no_rows, scorer::inputs(1, 2, 0)}) {
    EXPECT_TRUE(scorer::is_right(model.run(inputs), inputs));
    model.warm(inputs.shapes(), 1);
    for (int i = 0; i < 2; ++i) EXPECT_TRUE(scorer::is_right(model.run(inputs), inputs));
  }
  EXPECT_TRUE(scorer::works(model));
}

TEST_P(Api, RunsScalars) {
  ModelWriter writer;
  const auto x = writer.input("x", DType::Int32, {});
  writer.output("square", DType::Int32, writer.node("Mul", {x, x}));
  const int32_t seven = 7;
  const Tensors outputs = runtime().load(writer.bytes()).run({{"x", Tensor::wrap(&seven, {})}});
  EXPECT_TRUE(is_close(outputs["square"], tensor_of<int32_t>({}, {49}), 0));
}

TEST_P(Api, WarmRunsSeeNewDataAndSurviveALargerShape) {
  const Model model = scorer::load(runtime());
  model.warm(scorer::inputs(0).shapes(), 1);
  for (uint32_t seed = 1; seed < 5; ++seed) EXPECT_TRUE(scorer::works(model, seed));
  // On a GPU the arena grows by whole pages, so it takes megabytes to make it grow.
  const Tensors large = scorer::inputs(5, device() == "cuda" ? 40000 : 400, 2);
  EXPECT_TRUE(scorer::is_right(model.run(large), large));
  for (uint32_t seed = 6; seed < 9; ++seed) EXPECT_TRUE(scorer::works(model, seed));
}

TEST_P(Api, EveryPrecisionTakesAndGivesTheModelsTypes) {
  const Tensors inputs = scorer::inputs(1);
  for (const auto& [precision, tolerance] : {std::pair{"default", 1e-2}, {"fp16", 3e-2}, {"bf16", 3e-2}}) {
    const Model model = runtime().load(scorer::bytes(), {.precision = precision});
    EXPECT_TRUE(scorer::is_right(model.run(inputs), inputs, tolerance)) << precision;
  }
}

TEST_P(Api, EachOfManyThreadsGetsItsOwnResults) {
  constexpr uint32_t kRuns = 40;
  const Runtime few_lanes({.device = device(), .max_lanes = 3});
  const std::array models{scorer::load(few_lanes), scorer::load(few_lanes)};
  models[0].warm(scorer::inputs(0, 1, 5).shapes(), 1);
  on_threads(16, [&](uint32_t thread) {
    for (uint32_t i = 0; i < kRuns; ++i) {
      const Model& model = models[i % 2];
      const Tensors inputs = scorer::inputs(thread * kRuns + i, 1 + thread % 3, 5);
      EXPECT_TRUE(scorer::is_right(i % 5 == 0 ? model.submit(inputs).get() : model.run(inputs), inputs));
    }
  });
}

TEST_P(Api, ManyFuturesEachGiveTheirOwnResultsOrAreCancelled) {
  constexpr uint32_t kRequests = 60;
  const Model model = scorer::load(runtime());
  std::vector<Future> futures;
  std::vector<bool> cancelled;
  for (uint32_t seed = 0; seed < kRequests; ++seed) {
    futures.push_back(model.submit(scorer::inputs(seed)));
    cancelled.push_back(seed % 2 == 1 && futures.back().cancel());
  }
  for (uint32_t seed = 0; seed < kRequests; ++seed) {
    ASSERT_TRUE(futures[seed].wait_for(std::chrono::minutes(1)));
    EXPECT_FALSE(futures[seed].cancel());
    if (cancelled[seed]) {
      EXPECT_THROW(futures[seed].get(), Cancelled);
    } else {
      EXPECT_TRUE(scorer::is_right(futures[seed].get(), scorer::inputs(seed)));
    }
  }
  EXPECT_EQ(futures[0].get()[0].data(), futures[0].get()[0].data());
}

TEST_P(Api, ObjectsMayBeDestroyedInAnyOrderWithWorkInFlight) {
  enum Part : uint8_t { kRuntime, kModel, kTensors, kFutures };
  std::array order{kRuntime, kModel, kTensors, kFutures};
  do {
    std::optional<Runtime> own(std::in_place, RuntimeOptions{.device = device(), .max_lanes = 2});
    std::optional<Model> model = scorer::load(*own);
    Tensors inputs = scorer::inputs(1);
    Tensors outputs = model->allocate_outputs(inputs, Memory::Pinned);
    std::vector<Future> futures;
    for (const Tensors& given : {Tensors(), Tensors(), Tensors(), outputs})
      futures.push_back(model->submit(inputs, given));
    for (const Part part : order) {
      if (part == kRuntime) own.reset();
      if (part == kModel) model.reset();
      if (part == kTensors) inputs = outputs = {};
      if (part == kFutures && order.back() == kFutures) {
        EXPECT_TRUE(scorer::is_right(futures.back().get(), scorer::inputs(1)));
      }
      if (part == kFutures) futures.clear();
      if (model && futures.empty()) {
        EXPECT_TRUE(scorer::works(*model));
      }
    }
  } while (std::ranges::next_permutation(order).found);
}

TEST(ApiWithoutStreams, EnqueueRunsAtOnce) {
  const Model model = scorer::load(shared_runtime("reference"));
  const Tensors inputs = scorer::inputs(1);
  const Tensors outputs = model.allocate_outputs(inputs, Memory::Device);
  const Ticket ticket = model.enqueue(nullptr, inputs, outputs);
  EXPECT_TRUE(ticket.ready());
  EXPECT_TRUE(scorer::is_right(outputs, inputs));
  EXPECT_NO_THROW(ticket.wait());
  EXPECT_THROW(model.enqueue(nullptr, scorer::inputs_with_id(1, scorer::kVocabulary), outputs), InvalidInput);
}

}  // namespace
}  // namespace laneway::test
