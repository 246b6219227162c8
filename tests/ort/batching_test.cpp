// Merging requests on a real ONNX Runtime.
#include <gtest/gtest.h>

#include <laneway/laneway.hpp>

#include "base/os.h"
#include "ort/ort_device.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/model_writer.h"
#include "support/tensors.h"
#include "support/threads.h"

namespace laneway::test {
namespace {

// found[row, i] = table[ids[row, i]] * scale[i], where `scale` is shared by all rows.
std::vector<std::byte> scaled_lookup() {
  ModelWriter writer;
  const std::string ids = writer.input("ids", DType::Int64, {"batch", "length"});
  const std::string scale = writer.input("scale", DType::Float32, {"length"});
  const std::string table = writer.constant(tensor_of<float>({3}, {10, 20, 30}));
  writer.output("found", DType::Float32, writer.node("Mul", {writer.node("Gather", {table, ids}), scale}));
  return writer.bytes();
}

// Through the device's own interface, so that the test decides what shares a batch.
class OrtMerging : public testing::Test {
 protected:
  void SetUp() override {
    try {
      device_ = lw::ort::open_device({});
    } catch (const lw::Error& error) {
      GTEST_SKIP() << error.what();
    }
    load(scaled_lookup());
  }

  void load(const std::vector<std::byte>& bytes) {
    model_ = device_->load(lw::onnx::read_bytes(bytes), lw::Precision::Default);
  }

  static lw::Tensor floats(const Shape& shape, const std::vector<float>& values) {
    return lw::Tensor::copy_of(lw::DType::Float32, shape, values);
  }

  static lw::Request lookup(const std::vector<int64_t>& ids, const std::vector<float>& scale = {1, 2}) {
    const int64_t length = std::ssize(scale);
    return {{lw::Tensor::copy_of(lw::DType::Int64, {std::ssize(ids) / length, length}, ids), floats({length}, scale)},
            {std::nullopt}};
  }

  std::optional<std::vector<int64_t>> key_of(lw::Request request) const { return model_->admit(request).key; }

  void run(std::vector<lw::Request*> requests) const { model_->run(*device_->create_lane(), {.requests = requests}); }

  std::shared_ptr<lw::ort::SessionDevice> device_;
  std::shared_ptr<const lw::Executable> model_;
};

TEST_F(OrtMerging, EachRequestGetsItsOwnRows) {
  lw::Request one = lookup({0, 1});
  lw::Request two = lookup({2, 2, 1, 0});
  lw::Request given = lookup({2, 0});
  const lw::Tensor target = floats({1, 2}, {0, 0});
  given.outputs[0] = target;
  EXPECT_EQ(model_->admit(two).rows, 2);
  run({&one, &two, &given});
  EXPECT_EQ(to_doubles(*one.outputs[0]), (std::vector<double>{10, 40}));
  EXPECT_EQ(two.outputs[0]->shape, (Shape{2, 2}));
  EXPECT_EQ(to_doubles(*two.outputs[0]), (std::vector<double>{30, 60, 20, 20}));
  EXPECT_EQ(to_doubles(target), (std::vector<double>{30, 20}));
}

TEST_F(OrtMerging, OnlyEqualSizesAndSharedInputsGiveEqualKeys) {
  const auto key = key_of(lookup({0, 1}, {1, 0}));
  ASSERT_TRUE(key);
  EXPECT_EQ(key_of(lookup({2, 2, 1, 0}, {1, 0})), key);
  EXPECT_NE(key_of(lookup({0, 1}, {1, -0.0F})), key);
  EXPECT_NE(key_of(lookup({0}, {1})), key);
  EXPECT_EQ(key_of(lookup({})), std::nullopt);
}

TEST_F(OrtMerging, ALargeSharedInputMergesOnlyWithItself) {
  const std::vector<int64_t> ids(20000);
  std::vector<float> scale(ids.size());
  const lw::Request first = lookup(ids, scale);
  scale.back() = 1;
  lw::Request second = lookup(ids, scale);
  EXPECT_NE(key_of(first), key_of(second));
  second.inputs[1] = first.inputs[1];
  ASSERT_TRUE(key_of(first));
  EXPECT_EQ(key_of(first), key_of(second));
}

TEST_F(OrtMerging, ModelsWithoutAProofRunAlone) {
  // The first mixes its rows. The engine cannot lower the second.
  for (const std::string op : {"Softmax", "Multinomial"}) {
    ModelWriter writer;
    const std::string x = writer.input("x", DType::Float32, {"batch", 2});
    const std::string y = writer.node(op, {x}, {{op == "Softmax" ? "axis" : "sample_size", op == "Softmax" ? 0 : 2}});
    writer.output("y", op == "Softmax" ? DType::Float32 : DType::Int32, y);
    load(writer.bytes());
    lw::Request request{{floats({1, 2}, {1, 2})}, {std::nullopt}};
    EXPECT_EQ(key_of(request), std::nullopt) << op;
    run({&request});
    EXPECT_EQ(request.outputs[0]->shape, (Shape{1, 2}));
  }
}

TEST_F(OrtMerging, AFailedBatchWritesNothing) {
  lw::Request good = lookup({0, 1});
  lw::Request bad = lookup({0, 1});
  good.outputs[0] = floats({1, 2}, {7, 7});
  bad.outputs[0] = floats({2, 1}, {7, 7});
  EXPECT_TRUE(throws<lw::Error>([&] { run({&good, &bad}); }, "expected float32 [1, 2]"));
  EXPECT_EQ(to_doubles(*good.outputs[0]), (std::vector<double>{7, 7}));
}

// Eight callers of one model. One gives an output of the wrong shape, and another an input of the wrong size.
void expect_bad_requests_to_fail_alone(const Runtime& runtime) {
  ModelWriter writer;
  const std::string x = writer.input("x", DType::Float32, {"batch", "width"});
  const std::string product = writer.node("MatMul", {x, writer.constant(random_floats({64, 32}, 1))});
  writer.output("y", DType::Float32, writer.node("Softmax", {product}, {{"axis", -1}}));
  const Model model = runtime.load(writer.bytes(), {.precision = "fp32"});
  const Model oracle = shared_runtime("reference").load(writer.bytes());

  on_threads(8, [&](uint32_t thread) {
    const int64_t rows = 1 + thread % 3;
    std::vector<Tensors> inputs;
    std::vector<Future> futures;
    for (uint32_t i = 0; i < 20; ++i) {
      inputs.push_back({{"x", random_floats({rows, thread == 1 ? 63 : 64}, thread * 100 + i)}});
      const Tensors given{{"y", Tensor::allocate(DType::Float32, thread == 0 ? Shape{32, rows} : Shape{rows, 32})}};
      futures.push_back(model.submit(inputs.back(), thread % 2 == 0 ? given : Tensors{}));
    }
    for (size_t i = 0; i < futures.size(); ++i) {
      if (thread < 2) {
        EXPECT_TRUE(
            throws<InvalidInput>([&] { futures[i].get(); }, thread == 0 ? "expected float32 [1, 32]" : "MatMul"));
      } else {
        EXPECT_TRUE(is_close(futures[i].get(), oracle.run(inputs[i]), 1e-5));
      }
    }
  });
  EXPECT_GT(runtime.stats().mean_batch_size, 1);
}

TEST_F(OrtMerging, BadRequestsFailAlone) {
  expect_bad_requests_to_fail_alone(Runtime({.device = "cpu", .max_lanes = 1}));
}

// The one provider beside the CPU's that every wheel has. It takes no nodes, but it is attached as any other is.
TEST_F(OrtMerging, AProviderIsAttachedByTheGenericCall) {
  try {
    const Runtime runtime({.device = "ort:azure"});
    EXPECT_EQ(runtime.device(), "ort:AZURE");
    const Tensors inputs{{"ids", tensor_of<int64_t>({1, 2}, {2, 0})}, {"scale", tensor_of<float>({2}, {1, 2})}};
    EXPECT_EQ(to_doubles(runtime.load(scaled_lookup()).run(inputs)["found"]), (std::vector<double>{30, 20}));
  } catch (const DeviceUnavailable& error) {
    if (std::string_view(error.what()).find("has no provider") == std::string_view::npos) throw;
    GTEST_SKIP() << error.what();
  }
}

TEST(OrtOnGpu, TheCudaProviderServesManyCallers) {
  LANEWAY_NEEDS_GPU();
  const std::optional<std::string> library = lw::environment("LANEWAY_ORT_CUDA_LIBRARY");
  if (!library) GTEST_SKIP() << "needs a CUDA build of ONNX Runtime in LANEWAY_ORT_CUDA_LIBRARY";
  const auto open = [&](const char* key, const char* value) {
    return Runtime({.device = "ort:CUDA", .ort_library = *library, .provider_options = {{key, value}}});
  };
  const Runtime runtime = open("device_id", "0");
  EXPECT_EQ(runtime.device(), "ort:CUDA");
  expect_bad_requests_to_fail_alone(runtime);
  EXPECT_TRUE(throws<InvalidArgument>([&] { open("no_such_option", "1"); }, "no_such_option"));

  // Only work on the GPU can run out of its memory.
  const Tensors inputs{{"ids", random_indices({4096, 1024}, 1, 3)}, {"scale", random_floats({1024}, 2)}};
  const Model confined = open("gpu_mem_limit", "4194304").load(scaled_lookup(), {.deterministic = true});
  EXPECT_TRUE(throws<OutOfMemory>([&] { confined.run(inputs); }));
}

}  // namespace
}  // namespace laneway::test
