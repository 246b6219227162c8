// What <laneway/onnxruntime.hpp> does beyond ONNX Runtime's behaviour, which tests/dropin compares.
#include <gmock/gmock.h>

#include <array>
#include <cstdlib>
#include <laneway/onnxruntime.hpp>
#include <thread>

#include "api/gpu.h"
#include "api/scorer.h"
#include "support/errors.h"
#include "support/model_writer.h"
#include "support/system.h"
#include "support/tensors.h"

namespace laneway::test {
namespace {

using testing::HasSubstr;

constexpr const char* kInputs[] = {"ids", "features"};

Ort::Session session_with(std::unordered_map<std::string, std::string> settings = {}) {
  settings.emplace("use_tf32", "0");
  Ort::CUDAProviderOptions cuda;
  cuda.Update(settings);
  Ort::SessionOptions options;
  options.AppendExecutionProvider_CUDA_V2(*cuda);
  return {Ort::Env(), scorer::bytes().data(), scorer::bytes().size(), options};
}

Ort::MemoryInfo memory(const char* name) { return {name, OrtDeviceAllocator, 0, OrtMemTypeDefault}; }

Ort::Value wrap(const Tensor& tensor, const char* where) {
  const Shape shape = tensor.shape();
  return Ort::Value::CreateTensor(memory(where), tensor.data(), tensor.bytes(), shape.data(), shape.size(),
                                  static_cast<ONNXTensorElementDataType>(tensor.dtype()));
}

// They point into the binding's values.
Tensors outputs_of(const Ort::IoBinding& binding) {
  Tensors outputs;
  for (const Ort::Value& value : binding.GetOutputValues()) {
    outputs.add(binding.GetOutputNames()[outputs.size()],
                Tensor::wrap(value.GetTensorData<float>(), value.GetTensorTypeAndShapeInfo().GetShape()));
  }
  return outputs;
}

uint64_t budget_of(const Ort::Session& session) { return session.GetLanewayRuntime().stats().memory_budget; }

class OrtDropIn : public DeviceTest {
  ScopedVariable device_{"LANEWAY_DEVICE", device()};
};
LANEWAY_TEST_ON_DEVICES(OrtDropIn);

TEST_P(OrtDropIn, SessionsShareARuntimeAndWeights) {
  const Ort::Session first = session_with();
  const uint64_t weights = first.GetLanewayRuntime().stats().weight_bytes;
  const Ort::Session second = session_with();
  EXPECT_THAT(first.GetLanewayRuntime().device(), testing::StartsWith(device()));
  EXPECT_GT(weights, 0U);
  EXPECT_EQ(second.GetLanewayRuntime().stats().weight_bytes, weights);

  const Ort::Session with_tf32 = session_with({{"use_tf32", "1"}});
  EXPECT_EQ(first.GetLanewayRuntime().stats().models, 2U);
  EXPECT_EQ(second.GetLanewayRuntime().stats().models, 2U);
}

TEST_P(OrtDropIn, TheLiveSessionsLimitsAddUp) {
  EXPECT_TRUE(throws<Ort::Exception>([] { session_with({{"gpu_mem_limit", "1024"}}); }, "budget"));
  const Ort::Session first = session_with({{"gpu_mem_limit", std::to_string(200_MiB)}});
  {
    const Ort::Session second = session_with({{"gpu_mem_limit", std::to_string(100_MiB)}});
    EXPECT_EQ(budget_of(first), 300_MiB);
    const Ort::Session unlimited = session_with();
    EXPECT_EQ(budget_of(first), 0U);
  }
  EXPECT_EQ(budget_of(first), 200_MiB);
}

TEST_P(OrtDropIn, TheEnvironmentOverridesTheLimits) {
  const ScopedVariable budget("LANEWAY_MEMORY_BUDGET", "1GiB");
  EXPECT_EQ(budget_of(session_with({{"gpu_mem_limit", "1024"}})), 1_GiB);
}

TEST_P(OrtDropIn, AStreamReachesHostMemoryThroughPinnedCopies) {
  Ort::Session session = session_with();
  Ort::IoBinding binding(session);
  const std::vector<std::string> names = session.GetOutputNames();
  binding.BindOutput(names[0].c_str(), memory("CudaPinned"));
  binding.BindOutput(names[1].c_str(), memory("Cpu"));
  for (const int64_t batch : {2, 5}) {
    const Tensors inputs = scorer::inputs(1, batch);
    for (const char* name : kInputs) binding.BindInput(name, wrap(inputs[name], "Cpu"));
    session.Run(Ort::RunOptions().SetComputeStream(nullptr), binding);
    EXPECT_TRUE(scorer::is_right(outputs_of(binding), inputs));
  }
}

TEST_P(OrtDropIn, AModelInPartsWaitsForItsStream) {
  ModelWriter writer;
  const std::string shape = writer.input("shape", DType::Int64, {2});
  writer.output("y", DType::Float32, writer.node("Reshape", {writer.input("x", DType::Float32, {6, 4}), shape}));
  const std::vector<std::byte> bytes = writer.bytes();
  Ort::Session session(Ort::Env(), bytes.data(), bytes.size(), Ort::SessionOptions());
  const Tensors inputs{{"x", random_floats({6, 4}, 1)}, {"shape", tensor_of<int64_t>({2}, {3, 8})}};
  Ort::IoBinding binding(session);
  for (const auto& [name, tensor] : inputs) binding.BindInput(name.c_str(), wrap(tensor, "Cpu"));
  binding.BindOutput("y", memory("CudaPinned"));
  session.Run(Ort::RunOptions().SetComputeStream(nullptr), binding);
  EXPECT_TRUE(is_close(outputs_of(binding)["y"], random_floats({3, 8}, 1), 0));
}

TEST_P(OrtDropIn, TerminateStopsARunningLoop) {
  ModelWriter round;
  round.input("count", DType::Int64, {});
  round.output("still_on", DType::Bool, round.input("on", DType::Bool, {}));
  round.output("new", DType::Float32, round.node("Sin", {round.input("old", DType::Float32, {8})}));
  ModelWriter writer;
  const std::string rounds = writer.constant(tensor_of<int64_t>({}, {int64_t{1} << 40U}));
  writer.output(
      "y", DType::Float32,
      writer.node("Loop", {rounds, "", writer.input("x", DType::Float32, {8})}, {{"body", round.as_subgraph()}}));
  const std::vector<std::byte> bytes = writer.bytes();
  const Ort::Session session(Ort::Env(), bytes.data(), bytes.size(), Ort::SessionOptions());

  const Tensor x = random_floats({8}, 1);
  const Ort::Value input = wrap(x, "Cpu");
  const std::array names{"x", "y"};
  Ort::RunOptions options;
  const std::jthread terminator([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    options.SetTerminate();
  });
  EXPECT_TRUE(throws<Ort::Exception>([&] { session.Run(options, &names[0], &input, 1, &names[1], 1); }, "terminate"));
}

// y = x * scale
Ort::Session scaling_session() {
  ModelWriter writer;
  const std::string x = writer.input("x", DType::Float32, {"n"});
  const std::string y = writer.node("Mul", {x, writer.input("scale", DType::Float32, {})});
  writer.output("y", DType::Float32, y);
  const std::vector<std::byte> bytes = writer.bytes();
  return {Ort::Env(), bytes.data(), bytes.size(), Ort::SessionOptions()};
}

std::vector<float> floats_of(const Ort::Value& value) {
  const auto* first = value.GetTensorData<float>();
  return {first, first + value.GetTensorTypeAndShapeInfo().GetElementCount()};
}

TEST_P(OrtDropIn, AnOutputMayLieOverAnInputAndBeAskedForAgain) {
  const Ort::Session session = scaling_session();
  const Tensor x = tensor_of<float>({2}, {1, 2});
  const Tensor scale = tensor_of<float>({1}, {3});
  const Tensor other = tensor_of<float>({2}, {0, 0});
  const std::array input_names{"x", "scale"};
  const std::array output_names{"y", "y", "y"};
  const std::array inputs{wrap(x, "Cpu"), wrap(scale, "Cpu")};
  std::array outputs{wrap(x, "Cpu"), Ort::Value(nullptr), wrap(other, "Cpu")};
  session.Run(Ort::RunOptions(), input_names.data(), inputs.data(), 2, output_names.data(), outputs.data(), 3);
  for (const Ort::Value& output : outputs) EXPECT_THAT(floats_of(output), testing::ElementsAre(3, 6));
}

TEST_P(OrtDropIn, AnOutputThatStaysBoundIsWrittenUntilItsShapeChanges) {
  for (const char* where : {"Cpu", "CudaPinned"}) {
    Ort::Session session = scaling_session();
    Ort::IoBinding binding(session);
    const Tensor scale = tensor_of<float>({}, {2});
    binding.BindInput("scale", wrap(scale, "Cpu"));
    binding.BindOutput("y", memory(where));
    std::vector<Ort::Value> held;
    for (const Tensor& x : {tensor_of<float>({1}, {1}), tensor_of<float>({1}, {2}), tensor_of<float>({2}, {3, 4})}) {
      binding.BindInput("x", wrap(x, "Cpu"));
      session.Run(Ort::RunOptions(), binding);
      held.push_back(binding.GetOutputValues()[0]);
    }
    EXPECT_THAT(floats_of(held[0]), testing::ElementsAre(4));
    EXPECT_THAT(floats_of(held[2]), testing::ElementsAre(6, 8));
  }
}

TEST(OrtDropInOptions, AnUnknownKeyWarnsOnceAndNamesTheRightOne) {
  testing::internal::CaptureStderr();
  for (int i = 0; i < 2; ++i) {
    Ort::RunOptions()
        .AddConfigEntry("kOrtRunOptionsConfigEnableMemoryArenaShrinkage", "gpu:0")
        .AddConfigEntry(kOrtRunOptionsConfigEnableMemoryArenaShrinkage, "gpu:0");
    Ort::CUDAProviderOptions().Update({{"gpu_memory_limit", "1"}, {"arena_extend_strategy", "kSameAsRequested"}});
  }
  const std::string warnings = testing::internal::GetCapturedStderr();
  EXPECT_EQ(std::ranges::count(warnings, '\n'), 2);
  EXPECT_THAT(warnings, HasSubstr("did you mean \"memory.enable_memory_arena_shrinkage\""));
  EXPECT_THAT(warnings, HasSubstr("did you mean \"gpu_mem_limit\""));
}

TEST(OrtDropInOptions, MistakesAreRefused) {
  EXPECT_TRUE(throws<Ort::Exception>([] { session_with({{"gpu_mem_limit", "2GB"}}); }, "expected a whole number"));
  EXPECT_TRUE(throws<Ort::Exception>([] { Ort::Session(nullptr).GetInputCount(); }, "is empty"));
  const ScopedVariable device("LANEWAY_DEVICE", "reference");
  const Ort::Session session = session_with();
  EXPECT_TRUE(throws<Ort::Exception>([&] { Ort::Allocator(session, memory("Cuda")); }, "runs on reference"));
}

// The scorer with all its tensors on the GPU, and new inputs that a stream can write late.
class OrtDropInGpu : public GpuTest {
 protected:
  void bind(const std::unordered_map<std::string, std::string>& settings) {
    session_ = session_with(settings);
    binding_ = Ort::IoBinding(session_);
    inputs_ = clone(scorer::inputs(1), Memory::Device);
    late_ = clone(scorer::inputs(2), Memory::Pinned);
    outputs_ = session_.GetLanewayModel().allocate_outputs(inputs_, Memory::Device);
    for (const auto& [name, tensor] : inputs_) binding_.BindInput(name.c_str(), wrap(tensor, "Cuda"));
    for (const auto& [name, tensor] : outputs_) binding_.BindOutput(name.c_str(), wrap(tensor, "Cuda"));
  }

  void expect_order_on(const Stream& stream, Ort::RunOptions options) {
    session_.Run(options, binding_);
    EXPECT_TRUE(scorer::is_right(clone(outputs_, Memory::Pinned), scorer::inputs(1)));
    {
      const Stall stall(stream.get());
      copy(late_, inputs_, stream.get());
      session_.Run(options.AddConfigEntry(kOrtRunOptionsConfigDisableSynchronizeExecutionProviders, "1"), binding_);
      EXPECT_FALSE(stall.timed_out());
    }
    binding_.SynchronizeOutputs();
    EXPECT_TRUE(scorer::is_right(clone(outputs_, Memory::Pinned), late_));
  }

  Ort::Session session_{nullptr};
  Ort::IoBinding binding_{nullptr};
  Tensors inputs_;
  Tensors late_;
  Tensors outputs_;
};

TEST_F(OrtDropInGpu, ARunFollowsTheSessionsStalledStream) {
  const Stream stream;
  bind({{"user_compute_stream", std::to_string(reinterpret_cast<uintptr_t>(stream.get()))}});
  expect_order_on(stream, Ort::RunOptions());
}

TEST_F(OrtDropInGpu, ARunFollowsItsOwnStalledStream) {
  const Stream stream;
  bind({});
  expect_order_on(stream, Ort::RunOptions().SetComputeStream(stream.get()));
}

TEST_F(OrtDropInGpu, OutputsCanBeLeftOnTheGpu) {
  const Stream stream;
  bind({});
  for (const std::string& name : session_.GetOutputNames()) binding_.BindOutput(name.c_str(), memory("Cuda"));
  copy(late_, inputs_, stream.get());
  binding_.SynchronizeInputs();
  session_.Run(Ort::RunOptions(), binding_);
  EXPECT_EQ(binding_.GetOutputValues()[0].GetTensorMemoryInfo().GetDeviceType(), OrtMemoryInfoDeviceType_GPU);
  EXPECT_TRUE(scorer::is_right(clone(outputs_of(binding_), Memory::Pinned), late_));
}

}  // namespace
}  // namespace laneway::test
