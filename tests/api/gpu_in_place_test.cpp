// Device tensors that kernels use in place or that share one copy, under graphs that name their addresses.
#include <array>

#include "api/gpu.h"
#include "support/model_writer.h"
#include "support/tensors.h"
#include "support/threads.h"

namespace laneway::test {
namespace {

constexpr int64_t kFeatures = 256;

Tensors on_host(const Tensors& tensors) { return clone(tensors, Memory::Host); }

// Steps read `x` and `first` after `first` has been written. Few rows split the depth over a cluster.
std::vector<std::byte> skip_connections() {
  ModelWriter writer;
  const auto layer = [&](const std::string& x, uint32_t seed) {
    return writer.node("MatMul", {x, writer.constant(random_floats({kFeatures, kFeatures}, seed, 0.1F))});
  };
  const auto x = writer.input("x", DType::Float32, {"rows", kFeatures});
  const auto first = writer.node("Tanh", {layer(x, 1)});
  writer.output("first", DType::Float32, first);
  writer.output("last", DType::Float32, writer.node("Add", {layer(layer(first, 2), 3), x}));
  return writer.bytes();
}

class GpuInPlace : public GpuTest {
 protected:
  static Model load(const std::vector<std::byte>& bytes, const char* graphs = "on") {
    return Runtime({.device = "cuda", .graphs = graphs}).load(bytes, {.precision = "fp32"});
  }

  static Tensors rows(int64_t count, uint32_t seed) { return {{"x", random_floats({count, kFeatures}, seed)}}; }

  CUstream stream() {
    if (!stream_) stream_.emplace();
    return stream_->get();
  }

 private:
  std::optional<Stream> stream_;
};

TEST_F(GpuInPlace, GraphsFollowTheAddressesOfRequestsInFlight) {
  const Model plain = load(skip_connections(), "off");
  const Model model = load(skip_connections());
  for (const int64_t count : {8, 2048}) {
    for (const bool warm : {false, true}) {
      if (warm) model.warm(rows(count, 0).shapes(), 1);
      std::array<Tensors, 9> inputs;
      std::array<Tensors, 9> outputs;
      for (uint32_t i = 0; i < inputs.size(); ++i) {
        const Memory memory = i % 3 == 2 ? Memory::Pinned : Memory::Device;
        inputs[i] = clone(rows(count, i), memory);
        outputs[i] = model.allocate_outputs(inputs[i], memory);
      }
      for (size_t i = 0; i < inputs.size(); ++i) model.enqueue(stream(), inputs[i], outputs[i]);
      synchronize(stream());
      for (uint32_t i = 0; i < inputs.size(); ++i) {
        const Tensors expected = plain.run(rows(count, i));
        EXPECT_TRUE(is_close(on_host(outputs[i]), expected, 1e-4)) << count << " rows, request " << i;
        model.run(inputs[i], outputs[0]);
        EXPECT_TRUE(is_close(on_host(outputs[0]), expected, 1e-4));
        EXPECT_TRUE(is_close(model.run(rows(count, i)), expected, 1e-4));
      }
    }
  }
}

TEST_F(GpuInPlace, OutputsMayLieOverInputsAndTensorsMayBeMisaligned) {
  constexpr int64_t kRows = 2048;
  const Model model = load(skip_connections());
  const Tensors expected = model.run(rows(kRows, 1));
  const Tensors given = clone(rows(kRows, 1), Memory::Device);
  const Tensor block = runtime().allocate(Memory::Device, DType::Float32, {4 * kRows * kFeatures});
  const auto at = [&](int64_t offset) { return Tensor::wrap(&block.values<float>()[offset], {kRows, kFeatures}); };
  constexpr int64_t kCount = kRows * kFeatures;
  for (const bool warm : {false, true}) {
    if (warm) model.warm(given.shapes(), 1);
    for (const auto& [x, first, last] : std::vector<std::array<int64_t, 3>>{{0, 0, kCount},
                                                                            {0, kCount, 0},
                                                                            {64, 0, 2 * kCount},
                                                                            {1, kCount + 2, 2 * kCount + 3},
                                                                            {4, kCount + 4, 2 * kCount + 4}}) {
      const Tensors inputs{{"x", at(x)}};
      const Tensors outputs{{"first", at(first)}, {"last", at(last)}};
      copy(given, inputs, stream());
      model.enqueue(stream(), inputs, outputs).wait();
      EXPECT_TRUE(is_close(on_host(outputs), expected, 1e-4)) << x << " " << first << " " << last;
    }
  }
}

TEST_F(GpuInPlace, RequestsOfABatchKeepTheirOwnDeviceTensors) {
  const Model model = load(skip_connections());
  const Model plain = load(skip_connections(), "off");
  on_threads(8, [&](uint32_t thread) {
    const Context context(Context::kPrimary);
    const Tensors expected = plain.run(rows(1 + thread % 3, thread));
    const Tensors inputs = clone(rows(1 + thread % 3, thread), Memory::Device);
    for (int i = 0; i < 20; ++i) {
      const Tensors outputs = model.allocate_outputs(inputs, Memory::Device);
      model.run(inputs, outputs);
      EXPECT_TRUE(is_close(on_host(outputs), expected, 1e-4));
    }
  });
}

TEST_F(GpuInPlace, MoreSmallTensorsThanOneCopyKernelTakes) {
  ModelWriter writer;
  Tensors given;
  for (uint32_t i = 0; i < 70; ++i) {
    const std::string name = std::to_string(i);
    const int64_t count = 1 + i * i * 5;
    writer.output("y" + name, DType::Float32, writer.node("Neg", {writer.input(name, DType::Float32, {count})}));
    given.add(name, random_floats({count}, i));
  }
  const Model model = load(writer.bytes());
  const Tensors expected = Runtime({.device = "reference"}).load(writer.bytes()).run(given);
  for (int round = 0; round < 3; ++round) {
    for (const Memory memory : {Memory::Device, Memory::Pinned}) {
      const Tensors inputs = clone(given, memory);
      const Tensors outputs = model.allocate_outputs(inputs, memory);
      model.enqueue(stream(), inputs, outputs).wait();
      EXPECT_TRUE(is_close(on_host(outputs), expected, 0));
    }
  }
}

}  // namespace
}  // namespace laneway::test
