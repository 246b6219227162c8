// Faults under what runs as several plans: a pipeline, and a model whose sizes depend on its data.
#include <cstring>

#include "api/finder.h"
#include "faults/sweep.h"
#include "support/model_writer.h"
#include "support/tensors.h"

namespace laneway::test {
namespace {

// Gives the positive elements, negated.
const std::vector<std::byte>& sieve_bytes() {
  static const std::vector<std::byte> bytes = [] {
    ModelWriter writer;
    const std::string x = writer.input("x", DType::Float32, {"count"});
    const std::string is_kept = writer.node("Greater", {x, writer.constant(tensor_of<float>({}, {0}))});
    writer.output("y", DType::Float32, writer.node("Neg", {writer.node("Compress", {x, is_kept})}));
    return writer.bytes();
  }();
  return bytes;
}

struct CompositeUser {
  void open() { runtime.emplace(RuntimeOptions{.device = device, .pinned_budget = 4_MiB, .max_lanes = 2}); }

  void load() {
    if (!runtime) open();
    const std::vector<std::byte>& bytes = sieve_bytes();
    if (!sieve) attempt([&] { sieve = runtime->load(bytes); });
    if (!pipeline) attempt([&] { pipeline = finder::create(*runtime); });
  }

  // Whether both gave a result.
  bool run(bool as_futures) const {
    const bool computes = device != "cuda" || !gpu_is_mocked();
    const Tensors numbers{{"x", tensor_of<float>({5}, {1, -2, 3, 0, 5})}};
    const Tensors frame = finder::inputs(3, 1);
    // The mock leaves inputs where the host reads counts.
    for (const Tensor& input : {numbers["x"], frame["frame"], frame["raw"]}) {
      if (!computes) std::memset(input.data(), 0, input.bytes());
    }
    Tensors outputs;
    const bool has_sieved =
        sieve && attempt([&] { outputs = as_futures ? sieve->submit(numbers).get() : sieve->run(numbers); });
    EXPECT_TRUE(!has_sieved || !computes || to_doubles(outputs["y"]) == (std::vector<double>{-1, -3, -5}));
    const bool has_found =
        pipeline && attempt([&] { outputs = as_futures ? pipeline->submit(frame).get() : pipeline->run(frame); });
    EXPECT_TRUE(!has_found || !computes || finder::is_right(outputs, 3, 1));
    return has_sieved && has_found;
  }

  void expect_all_is_well() {
    load();
    ASSERT_TRUE(run(false));
    sieve.reset();
    pipeline.reset();
    expect_nothing_held(*runtime);
  }

  std::string device;
  std::optional<Runtime> runtime;
  std::optional<Model> sieve;
  std::optional<Pipeline> pipeline;
};

// Plans are made when they are first needed, so the first runs are a part of loading.
void sweep_composites(const std::string& device, Site site) {
  const auto start = [](CompositeUser& user) {
    user.load();
    user.run(false);
  };
  sweep<CompositeUser>(device, site, &CompositeUser::open, start);
  sweep<CompositeUser>(device, site, start, [](CompositeUser& user) {
    for (const bool as_futures : {false, true}) user.run(as_futures);
  });
}

using Composites = FailingHost;
LANEWAY_TEST_ON_DEVICES(Composites);

TEST_P(Composites, SurviveEachFailedAllocation) { sweep_composites(device(), Site::HostAllocation); }

TEST(GpuDriver, FailsUnderPipelinesAndModelsInParts) {
  LANEWAY_NEEDS_GPU();
  sweep_composites("cuda", Site::DriverCall);
}

}  // namespace
}  // namespace laneway::test
