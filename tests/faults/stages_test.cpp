// Faults under the stages that the host runs: regions that fall back to ONNX Runtime, branches and loops.
#include "faults/sweep.h"
#include "support/model_writer.h"
#include "support/tensors.h"

namespace laneway::test {
namespace {

// Gives its matrices, and after them each times its determinant. The product is the engine's, so a sequence has to
// pass from one region to the next. Its words come back as they are.
struct Appender {
  static constexpr bool kHasFlatOutputs = false;

  static std::vector<std::byte> write() {
    ModelWriter writer;
    const std::string x = writer.input("x", DType::Float32, {"count", 2, 2});
    const std::string factors = writer.node("Unsqueeze", {writer.node("Det", {x}), writer.ints({1, 2})});
    const std::string all =
        writer.node("SequenceInsert", {writer.node("SplitToSequence", {x}), writer.node("Mul", {x, factors})});
    writer.output("y", DType::Float32, writer.node("ConcatFromSequence", {all}, {{"axis", int64_t{0}}}));
    writer.output("same", DType::String, writer.node("Identity", {writer.input("words", DType::String, {2})}));
    return writer.bytes();
  }

  static std::vector<std::string> words() { return {"one", "more letters than a short string holds"}; }

  static Tensors inputs() {
    return {{"x", tensor_of<float>({1, 2, 2}, {2, 1, 0, 4})}, {"words", Tensor::of_strings(words(), {2})}};
  }

  static void check(const Tensors& outputs, bool computes) {
    EXPECT_EQ(outputs["y"].shape(), (Shape{2, 2, 2}));
    EXPECT_EQ(outputs["same"].strings(), words());
    EXPECT_TRUE(!computes || to_doubles(outputs["y"]) == (std::vector<double>{2, 1, 0, 4, 16, 8, 0, 32}));
  }
};

// Stacks the negated number of each round. Only the body's declaration says that this number has an axis.
struct RoundCounter {
  static constexpr bool kHasFlatOutputs = true;

  static std::vector<std::byte> write() {
    ModelWriter body;
    const std::string round = body.input("round", DType::Int64, {1});
    body.output("goes_on", DType::Bool, body.input("has_gone_on", DType::Bool, {}));
    body.output("negated", DType::Int64, body.node("Neg", {round}));
    ModelWriter writer;
    const std::string rounds = writer.input("rounds", DType::Int64, {});
    writer.output("y", DType::Int64, writer.node("Loop", {rounds, ""}, {{"body", body.as_subgraph()}}));
    return writer.bytes();
  }

  static Tensors inputs() { return {{"rounds", tensor_of<int64_t>({}, {3})}}; }

  static void check(const Tensors& outputs, bool computes) {
    EXPECT_EQ(outputs["y"].shape(), (Shape{3, 1}));
    EXPECT_TRUE(!computes || to_doubles(outputs["y"]) == (std::vector<double>{0, -1, -2}));
  }
};

// Its branches give tensors that are large enough to stay on the device.
struct Brancher {
  static constexpr bool kHasFlatOutputs = true;
  static constexpr int64_t kCount = 8192;

  static Subgraph branch(const std::string& op) {
    ModelWriter body;
    body.output(op, DType::Float32, body.node(op, {"x"}));
    return body.as_subgraph();
  }

  static std::vector<std::byte> write() {
    ModelWriter writer;
    const std::string x = writer.input("x", DType::Float32, {"count"});
    const std::string taken = writer.node("If", {writer.input("flag", DType::Bool, {})},
                                          {{"then_branch", branch("Relu")}, {"else_branch", branch("Neg")}});
    writer.output("y", DType::Float32, writer.node("Mul", {taken, x}));
    return writer.bytes();
  }

  static Tensors inputs() {
    const Tensor flag = Tensor::allocate(DType::Bool, {});
    flag.values<bool>()[0] = false;
    return {{"x", tensor_of<float>({kCount}, std::vector<float>(kCount, 3))}, {"flag", flag}};
  }

  static void check(const Tensors& outputs, bool computes) {
    EXPECT_EQ(outputs["y"].shape(), Shape{kCount});
    EXPECT_TRUE(!computes || to_doubles(outputs["y"]) == std::vector<double>(kCount, -9));
  }
};

template <typename Subject>
struct StagesUser {
  void open() { runtime.emplace(RuntimeOptions{.device = device, .pinned_budget = 4_MiB, .max_lanes = 2}); }

  // Whether it gave a result.
  bool load_and_run() {
    static const std::vector<std::byte> bytes = Subject::write();
    if (!model) attempt([&] { model = runtime->load(bytes); });
    const Tensors inputs = Subject::inputs();
    Tensors outputs;
    if (!model || !attempt([&] { outputs = model->run(inputs); })) return false;
    Subject::check(outputs, device != "cuda");
    if (!attempt([&] { outputs = model->submit(inputs).get(); })) return false;
    Subject::check(outputs, device != "cuda");
    if (!Subject::kHasFlatOutputs) return true;
    const auto enqueue = [&] {
      const Ticket ticket = model->enqueue(nullptr, inputs, {}, {.output_memory = Memory::Pinned});
      ticket.wait();
      outputs = ticket.outputs();
    };
    if (!attempt(enqueue)) return false;
    Subject::check(outputs, device != "cuda");
    return true;
  }

  void expect_all_is_well() {
    ASSERT_TRUE(load_and_run());
    model.reset();
    expect_nothing_held(*runtime);
  }

  std::string device;
  std::optional<Runtime> runtime;
  std::optional<Model> model;
};

template <typename Subject>
void sweep_stages(const std::string& device, Site site = Site::HostAllocation) {
  using Caller = StagesUser<Subject>;
  sweep<Caller>(device, site, &Caller::open, &Caller::load_and_run);
}

using Fallbacks = FailingHost;
LANEWAY_TEST_ON_DEVICES(Fallbacks);
LANEWAY_TEST_ON_ORT(Fallbacks);

TEST_P(Fallbacks, SurviveEachFailedAllocation) { sweep_stages<Appender>(device()); }

using ControlFlow = FailingHost;
LANEWAY_TEST_ON_DEVICES(ControlFlow);

TEST_P(ControlFlow, SurvivesEachFailedAllocation) {
  sweep_stages<Brancher>(device());
  sweep_stages<RoundCounter>(device());
}

TEST(GpuDriver, FailsUnderBranchesLoopsAndRegions) {
  LANEWAY_NEEDS_GPU();
  wrap_ort();
  sweep_stages<Brancher>("cuda", Site::DriverCall);
  sweep_stages<RoundCounter>("cuda", Site::DriverCall);
  sweep_stages<Appender>("cuda", Site::DriverCall);
}

}  // namespace
}  // namespace laneway::test
