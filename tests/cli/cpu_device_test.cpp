#include <gtest/gtest.h>

#include "support/errors.h"
#include "support/model_writer.h"
#include "support/tensors.h"

namespace laneway::test {
namespace {

class CpuDevice : public testing::Test {
 protected:
  void SetUp() override {
    ModelWriter writer;
    const std::string ids = writer.input("ids", DType::Int64, {"count"});
    const std::string table = writer.constant(tensor_of<float>({3}, {10, 20, 30}));
    writer.output("found", DType::Float32, writer.node("Gather", {table, ids}));
    writer.output("table", DType::Float32, table);
    try {
      model_ = Runtime({.device = "cpu"}).load(writer.bytes());
    } catch (const DeviceUnavailable& error) {
      GTEST_SKIP() << error.what();
    }
  }

  static Tensors ids(const std::vector<int64_t>& values) {
    return {{"ids", tensor_of({static_cast<int64_t>(values.size())}, values)}};
  }

  std::optional<Model> model_;
};

TEST_F(CpuDevice, WritesIntoGivenOutputs) {
  const Tensors outputs = model_->allocate_outputs(ids({99, 99}));
  model_->run(ids({2, 0}), outputs);
  EXPECT_EQ(to_doubles(outputs["found"]), (std::vector<double>{30, 10}));
  EXPECT_EQ(to_doubles(outputs["table"]), (std::vector<double>{10, 20, 30}));
}

TEST_F(CpuDevice, NamesTheShapeThatAGivenOutputNeeds) {
  const Tensor wrong = Tensor::allocate(DType::Float32, {1, 3});
  EXPECT_TRUE(throws<InvalidInput>([&] { model_->run(ids({2, 0}), {{"found", wrong}}); }, "expected float32 [2]"));
  EXPECT_TRUE(throws<InvalidInput>([&] { model_->run(ids({2, 0}), {{"table", wrong}}); }, "expected float32 [3]"));
}

TEST_F(CpuDevice, OutputsOutliveTheModel) {
  const Tensors outputs = model_->run(ids({1}));
  model_.reset();
  EXPECT_EQ(to_doubles(outputs["found"]), std::vector<double>{20});
  EXPECT_EQ(to_doubles(outputs["table"]), (std::vector<double>{10, 20, 30}));
}

TEST_F(CpuDevice, RunsEmptyTensors) {
  const Tensors inputs{{"ids", Tensor::wrap(nullptr, DType::Int64, {0})}};
  EXPECT_EQ(model_->run(inputs)["found"].shape(), Shape{0});
}

}  // namespace
}  // namespace laneway::test
