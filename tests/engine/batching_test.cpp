// The proof that rows are independent, and the pass that stacks requests where there is none.
#include "engine/cases.h"
#include "ir/ordering.h"
#include "model/packing.h"
#include "passes/passes.h"
#include "reference/reference_device.h"

namespace lw::test {
namespace {

using ir::Builder;
using ir::Dims;
using ir::Expr;
using ir::Op;
using ir::Value;
using Model = std::function<Value(Builder&, Value x, const Expr& rows, const Expr& length)>;

// The input is [rows, length, 8].
passes::RowIndependence prove(const Model& model) {
  Builder b;
  const Expr rows = b.add_size("rows");
  const Expr length = b.add_size("length");
  const Value x = b.input(kFloat, {rows, length, 8});
  b.set_origin("the node");
  const Value output = model(b, x, rows, length);
  return passes::prove_rows_independent(passes::remove_dead_nodes(std::move(b).finish({output})));
}

// A map of x's shape, from x's element at the index that `at` gives.
Model reading(const std::function<Dims(const Dims& index, const Expr& rows)>& at) {
  return [at](Builder& b, Value x, const Expr& rows, const Expr&) {
    return b.map(b.shape(x), [&](ir::MapBuilder& m, const Dims& index) { return -m.load(x, at(index, rows)); });
  };
}

Model adding(const std::function<Expr(const Dims& index, const Expr& rows)>& number) {
  return [number](Builder& b, Value x, const Expr& rows, const Expr&) {
    return b.map(b.shape(x), [&](ir::MapBuilder& m, const Dims& index) {
      return m.load(x, index) + cast(m.index(number(index, rows)), kFloat);
    });
  };
}

TEST(RowIndependence, HoldsWhereverTheRowsAreFoldedOrMoved) {
  const std::vector<Model> models{
      [](Builder& b, Value x, auto&, auto&) {
        return softmax(b, scan(b, Op::Add, x, 1), {1, 2});
      },
      [](Builder& b, Value x, auto&, auto&) {
        return matmul(b, x, weights(b, {8, 4}));
      },
      [](Builder& b, Value x, auto&, auto&) {
        return matmul(b, x, transpose(b, x, {0, 2, 1}));
      },
      [](Builder& b, Value x, auto&, auto&) {
        return transpose(b, matmul(b, transpose(b, x, {1, 0, 2}), weights(b, {8, 4})), {1, 0, 2});
      },
      [](Builder& b, Value x, const Expr& rows, const Expr& length) {
        const Value columns = transpose(b, reshape(b, x, {rows * length, 8}), {1, 0});
        return reshape(b, transpose(b, matmul(b, weights(b, {4, 8}), columns), {1, 0}), {rows, length, 4});
      },
      [](Builder& b, Value x, const Expr& rows, const Expr& length) {
        b.require(less(0, rows * length), "it is empty");
        return x;
      },
      adding([](const Dims& index, const Expr&) { return index[1]; })};
  for (const Model& model : models) EXPECT_EQ(prove(model).obstacle, "") << &model - models.data();
}

TEST(RowIndependence, FailsWhereARowCouldTellThatItHasCompany) {
  const std::vector<Model> models{[](Builder& b, Value x, auto&, auto&) { return softmax(b, x, {0}); },
                                  [](Builder& b, Value x, auto&, auto&) { return scan(b, Op::Add, x, 0); },
                                  [](Builder& b, Value x, auto&, auto&) {
                                    return binary(b, Op::Div, x, reduce(b, Op::Max, x, {0, 1, 2}));
                                  },
                                  [](Builder& b, Value x, const Expr& rows, const Expr& length) {
                                    const Value flat = reshape(b, x, {rows, length * 8});
                                    return matmul(b, matmul(b, flat, transpose(b, flat, {1, 0})), flat);
                                  },
                                  [](Builder& b, Value x, const Expr& rows, const Expr& length) {
                                    return transpose(b, unary(b, Op::Neg, reshape(b, x, {length, rows, 8})), {1, 0, 2});
                                  },
                                  reading([](const Dims& i, const Expr& rows) {
                                    return Dims{rows - 1 - i[0], i[1], i[2]};
                                  }),
                                  reading([](const Dims& i, const Expr&) {
                                    return Dims{0, i[1], i[2]};
                                  }),
                                  reading([](const Dims& i, const Expr&) {
                                    return Dims{i[0], i[1], mod(i[0] + i[2], 8)};
                                  }),
                                  adding([](const Dims& index, const Expr&) { return index[0]; }),
                                  adding([](const Dims&, const Expr& rows) { return rows; }),
                                  adding([](const Dims&, const Expr& rows) { return less(2, rows); })};
  for (const Model& model : models)
    EXPECT_EQ(prove(model).obstacle, "the node does not treat each row by itself") << &model - models.data();

  EXPECT_EQ(prove([](Builder& b, Value x, auto&, auto&) {
              return transpose(b, x, {1, 0, 2});
            }).obstacle,
            "the output of the node does not have the rows as its first axis");
  const Model limited = [](Builder& b, Value x, const Expr& rows, const Expr&) {
    b.require(less(rows, 5), "too many rows");
    return x;
  };
  EXPECT_EQ(prove(limited).obstacle, "the node limits the number of rows");
}

TEST(RowIndependence, HoldsForARoutineOnlyAlongItsRows) {
  const Model sorted = [](Builder& b, Value x, auto&, auto&) { return top_positions(b, x, 2, 3, true); };
  const Model scattered = [](Builder& b, Value x, auto&, const Expr& length) {
    const Value targets = top_positions(b, slice(b, x, 2, 0, 1), 1, length, false);
    return scatter(b, x, reshape(b, targets, {b.shape(x)[0], length}), x, Op::Add);
  };
  for (const Model& model : {sorted, scattered}) EXPECT_EQ(prove(model).obstacle, "");

  const Model across = [](Builder& b, Value x, const Expr& rows, auto&) { return top_positions(b, x, 0, rows, true); };
  const Model counted = [](Builder& b, Value, const Expr& rows, auto&) {
    return transpose(b, top_positions(b, weights(b, {1, 99}), 1, rows, true), {1, 0});
  };
  const Model into_any_row = [](Builder& b, Value x, const Expr& rows, const Expr& length) {
    const Value data = reshape(b, x, {1, rows, length * 8});
    return reshape(b, scatter(b, data, fill(b, {1, rows}, 0, DType::Int32), data), b.shape(x));
  };
  for (const Model& model : {across, counted, into_any_row})
    EXPECT_EQ(prove(model).obstacle, "the node does not treat each row by itself");
}

TEST(RowIndependence, TellsInputsWithRowsFromSharedOnes) {
  Builder b;
  const Value x = b.input(kFloat, {b.add_size("a"), 8});
  const Value y = b.input(kFloat, {b.add_size("b"), 8});
  const Value output = binary(b, Op::Mul, binary(b, Op::Add, x, y), b.input(kFloat, {8}));
  const passes::RowIndependence proof = passes::prove_rows_independent(std::move(b).finish({output}));
  EXPECT_EQ(proof.inputs_with_rows, (std::vector{true, true, false}));
  EXPECT_EQ(proof.sizes, (std::vector{0, 1}));
}

TEST(Stacking, FoldsRequestsIntoAMatmulsRowsAndReadsItsWeightsOnce) {
  const Case fixed{"", [](Builder& b) {
                     return std::vector{matmul(b, b.input(kFloat, {1, 5, 24}), weights(b, {24, 32}))};
                   }};
  const plan::Plan plan = plan_of(fixed, Precision::Default, true);
  ASSERT_EQ(plan.steps.size(), 1);
  EXPECT_EQ(summarise(plan, plan.steps[0]), "matmul    float32 m=5*requests n=32 k=24");
}

TEST(Stacking, LeavesOutAConvolutionWhoseFiltersAreAnInput) {
  const Case modulated{"", [](Builder& b) {
                         const Value images = b.input(kFloat, {1, 4, 5, 5});
                         const ir::Window window{{3, 3}, {1, 1}, {1, 1}, {0, 0}, {0, 0}};
                         return std::vector{convolution(b, images, b.input(kFloat, {4, 4, 3, 3}), window, 1)};
                       }};
  const plan::Batching batching = plan_of(modulated, Precision::Default, true).batching;
  EXPECT_EQ(batching.kind, plan::Batching::Kind::None);
  EXPECT_NE(batching.obstacle.find("come from the inputs"), std::string::npos);
}

TEST(Batches, GiveEachRequestWhatThePlainPlanGivesIt) {
  for (const Case& example : all_cases()) {
    const plan::Plan plain = plan_of(example, Precision::Fp32);
    const auto executable = model::load_with_packing(plan_of(example, Precision::Fp32, true), [](plan::Plan&& plan) {
      return reference::prepare(std::move(plan), true);
    });
    const std::vector<int64_t>& sizes = example.sizes[0];
    std::array<Request, 2> requests;
    Demand demand;
    for (size_t i = 0; i < requests.size(); ++i) {
      requests.at(i) = {inputs_for(plain, sizes, 100 * i), std::vector<std::optional<Tensor>>(plain.outputs.size())};
      demand = executable->admit(requests.at(i));
    }
    ASSERT_TRUE(demand.key) << example.name;
    executable->run(*reference::open_device()->create_lane(),
                    {std::array{requests.data(), &requests[1]}, 2 * demand.rows + 1});
    for (const Request& request : requests)
      EXPECT_TRUE(are_close(outputs_of(request), expected_outputs(plain, request.inputs), 1e-6)) << example.name;
  }
}

}  // namespace
}  // namespace lw::test
