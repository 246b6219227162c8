// Attaching providers, and keeping calls into them apart, against the library in fake/.
#include <gtest/gtest.h>

#include <utility>

#include "base/latch.h"
#include "base/os.h"
#include "base/platform.h"
#include "ort/fake/fake_ort.h"
#include "support/errors.h"
#include "support/model_writer.h"
#include "support/system.h"
#include "support/tensors.h"
#include "support/threads.h"

namespace laneway::test {
namespace {

namespace fs = std::filesystem;
using Options = std::map<std::string, std::string>;

class OrtProvider : public testing::Test {
 protected:
  // A library is opened once for the life of a process, so each test gets a copy of its own.
  void SetUp() override {
    const fs::path original = lw::module_folder() / (lw::kOnWindows ? "libfake_ort.dll" : "libfake_ort.so");
    path_ = folder_.path() / original.filename();
    fs::copy_file(original, path_);
    decltype(&fake_ort) get_state = nullptr;
    lw::SharedLibrary::open(std::array{path_.string()}).bind(get_state, "fake_ort");
    ort_ = get_state();
  }

  void TearDown() override {
    if (ort_ != nullptr) {
      EXPECT_EQ(ort_->open_sessions, 0);
    }
  }

  Runtime open(const std::string& device, const Options& options = {}) const {
    return Runtime({.device = device, .max_lanes = 4, .ort_library = path_, .provider_options = options});
  }

  // It computes what the fake does. Models with different `names` share nothing.
  static std::vector<std::byte> doubler(const Dim& batch = "batch", const std::string& name = "y") {
    ModelWriter writer;
    const std::string x = writer.input("x", DType::Float32, {batch, 3});
    writer.output(name, DType::Float32, writer.node("Add", {x, x}));
    return writer.bytes();
  }

  static Tensors row(float value) { return {{"x", tensor_of<float>({1, 3}, {value, 0, -value})}}; }

  static void expect_doubled(const Tensor& output, float value) {
    EXPECT_EQ(to_doubles(output), (std::vector<double>{2 * value, 0, -2 * value}));
  }

  std::string set_up_for(const std::string& device, const Options& options = {}, const ModelOptions& load = {}) const {
    expect_doubled(open(device, options).load(doubler(), load).run(row(1))["y"], 1);
    return ort_->sessions.back();
  }

  // Submits five requests while the provider is busy with a first, and gives the rows of each Run.
  std::vector<int64_t> rows_run_for_a_burst(const Dim& batch) const {
    lw::Latch has_started(1);
    lw::Latch may_finish(1);
    ort_->during_run = [&] {
      if (!ort_->rows_run.empty()) return;
      has_started.count_down();
      may_finish.wait();
    };
    const Model model = open("ort:DML").load(doubler(batch));
    std::vector<Future> futures;
    for (int i = 0; i < 6; ++i) {
      futures.push_back(model.submit(row(static_cast<float>(i))));
      has_started.wait();
    }
    may_finish.count_down();
    for (int i = 0; i < 6; ++i) expect_doubled(futures[i].get()["y"], static_cast<float>(i));
    return ort_->rows_run;
  }

  TemporaryFolder folder_{lw::module_folder()};
  fs::path path_;
  FakeOrt* ort_ = nullptr;
};

TEST_F(OrtProvider, AttachesDirectMlThroughItsOwnApi) {
  EXPECT_EQ(set_up_for("ort:DML"), "no-memory-patterns sequential DmlApi(adapter=0)");
  EXPECT_EQ(set_up_for("ort:DML", {{"device_id", "2"}}), "no-memory-patterns sequential DmlApi(adapter=2)");
}

TEST_F(OrtProvider, AttachesTheOthersWithTheirOptions) {
  ort_->providers = {"TensorrtExecutionProvider", "CUDAExecutionProvider", "XnnpackExecutionProvider",
                     "NovelExecutionProvider", "CPUExecutionProvider"};
  EXPECT_EQ(set_up_for("cpu"), "");
  EXPECT_EQ(set_up_for("ort:CUDA", {{"device_id", "1"}}), "CUDA_V2(device_id=1)");
  EXPECT_EQ(set_up_for("ort:CUDA", {{"use_tf32", "1"}}, {.precision = "fp32"}), "CUDA_V2(use_tf32=0)");
  EXPECT_EQ(set_up_for("ort:TensorRT", {{"device_id", "1"}, {"trt_fp16_enable", "1"}}),
            "TensorRT_V2(device_id=1 trt_fp16_enable=1) CUDA_V2(device_id=1)");
  EXPECT_EQ(set_up_for("ort:Xnnpack", {{"intra_op_num_threads", "2"}}), "XNNPACK(intra_op_num_threads=2)");
  EXPECT_EQ(set_up_for("ort:novel"), "NovelExecutionProvider()");
}

TEST_F(OrtProvider, TakesAnySpellingOfAName) {
  for (const char* name : {"ort:dml", "ort:DmlExecutionProvider", "ort:DMLEXECUTIONPROVIDER", "ort:DirectML"}) {
    EXPECT_EQ(open(name).device(), "ort:DML");
  }
  EXPECT_EQ(open("ort:CPUExecutionProvider").device(), "cpu");
}

TEST_F(OrtProvider, SaysWhichReleaseAProviderNeeds) {
  ort_->release = "1.9.1";
  ort_->providers = {"DmlExecutionProvider", "CUDAExecutionProvider", "QNNExecutionProvider"};
  EXPECT_TRUE(throws<DeviceUnavailable>([&] { open("ort:DML"); }, "1.9.1; its DirectML provider needs 1.10 or later"));
  EXPECT_TRUE(throws<DeviceUnavailable>([&] { open("ort:CUDA"); }, "its CUDA provider needs 1.11 or later"));
  EXPECT_TRUE(throws<DeviceUnavailable>([&] { open("ort:QNN"); }, "its QNN provider needs 1.12 or later"));
  EXPECT_EQ(set_up_for("cpu"), "");
}

TEST_F(OrtProvider, NeverFallsBackToTheCpu) {
  EXPECT_TRUE(throws<DeviceUnavailable>([&] { open("ort:CUDA"); },
                                        "no provider \"CUDA\"; it has DmlExecutionProvider, CPUExecutionProvider"));
  const Runtime runtime = open("ort:DML");
  ort_->attach_error = "the device was removed";
  EXPECT_TRUE(throws<DeviceUnavailable>([&] { open("ort:DML"); }, "adapter 0: ONNX Runtime: the device was removed"));
  EXPECT_TRUE(throws<DeviceUnavailable>([&] { runtime.load(doubler()); }, "the device was removed"));
  EXPECT_TRUE(ort_->sessions.empty());
}

TEST_F(OrtProvider, AnErrorGivesItsCauseWithoutOrtsSources) {
  const auto expect_cause = [&](const std::string& before, const std::string& cause, const std::string& after) {
    ort_->attach_error = "/src/call.cc:122 void Call(ERRTYPE) [with ERRTYPE = int] " + before + cause + after;
    try {
      open("ort:DML");
      ADD_FAILURE() << "it threw nothing";
    } catch (const DeviceUnavailable& error) {
      EXPECT_EQ(error.what(), "DirectML adapter 0: ONNX Runtime: " + cause);
    }
  };
  expect_cause("count > 0 was false. ", "There is no adapter.", "\n");
  expect_cause("[ONNXRuntimeError] : 1 : FAIL : ", "Failed to load library libcudnn.so.9", "");
  expect_cause("", "CUDA failure 35: the driver is too old", " ; GPU=-1 ; file=/src/provider.cc ; line=336");
}

TEST_F(OrtProvider, RefusesOptionsThatItCannotHonour) {
  ort_->providers.emplace_back("CUDAExecutionProvider");
  for (const char* adapter : {"-1", "first", "1x", "99999999999"}) {
    EXPECT_TRUE(throws<InvalidArgument>([&] { open("ort:DML", {{"device_id", adapter}}); }, adapter));
  }
  EXPECT_TRUE(throws<InvalidArgument>([&] { open("ort:DML", {{"adapter", "1"}}); }, "takes only device_id"));
  EXPECT_TRUE(throws<InvalidArgument>([&] { open("ort:CPU", {{"threads", "1"}}); }, "takes none"));
  EXPECT_TRUE(throws<InvalidArgument>([&] { open("ort:CUDA", {{"enable_cuda_graph", "1"}}); }, "enable_cuda_graph"));
  EXPECT_TRUE(throws<Unsupported>([&] { open("ort:DML").load(doubler(), {.precision = "fp32"}); }, "precision fp32"));
}

TEST_F(OrtProvider, NoTwoCallsOverlapAcrossModelsAndRuntimes) {
  const std::array runtimes{open("ort:DML"), open("ort:DML", {{"device_id", "1"}})};
  on_threads(6, [&](uint32_t thread) {
    for (uint32_t round = 0; round < 8; ++round) {
      const auto value = static_cast<float>(thread * 100 + round);
      const std::string name = "y" + std::to_string(thread % 3);
      const Runtime runtime = thread == 0 ? open("ort:DML") : runtimes.at(thread % 2);
      const Model model = runtime.load(doubler("batch", name));
      expect_doubled(model.run(row(value))[name], value);
      const Future first = model.submit(row(value), model.allocate_outputs(row(value)));
      const Future second = model.submit(row(value + 1));
      expect_doubled(first.get()[name], value);
      expect_doubled(second.get()[name], value + 1);
    }
  });
  EXPECT_EQ(ort_->overlaps, 0);
}

// The CPU's provider takes no turns, so this is what the test above would see without them.
TEST_F(OrtProvider, TheFakeFailsOnOverlap) {
  const Model model = open("cpu").load(doubler());
  const Model other = open("cpu").load(doubler());
  ort_->during_run = [&] {
    on_threads(1, [&](uint32_t) { EXPECT_TRUE(throws<Error>([&] { other.run(row(1)); }, "two calls overlap")); });
  };
  model.run(row(1));
  EXPECT_EQ(ort_->overlaps, 1);
}

TEST_F(OrtProvider, RequestsThatWaitShareOneRun) {
  EXPECT_EQ(rows_run_for_a_burst("batch"), (std::vector<int64_t>{1, 5}));
}

TEST_F(OrtProvider, AModelWithAFixedBatchRunsEachRequestAlone) {
  EXPECT_EQ(rows_run_for_a_burst(1), std::vector<int64_t>(6, 1));
}

}  // namespace
}  // namespace laneway::test
