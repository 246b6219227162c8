#include <array>
#include <cstring>

#include "api/gpu.h"
#include "api/scorer.h"
#include "support/errors.h"
#include "support/tensors.h"
#include "support/threads.h"

namespace laneway::test {
namespace {

// One request's way through the GPU: pinned memory, device memory, the model, device memory, pinned memory.
class RoundTrip {
 public:
  explicit RoundTrip(int64_t batch = 3)
      : batch_(batch),
        host_inputs_(clone(scorer::inputs(0, batch), Memory::Pinned)),
        inputs_(clone(host_inputs_, Memory::Device)),
        host_outputs_(clone({{"scores", random_floats({batch, scorer::kClasses}, 0)},
                             {"pooled", random_floats({batch, scorer::kWidth}, 0)}},
                            Memory::Pinned)),
        outputs_(clone(host_outputs_, Memory::Device)) {}

  const Tensors& inputs() const { return host_inputs_; }

  void fill(uint32_t seed) const {
    for (const auto& [name, tensor] : scorer::inputs(seed, batch_)) {
      std::memcpy(host_inputs_[name].data(), tensor.data(), tensor.bytes());
    }
  }

  void spoil_an_id() const { host_inputs_["ids"].values<int64_t>()[1] = scorer::kVocabulary; }

  Ticket enqueue(const Model& model, CUstream stream) const {
    copy(host_inputs_, inputs_, stream);
    Ticket ticket = model.enqueue(stream, inputs_, outputs_);
    copy(outputs_, host_outputs_, stream);
    return ticket;
  }

  testing::AssertionResult is_right() const { return scorer::is_right(host_outputs_, host_inputs_); }

 private:
  int64_t batch_;
  Tensors host_inputs_;
  Tensors inputs_;
  Tensors host_outputs_;
  Tensors outputs_;
};

using GpuMemory = GpuTest;
using GpuStreams = GpuTest;
using GpuCapture = GpuTest;

TEST_F(GpuMemory, RunTakesEveryKindOfMemoryInAndOut) {
  const Model model = scorer::load(runtime());
  uint32_t seed = 0;
  for (const bool warm : {false, true}) {
    if (warm) model.warm(scorer::inputs(0).shapes(), 1);
    for (const Memory in : {Memory::Host, Memory::Pinned, Memory::Device}) {
      for (const Memory out : {Memory::Host, Memory::Pinned, Memory::Device}) {
        const Tensors inputs = scorer::inputs(++seed);
        const Tensors outputs = model.allocate_outputs(inputs, out);
        model.run(clone(inputs, in), outputs);
        EXPECT_TRUE(scorer::is_right(clone(outputs, Memory::Host), inputs))
            << "from " << static_cast<int>(in) << " to " << static_cast<int>(out) << (warm ? ", warm" : "");
      }
    }
  }
}

TEST_F(GpuMemory, OneRequestMixesKindsAndWrapsPartsOfAllocations) {
  const Model model = scorer::load(runtime());
  const Tensors inputs = scorer::inputs(1);
  const Tensor block = runtime().allocate(Memory::Device, DType::Float32, {1024});
  // Aligned to their elements and no further.
  const Tensors features{{"features", Tensor::wrap(&block.values<float>()[1], {3, scorer::kWidth})}};
  const Tensors scores{{"scores", Tensor::wrap(&block.values<float>()[515], {3, scorer::kClasses})}};
  const Stream stream;
  copy({{"features", inputs["features"]}}, features, stream.get());
  synchronize(stream.get());
  const Tensors outputs = model.submit({{"ids", inputs["ids"]}, *features.begin()}, scores).get();
  EXPECT_TRUE(scorer::is_right(clone(outputs, Memory::Host), inputs));
}

TEST_F(GpuStreams, EightStreamsOverlapAndEachKeepsItsOrder) {
  const Model model = scorer::load(runtime());
  const std::array<Stream, 8> streams;
  std::vector<RoundTrip> trips;
  trips.reserve(3 * streams.size());
  for (size_t i = 0; i < 3 * streams.size(); ++i) trips.emplace_back(2 + i % 3);
  uint32_t seed = 0;
  for (size_t round = 0; round < 6; ++round) {
    if (round == 3) model.warm(trips[0].inputs().shapes(), 1);
    std::vector<Ticket> tickets;
    for (size_t i = 0; i < trips.size(); ++i) {
      trips[i].fill(++seed);
      tickets.push_back(trips[i].enqueue(model, streams[(i + round) % streams.size()].get()));
    }
    for (const Stream& stream : streams) synchronize(stream.get());
    for (size_t i = 0; i < trips.size(); ++i) {
      EXPECT_TRUE(tickets[i].ready());
      EXPECT_NO_THROW(tickets[i].wait());
      EXPECT_TRUE(trips[i].is_right());
    }
  }
}

TEST_F(GpuStreams, ThreadsEnqueueOnTheirOwnStreamsAndRunInBetween) {
  const Model model = scorer::load(runtime());
  model.warm(scorer::inputs(0).shapes(), 1);
  on_threads(8, [&](uint32_t thread) {
    const Context context(Context::kPrimary);
    const Stream stream;
    const RoundTrip trip;
    for (uint32_t seed = 100 * thread; seed < 100 * thread + 25; ++seed) {
      trip.fill(seed);
      EXPECT_NO_THROW(trip.enqueue(model, stream.get()));
      EXPECT_TRUE(scorer::works(model, seed + 50));
      synchronize(stream.get());
      EXPECT_TRUE(trip.is_right());
    }
  });
}

TEST_F(GpuStreams, TheDefaultStreamsServeToo) {
  const Model model = scorer::load(runtime());
  const RoundTrip trip;
  uint32_t seed = 0;
  for (const bool warm : {false, true}) {
    if (warm) model.warm(trip.inputs().shapes(), 1);
    for (CUstream stream : {CUstream{}, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD}) {
      trip.fill(++seed);
      trip.enqueue(model, stream);
      synchronize(stream);
      EXPECT_TRUE(trip.is_right());
    }
  }
}

TEST_F(GpuStreams, TheTicketWaitsForPinnedOutputsAndUnnamedOnesAreDropped) {
  const Model model = scorer::load(runtime());
  const Tensors inputs = clone(scorer::inputs(1), Memory::Pinned);
  const Tensor scores = runtime().allocate(Memory::Pinned, DType::Float32, {3, scorer::kClasses});
  const Stream stream;
  model.enqueue(stream.get(), inputs, {{"scores", scores}}).wait();
  const Tensor seen =
      tensor_of(scores.shape(), std::vector(scores.values<float>().begin(), scores.values<float>().end()));
  EXPECT_TRUE(scorer::is_right({{"scores", seen}, {"pooled", model.run(inputs)["pooled"]}}, inputs));
}

TEST_F(GpuStreams, AStalledStreamBlocksNeitherEnqueueNorRun) {
  const Model model = scorer::load(Runtime({.device = "cuda", .max_lanes = 1}));
  const Stream stream;
  const std::array<RoundTrip, 3> trips;
  // Loading code and allocating may wait for the whole device, so all of that happens first.
  model.warm(trips[0].inputs().shapes(), 1);
  for (const RoundTrip& trip : trips) {
    trip.enqueue(model, stream.get());
    ASSERT_TRUE(scorer::works(model));
  }
  synchronize(stream.get());

  std::vector<Ticket> tickets;
  {
    const Stall stall(stream.get());
    for (uint32_t i = 0; i < trips.size(); ++i) {
      trips[i].fill(10 + i);
      tickets.push_back(trips[i].enqueue(model, stream.get()));
    }
    ASSERT_FALSE(stall.timed_out()) << "enqueue waited for the stream";
    for (uint32_t seed = 20; seed < 25; ++seed) EXPECT_TRUE(scorer::works(model, seed));
    ASSERT_FALSE(stall.timed_out()) << "run waited for the caller's stream";
    for (const Ticket& ticket : tickets) EXPECT_FALSE(ticket.ready());
    for (const RoundTrip& trip : trips) EXPECT_FALSE(trip.is_right());
  }
  for (const Ticket& ticket : tickets) EXPECT_NO_THROW(ticket.wait());
  for (const RoundTrip& trip : trips) EXPECT_TRUE(trip.is_right());
}

TEST_F(GpuStreams, ATicketCarriesItsOwnIndexErrorAndNoOther) {
  const Model model = scorer::load(runtime());
  const Stream stream;
  const std::array<RoundTrip, 3> trips;
  for (const bool warm : {false, true}) {
    if (warm) model.warm(trips[0].inputs().shapes(), 1);
    for (uint32_t i = 0; i < trips.size(); ++i) trips[i].fill(i + (warm ? 10 : 20));
    trips[1].spoil_an_id();
    const Ticket before = trips[0].enqueue(model, stream.get());
    const Ticket bad = trips[1].enqueue(model, stream.get());
    const Ticket after = trips[2].enqueue(model, stream.get());
    synchronize(stream.get());
    EXPECT_NO_THROW(after.wait());
    for (int i = 0; i < 2; ++i) EXPECT_TRUE(throws<InvalidInput>([&] { bad.wait(); }, "Gather"));
    EXPECT_NO_THROW(before.wait());
    EXPECT_TRUE(trips[0].is_right());
    EXPECT_TRUE(trips[2].is_right());
  }
}

TEST_F(GpuStreams, EnqueueStagesPageableMemoryAndRefusesWrongOutputs) {
  const Model model = scorer::load(runtime());
  const Stream stream;
  const Tensors inputs = clone(scorer::inputs(1), Memory::Pinned);
  const Tensors outputs = model.allocate_outputs(inputs, Memory::Pinned);
  const auto refuses = [&](const Tensors& in, const Tensors& out, std::string_view phrase) {
    return throws<InvalidInput>([&] { model.enqueue(stream.get(), in, out); }, phrase);
  };
  model.enqueue(stream.get(), scorer::inputs(1), outputs).wait();
  EXPECT_TRUE(scorer::is_right(outputs, inputs));
  const Tensors pageable = model.allocate_outputs(inputs, Memory::Host);
  model.enqueue(stream.get(), inputs, pageable);
  EXPECT_TRUE(scorer::is_right(pageable, inputs));
  EXPECT_TRUE(refuses(inputs, {{"scores", outputs["pooled"]}}, "expected float32 [3, 8]"));
  model.enqueue(stream.get(), inputs, outputs).wait();
  EXPECT_TRUE(scorer::is_right(outputs, inputs));
}

TEST_F(GpuStreams, WorkInFlightOutlivesItsTicketModelAndRuntime) {
  const Stream stream;
  const RoundTrip trip(4096);
  trip.fill(1);
  {
    const Model model = scorer::load(Runtime({.device = "cuda"}));
    for (int i = 0; i < 50; ++i) trip.enqueue(model, stream.get());
  }
  synchronize(stream.get());
  EXPECT_TRUE(trip.is_right());
}

TEST_F(GpuCapture, TheCallersGraphReplaysWithNewDataWhetherOrNotTheModelIsWarm) {
  const Stream stream;
  const RoundTrip trip;
  uint32_t seed = 0;
  for (const bool warm : {false, true}) {
    const Model model = scorer::load(Runtime({.device = "cuda"}));
    if (warm) model.warm(trip.inputs().shapes(), 1);
    const Graph graph(stream.get(), [&] { trip.enqueue(model, stream.get()); });
    for (int i = 0; i < 4; ++i) {
      trip.fill(++seed);
      graph.launch(stream.get());
      EXPECT_TRUE(scorer::works(model, 100 + seed));
      synchronize(stream.get());
      EXPECT_TRUE(trip.is_right());
    }
  }
}

TEST_F(GpuCapture, GraphsCapturedOnOneStreamRunSideBySide) {
  const Model model = scorer::load(runtime());
  const std::array<Stream, 2> streams;
  const std::array trips{RoundTrip(2048), RoundTrip(2048)};
  CUstream captured = streams[0].get();
  const Graph first(captured, [&] { trips[0].enqueue(model, captured); });
  const Graph second(captured, [&] { trips[1].enqueue(model, captured); });
  for (uint32_t seed = 1; seed < 10; seed += 2) {
    trips[0].fill(seed);
    trips[1].fill(seed + 1);
    for (int i = 0; i < 20; ++i) {
      first.launch(streams[0].get());
      second.launch(streams[1].get());
    }
    for (const Stream& stream : streams) synchronize(stream.get());
    for (const RoundTrip& trip : trips) EXPECT_TRUE(trip.is_right());
  }
}

TEST_F(GpuCapture, TheGraphOutlivesTheModelAndTheRuntime) {
  const Stream stream;
  const RoundTrip trip;
  std::optional<Model> model = scorer::load(Runtime({.device = "cuda"}));
  const Graph graph(stream.get(), [&] { trip.enqueue(*model, stream.get()); });
  model.reset();
  // Had the weights or the arena been freed, these would take their place.
  std::vector<Tensors> noise;
  for (int64_t size = 64; size <= 1 << 20; size *= 2) {
    noise.push_back(clone({{"noise", random_floats({size}, 1)}}, Memory::Device));
  }
  for (uint32_t seed = 1; seed < 4; ++seed) {
    trip.fill(seed);
    graph.launch(stream.get());
    synchronize(stream.get());
    EXPECT_TRUE(trip.is_right());
  }
}

TEST_F(GpuCapture, TheTicketReportsOnTheLatestLaunch) {
  const Model model = scorer::load(runtime());
  const Stream stream;
  const RoundTrip trip;
  std::optional<Ticket> ticket;
  const Graph graph(stream.get(), [&] { ticket = trip.enqueue(model, stream.get()); });
  uint32_t seed = 0;
  for (const bool bad : {false, true, false}) {
    trip.fill(++seed);
    if (bad) trip.spoil_an_id();
    graph.launch(stream.get());
    synchronize(stream.get());
    if (bad) {
      EXPECT_TRUE(throws<InvalidInput>([&] { ticket->wait(); }, "Gather"));
    } else {
      EXPECT_NO_THROW(ticket->wait());
      EXPECT_TRUE(trip.is_right());
    }
  }
}

TEST_F(GpuCapture, ARefusedRequestLeavesTheCaptureIntact) {
  const Model model = scorer::load(runtime());
  const Stream stream;
  const RoundTrip trip;
  const Graph graph(stream.get(), [&] {
    EXPECT_THROW(model.enqueue(stream.get(), scorer::inputs(1), {}), InvalidInput);
    trip.enqueue(model, stream.get());
  });
  trip.fill(2);
  graph.launch(stream.get());
  synchronize(stream.get());
  EXPECT_TRUE(trip.is_right());
}

}  // namespace
}  // namespace laneway::test
