// cuDNN's handle must serve nobody else while it is part of a capture. The mock's fails if it does.
#include <atomic>

#include "api/gpu.h"
#include "codegen/nvidia_library.h"
#include "faults/sweep.h"
#include "support/model_writer.h"
#include "support/tensors.h"
#include "support/threads.h"

namespace laneway::test {
namespace {

class MockCudnn : public GpuTest {
 protected:
  void SetUp() override {
    if (!gpu_is_mocked()) GTEST_SKIP() << "needs the mock GPU";
    GpuTest::SetUp();
  }

  static int64_t launches() {
    const lw::SharedLibrary library = lw::codegen::open_nvidia_library(lw::codegen::NvidiaLibrary::Cudnn);
    return *static_cast<std::atomic<int64_t>*>(library.find("mock_cudnn_launches"));
  }

  Model tuned_convolution() const {
    ModelWriter writer;
    const auto x = writer.input("x", DType::Float32, {1, 8, 6, 6});
    writer.output("y", DType::Float32, writer.node("Conv", {x, writer.constant(random_floats({8, 8, 3, 3}, 1))}));
    const Model model = Runtime({.device = "cuda", .pinned_budget = 4_MiB}).load(writer.bytes());
    model.warm(images().shapes(), 1);
    return model;
  }

  const Tensors& images() const { return images_; }

 private:
  Tensors images_{{"x", random_floats({1, 8, 6, 6}, 2)}};
};

TEST_F(MockCudnn, RequestsRunWhileAnotherThreadCaptures) {
  const HangWatch watch;
  const Model model = tuned_convolution();
  const std::jthread caller([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      ASSERT_NO_THROW(model.run(images()));
      std::this_thread::yield();
    }
  });
  const Tensors inputs = clone(images(), Memory::Device);
  const Tensors outputs = model.allocate_outputs(inputs, Memory::Device);
  const Stream stream;
  for (int i = 0; i < 3; ++i) const Graph graph(stream.get(), [&] { model.enqueue(stream.get(), inputs, outputs); });
}

TEST_F(MockCudnn, RequestsRunWhileTheCallersCaptureIsOpen) {
  const Model model = tuned_convolution();
  const Tensors inputs = clone(images(), Memory::Device);
  const Tensors outputs = model.allocate_outputs(inputs, Memory::Device);
  const Stream first;
  const Stream second;
  const int64_t before = launches();
  const Graph graph(first.get(), [&] {
    model.enqueue(first.get(), inputs, outputs);
    model.run(images());
    const Graph other(second.get(), [&] { model.enqueue(second.get(), inputs, outputs); });
  });
  EXPECT_EQ(launches(), before + 3);
}

TEST_F(MockCudnn, AFaultUnderTheCallersCaptureLeavesTheHandleFree) {
  const HangWatch watch;
  const Model model = tuned_convolution();
  const Tensors inputs = clone(images(), Memory::Device);
  const Tensors outputs = model.allocate_outputs(inputs, Memory::Device);
  const Stream stream;
  model.run(images());  // makes the lane
  const auto handles = live_handles();
  bool has_struck = true;
  for (int64_t earlier = 0; has_struck; ++earlier) {
    const Graph graph(stream.get(), [&] {
      const Fault fault(Site::DriverCall, earlier, false);
      const bool has_run = attempt([&] { model.enqueue(stream.get(), inputs, outputs); });
      has_struck = Fault::has_struck();
      EXPECT_NE(has_run, has_struck);
    });
    on_threads(1, [&](uint32_t /*thread*/) { model.run(images()); });
  }
  for (const char* kind : {"graphs", "streams"}) EXPECT_EQ(live_handles().at(kind), handles.at(kind)) << kind;
}

}  // namespace
}  // namespace laneway::test
