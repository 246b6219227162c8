#include "runtime/group.h"

#include <gmock/gmock.h>

#include "cuda/whereabouts.h"
#include "scheduler/fake_device.h"
#include "support/devices.h"
#include "support/model_writer.h"

namespace lw::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

onnx::Model negating_file() {
  laneway::test::ModelWriter writer;
  writer.output("y", laneway::DType::Int64, writer.node("Neg", {writer.input("x", laneway::DType::Int64, {"n"})}));
  return onnx::read_bytes(writer.bytes());
}

struct FakeGpu : ort::SessionDevice {
  std::string name() const override { return "fake"; }
  Traits traits() const override { return {.keeps_budget = true}; }
  std::unique_ptr<Lane> create_lane() override { return std::make_unique<FakeLane>(0, budget()); }
  std::shared_ptr<const Executable> load(const onnx::Model& /*model*/, Precision /*precision*/) override {
    return model;
  }

  std::shared_ptr<FakeExecutable> model = std::make_shared<FakeExecutable>();
};

// The GPUs 3 and 5, with one lane each.
class SeveralDevices : public testing::Test {
 protected:
  RuntimeGroup open() {
    std::vector<RuntimeGroup::Member> members;
    members.push_back({3, std::make_unique<Runtime>(first_, RuntimeOptions{})});
    members.push_back({5, std::make_unique<Runtime>(second_, RuntimeOptions{})});
    return {std::move(members), [this](const void* address) { return places_[address]; }};
  }

  NamedRequest request(int64_t id, std::optional<int> gpu = std::nullopt) { return {.inputs = {place("x", id, gpu)}}; }

  NamedTensor place(const char* name, int64_t id, std::optional<int> gpu) {
    const Tensor& tensor = tensors_.emplace_back(tensor_of({id}));
    places_[tensor.data] = gpu;
    return {name, &tensor};
  }

  std::list<Tensor> tensors_;
  std::map<const void*, std::optional<int>> places_;
  std::shared_ptr<FakeGpu> first_ = std::make_shared<FakeGpu>();
  std::shared_ptr<FakeGpu> second_ = std::make_shared<FakeGpu>();
  RuntimeGroup runtime_ = open();
  ModelGroup model_ = runtime_.load(negating_file(), {.queue = {.max_batch = 1}});
};

TEST_F(SeveralDevices, WorkGoesToTheLeastLoaded) {
  first_->model->hold(1);
  second_->model->hold(3);
  const auto held_on_first = model_.submit(request(1));
  EXPECT_THAT(answer_of(model_.run(request(2))), ElementsAre(20));
  const auto held_on_second = model_.submit(request(3));
  const auto behind_first = model_.submit(request(4));
  const auto behind_second = model_.submit(request(5));
  EXPECT_EQ(runtime_.stats().queued, 2);
  first_->model->release(1);
  second_->model->release(3);

  EXPECT_THAT(answer_of(behind_first->get()), ElementsAre(40));
  EXPECT_THAT(answer_of(behind_second->get()), ElementsAre(50));
  EXPECT_THAT(first_->model->started(), ElementsAre(Ids{1}, Ids{4}));
  EXPECT_THAT(second_->model->started(), ElementsAre(Ids{2}, Ids{3}, Ids{5}));
  const laneway_stats stats = runtime_.stats();
  EXPECT_EQ(stats.succeeded, 5);
  EXPECT_EQ(stats.batch_sizes[0], 5);
  EXPECT_EQ(stats.mean_batch_size, 1);
  EXPECT_EQ(stats.models, 1);
}

TEST_F(SeveralDevices, ATensorKeepsItsRequestOnItsOwnDeviceHoweverBusy) {
  second_->model->hold(1);
  const auto held = model_.submit(request(1, 5));
  NamedRequest by_output = request(2);
  by_output.outputs.push_back(place("y", 0, 5));
  const auto behind = model_.submit(by_output);
  second_->model->release(1);
  behind->get();
  model_.enqueue(nullptr, request(3, 5));
  model_.enqueue(nullptr, request(4));
  EXPECT_THAT(second_->model->started(), ElementsAre(Ids{1}, Ids{2}, Ids{3}));
  EXPECT_THAT(first_->model->started(), ElementsAre(Ids{4}));
}

TEST_F(SeveralDevices, TensorsElsewhereOrOnTwoAreRefused) {
  NamedRequest divided = request(1, 3);
  divided.outputs.push_back(place("y", 0, 5));
  EXPECT_THAT(error_of([&] { model_.run(divided); })->what(), HasSubstr("\"y\" is on cuda:5, and another"));
  EXPECT_EQ(kind_of_error([&] { model_.run(request(1, 4)); }), ErrorKind::WrongContext);
  EXPECT_EQ(kind_of_error([&] { model_.as_callee(); }), ErrorKind::Unsupported);
}

TEST_F(SeveralDevices, ABudgetIsSetOnAllOrOnNone) {
  constexpr size_t kGibibyte = size_t{1} << 30U;
  runtime_.set_memory_budget(4 * kGibibyte);
  const std::optional<Charge> held = second_->budget()->try_charge(Use::Weights, 2 * kGibibyte);
  EXPECT_EQ(kind_of_error([&] { runtime_.set_memory_budget(kGibibyte); }), ErrorKind::OutOfMemory);
  EXPECT_EQ(runtime_.stats().memory_budget, 8 * kGibibyte);
  EXPECT_EQ(runtime_.device_name(), "fake,5");
}

TEST(DeviceLists, AreParsed) {
  const auto parse = [](const char* name) { return parse_runtime_options(std::array{Option{"device", name}}).device; };
  EXPECT_THAT(parse("cuda:2,0").ordinals, ElementsAre(2, 0));
  EXPECT_EQ(parse("cuda:all").kind, DeviceChoice::Kind::SeveralCuda);
  EXPECT_THAT(error_of([&] { parse("cuda:1,1"); })->what(), HasSubstr("names GPU 1 twice"));
  for (const char* wrong : {"cuda:0,", "cuda:,0", "cuda:0,-1", "cuda:0,all", "cuda:"}) {
    EXPECT_EQ(kind_of_error([&] { parse(wrong); }), ErrorKind::InvalidArgument) << wrong;
  }
}

// One card stands for both.
TEST(SeveralOnGpu, ShareTheWorkAndFindTheirTensors) {
  LANEWAY_NEEDS_GPU();
  EXPECT_THAT(laneway::Runtime({.device = "cuda:all"}).device(), testing::StartsWith("cuda:0"));
  std::vector<RuntimeGroup::Member> members;
  for (const int gpu : {7, 0})
    members.push_back({gpu, std::make_unique<Runtime>(cuda::open_device(0), RuntimeOptions{})});
  const Runtime& second = *members[1].runtime;
  const RuntimeGroup runtime(std::move(members), cuda::gpu_holding);
  const ModelGroup model = runtime.load(negating_file(), {});

  const Tensor x = tensor_of({1, 2});
  const Tensor on_gpu = second.allocate(Memory::Device, DType::Int64, {2});
  EXPECT_EQ(cuda::gpu_holding(runtime.allocate(Memory::Pinned, DType::Int64, {2}).data), std::nullopt);
  model.run({.inputs = {{"x", &x}}, .outputs = {{"y", &on_gpu}}});
  EXPECT_THAT(answer_of(model.run({.inputs = {{"x", &on_gpu}}})), ElementsAre(1, 2));
  EXPECT_EQ(second.stats().succeeded, 2);
  EXPECT_THAT(answer_of(model.run({.inputs = {{"x", &x}}})), ElementsAre(-1, -2));
  EXPECT_EQ(second.stats().succeeded, 2);
}

}  // namespace
}  // namespace lw::test
