// Faults under a plain model.
#include "faults/sweep.h"

#include <cstring>

#include "api/gpu.h"
#include "cuda/background.h"
#include "support/model_writer.h"
#include "support/tensors.h"
#include "support/threads.h"

namespace laneway::test {
namespace {

using namespace std::chrono_literals;

// What a user does with a runtime. Every step may fail, and checks its result if it does not.
struct User {
  void open() {
    const RuntimeOptions options{.device = device, .pinned_budget = 4_MiB, .max_lanes = 2, .max_queue = 2};
    attempt([&] { runtime.emplace(options); });
  }

  void load() {
    const ModelOptions options{.precision = "fp32", .priority = "high"};  // which needs one more stream
    if (runtime) attempt([&] { model = runtime->load(scorer::bytes(), options); });
  }

  void warm() const {
    const std::vector<NamedShape> shapes = scorer::inputs(0).shapes();
    if (model) attempt([&] { model->warm(shapes, 1); });
  }

  bool run(const Tensors& inputs) const {
    Tensors outputs;
    if (!model || !attempt([&] { outputs = model->run(inputs); })) return false;
    EXPECT_TRUE(is_right_here(device, outputs, inputs));
    return true;
  }

  // More than the queue holds, of which one is bad, one is cancelled and one is given no time.
  void submit() const {
    std::vector<std::pair<Tensors, std::optional<Future>>> requests;
    for (uint32_t i = 0; i < 6; ++i) {
      auto& [inputs, future] = requests.emplace_back(scorer::inputs_with_id(i, i == 2 ? 999 : 0), std::nullopt);
      const RequestOptions options{i == 4 ? std::optional(0s) : std::nullopt};
      attempt<DeadlineExceeded>(
          [&, &inputs = inputs, &future = future] { future = model->submit(inputs, {}, options); });
    }
    if (requests[5].second) attempt([&] { requests[5].second->cancel(); });
    for (size_t i = 0; i < requests.size(); ++i) {
      Tensors outputs;
      const auto get = [&] { outputs = requests[i].second->get(); };
      if (!requests[i].second) continue;
      if (i == 2) {
        EXPECT_TRUE(!attempt<InvalidInput>(get) || (device == "cuda" && gpu_is_mocked()));
      } else if (i == 4 ? attempt<DeadlineExceeded>(get) : i == 5 ? attempt<Cancelled>(get) : attempt(get)) {
        EXPECT_TRUE(is_right_here(device, outputs, requests[i].first));
      }
    }
  }

  void enqueue(bool is_captured) const {
    const Tensors given = scorer::inputs(is_captured ? 8 : 9);
    Tensors inputs;
    Tensors outputs;
    const auto allocate = [&] {
      for (const auto& [name, from] : given) {
        inputs.add(name, runtime->allocate(Memory::Pinned, from.dtype(), from.shape()));
        std::memcpy(inputs[name].data(), from.data(), from.bytes());
      }
      model->allocate_outputs(inputs, Memory::Device);
      outputs = model->allocate_outputs(inputs, Memory::Pinned);
    };
    if (!attempt(allocate)) return;
    const Context context(Context::kPrimary);
    const Stream stream;
    bool has_run = false;
    if (is_captured) {
      const Graph graph(stream.get(),
                        [&] { has_run = attempt([&] { model->enqueue(stream.get(), inputs, outputs); }); });
      if (has_run) graph.launch(stream.get());
      synchronize(stream.get());
    } else {
      has_run = attempt([&] { model->enqueue(stream.get(), inputs, outputs).wait(); });
      synchronize(stream.get());
    }
    EXPECT_TRUE(!has_run || is_right_here(device, outputs, given));
  }

  // Once the fault is over.
  void expect_all_is_well() {
    if (!runtime) open();
    if (!model) load();
    ASSERT_TRUE(run(scorer::inputs(7)));
    model.reset();
    expect_nothing_held(*runtime);
  }

  std::string device;
  std::optional<Runtime> runtime;
  std::optional<Model> model;
};

void do_nothing(User& /*user*/) {}

void open_and_load(User& user) {
  user.open();
  user.load();
}

void load_warm_and_unload(User& user) {
  open_and_load(user);
  user.warm();
  user.run(scorer::inputs(0));
  attempt([&] { user.model.reset(); });
}

void make_requests(User& user) {
  for (uint32_t seed = 0; seed < 5; ++seed) user.run(scorer::inputs(seed));  // the fourth is captured
  on_threads(3, [&](uint32_t thread) {
    const Exposure spared(false);
    thread == 0 ? user.submit() : static_cast<void>(user.run(scorer::inputs(thread)));
  });
  attempt([&] { user.runtime->trim(); });
  if (user.device != "cuda") return;
  user.run(scorer::inputs(0, 2048, 1));  // its outputs are pinned, and another thread pins more
  user.enqueue(false);
  user.enqueue(true);
  attempt([&] { user.runtime->synchronize(); });
}

void run_until_tuning_is_due(User& user) {
  open_and_load(user);
  for (int i = 0; i < 31; ++i) user.run(scorer::inputs(0));
}

void tune_in_the_background(User& user) {
  user.run(scorer::inputs(0));
  while (lw::cuda::background::is_busy()) std::this_thread::sleep_for(100us);
  user.run(scorer::inputs(1));
}

// A process keeps the kernels that it has loaded, so each call needs a model with new ones.
void load_new_kernels(User& user) {
  static int64_t width = 64;
  width += 8;
  ModelWriter writer;
  const auto x = writer.node("Tanh", {writer.input("x", DType::Float32, {"batch", width})});
  const auto product = writer.node("MatMul", {x, writer.constant(random_floats({width, 8}, 1))});
  const Tensor scale = tensor_of<float>({}, {static_cast<float>(width)});
  writer.output("y", DType::Float32, writer.node("Mul", {product, writer.constant(scale)}));
  const std::vector<std::byte> bytes = writer.bytes();
  const std::vector<NamedShape> shapes{{"x", {16, width}}};
  attempt([&] { user.runtime->load(bytes).warm(shapes, 1); });
}

using HostMemory = FailingHost;
LANEWAY_TEST_ON_DEVICES(HostMemory);
LANEWAY_TEST_ON_ORT(HostMemory);

TEST_P(HostMemory, RunsOutWhileLoading) {
  sweep<User>(device(), Site::HostAllocation, do_nothing, load_warm_and_unload);
}
TEST_P(HostMemory, RunsOutUnderRequests) { sweep<User>(device(), Site::HostAllocation, open_and_load, make_requests); }

TEST(GpuDriver, FailsWhileLoading) {
  LANEWAY_NEEDS_GPU();
  sweep<User>("cuda", Site::DriverCall, do_nothing, load_warm_and_unload);
}

TEST(GpuDriver, FailsUnderRequests) {
  LANEWAY_NEEDS_GPU();
  sweep<User>("cuda", Site::DriverCall, open_and_load, make_requests);
}

class MockGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (!gpu_is_mocked()) GTEST_SKIP() << "needs the mock GPU";
  }
};

TEST_F(MockGpu, TheTunerSurvivesEachFault) {
  for (const Site site : {Site::HostAllocation, Site::DriverCall})
    sweep<User>("cuda", site, run_until_tuning_is_due, tune_in_the_background);
}

TEST_F(MockGpu, NewKernelsFailToCompileOrToLoad) {
  for (const Site site : {Site::Compile, Site::DriverCall}) sweep<User>("cuda", site, open_and_load, load_new_kernels);
}

}  // namespace
}  // namespace laneway::test
