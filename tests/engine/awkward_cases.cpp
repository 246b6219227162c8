// Layers whose work must be divided in some unusual way. The largest sizes are enough for the tuner to try other forms.
#include <cmath>
#include <numbers>

#include "engine/cases.h"
#include "ir/ordering.h"

namespace lw::test {
namespace {

using ir::Builder;
using ir::Dims;
using ir::Expr;
using ir::Op;
using ir::Value;
using Values = std::vector<Value>;

Values long_rows_and_columns(Builder& b) {
  const Value x = b.input(kFloat, {b.add_size("n"), b.add_size("m")});
  const Value whole = cast(b, b.input(DType::Int32, b.shape(x)), DType::Int64);
  return {softmax(b, x, {1}), softmax(b, x, {0}), reduce(b, Op::Max, x, {0, 1}), scan(b, Op::Add, whole, 1),
          scan(b, Op::Max, x, 0)};
}

Values rows_in_vectors(Builder& b) {
  const Value x = b.input(kFloat, {b.add_size("n"), 4 * b.shape(b.input(DType::Bool, {b.add_size("m")}))[0], 8});
  const Value flat = reshape(b, x, {b.shape(x)[0], b.shape(x)[1] * 8});
  return {scan(b, Op::Min, flat, 1), scan(b, Op::Max, x, 1), scan(b, Op::Add, x, 2), softmax(b, x, {1}),
          mean(b, x, {2})};
}

// Channels last, with each group's channels and pixels as one axis, as PyTorch exports it.
Values group_statistics(Builder& b) {
  const Dims shape{b.add_size("n"), b.add_size("h"), b.add_size("w"), 24};
  const Value x = transpose(b, b.input(kFloat, shape), {0, 3, 1, 2});
  Values results;
  for (const int64_t groups : {1, 4, 6}) {
    const Value grouped = reshape(b, x, {shape[0], groups, 24 / groups * shape[1] * shape[2]});
    results.push_back(mean(b, unary(b, Op::Abs, grouped), {2}));
  }
  return results;
}

Values transpositions(Builder& b) {
  const Value x = b.input(kFloat, {b.add_size("n"), b.add_size("m"), 20});
  return {transpose(b, x, {0, 2, 1}), cast(b, transpose(b, x, {2, 0, 1}), DType::Float16), unary(b, Op::Neg, x)};
}

Values large_windows(Builder& b) {
  const Value x = b.input(kFloat, {1, 3, b.add_size("h"), b.add_size("w")});
  const ir::Window window{{9, 9}, {1, 1}, {1, 1}, {4, 4}, {4, 4}};
  return {convolution(b, x, weights(b, {3, 1, 9, 9}), window, 3)};
}

Values atomic_scatters(Builder& b) {
  const Dims shape{b.add_size("rows"), b.add_size("n"), b.add_size("width")};
  const Expr places = b.shape(b.input(DType::Bool, {b.add_size("m")}))[0];
  const Value picks = b.input(DType::Int32, {shape[0], shape[1]});
  const Value targets = b.map({shape[0], shape[1]}, [&](ir::MapBuilder& m, const Dims& i) {
    return m.index(min(mod(i[1], places), places - 3), DType::Int32) + m.load(picks, i) - 1.0;
  });
  Values results;
  for (const auto& [type, combine] :
       {std::pair(kFloat, Op::Add), {kFloat, Op::Max}, {DType::Int64, Op::Add}, {DType::Float64, Op::Min}}) {
    const Value data = b.input(type, {shape[0], places, shape[2]});
    results.push_back(b.add(ir::Scatter{combine, false}, {data, targets, b.input(type, shape)}, type, b.shape(data)));
  }
  // Updates that the scatter computes itself, one at a time and in runs.
  for (const Expr& width : {shape[2], Expr(8)}) {
    const Value data = b.input(kFloat, {shape[0], places, width});
    const Value messages = b.map(ir::with(shape, 2, width), [&](ir::MapBuilder& m, const Dims& i) {
      return m.load(data, ir::with(i, 1, mod(i[1], places))) * cast(m.load(picks, {i[0], i[1]}), kFloat);
    });
    results.push_back(b.add(ir::Scatter{Op::Add, false}, {data, targets, messages}, kFloat, b.shape(data)));
  }
  return results;
}

Value recurrence(Builder& b, const Dims& sizes, ir::Cell cell, int64_t directions, int64_t width, DType type) {
  const ir::Recurrence layer{cell, {{{ir::Activation::Kind::Sigmoid}}}};
  const int64_t all_gates = layer.gates() * width;
  const Value shortened = b.input(DType::Int32, {sizes[0]});
  const Value lengths = b.map({sizes[0]}, [&](ir::MapBuilder& m, const Dims& i) {
    return apply(Op::Max, m.index(sizes[1], DType::Int32) - m.load(shortened, i), 0.0);
  });
  const Value dense = weights(b, {directions, all_gates, width}, 1 / std::sqrt(width));
  const Values operands{b.input(type, {sizes[0], sizes[1], directions, all_gates}),
                        b.input(type, {sizes[0], directions, layer.states(), width}), lengths,
                        cast(b, pad(b, dense, Dims(3), {0, 0, (4 - width % 4) % 4}, fill(b, {}, 0, kFloat)), type),
                        cast(b, weights(b, {directions, 3, width}), type)};
  return b.add(layer, operands, type, {sizes[0], sizes[1] + layer.states(), directions, width});
}

Values recurrences(Builder& b) {
  const Dims sizes{b.add_size("rows"), b.add_size("steps")};
  return {recurrence(b, sizes, ir::Cell::Lstm, 2, 130, kFloat),
          recurrence(b, sizes, ir::Cell::GruResetFirst, 1, 201, kFloat),
          recurrence(b, sizes, ir::Cell::Gru, 2, 7, kFloat), recurrence(b, sizes, ir::Cell::Gru, 1, 128, kFloat),
          recurrence(b, sizes, ir::Cell::CoupledLstm, 1, 90, DType::Float64)};
}

// It has several ragged axes when it is packed.
Values speech(Builder& b) {
  constexpr int64_t kWidth = 130;
  const Expr rows = b.add_size("rows");
  const Value clips = b.input(kFloat, {rows, 8, b.add_size("length")});
  const Value sums = convolution(b, clips, weights(b, {16, 8, 5}, 0.3), {{5}, {2}, {1}, {2}, {1}}, 1);
  const Value frames = transpose(b, binary(b, Op::Sub, sums, mean(b, sums, {2})), {0, 2, 1});
  const Expr steps = b.shape(frames)[1];
  const ir::Recurrence layer{ir::Cell::Lstm, {{{ir::Activation::Kind::Sigmoid}}}};
  const Values operands{
      reshape(b, matmul(b, frames, weights(b, {16, 8 * kWidth}, 0.3)), {rows, steps, 2, 4 * kWidth}),
      fill(b, {rows, 2, 2, kWidth}, 0.5, kFloat),
      b.map({rows}, [&](ir::MapBuilder& m, const Dims& /*i*/) { return m.index(steps, DType::Int32); }),
      pad(b, weights(b, {2, 4 * kWidth, kWidth}, 0.1), Dims(3), {0, 0, 2}, fill(b, {}, 0, kFloat)),
      weights(b, {2, 3, kWidth})};
  return {transpose(b, b.add(layer, operands, kFloat, {rows, steps + 2, 2, kWidth}), {0, 3, 2, 1})};
}

// Its weights fit in no GPU's shared memory.
Values wide_recurrence(Builder& b) {
  return {recurrence(b, {b.add_size("rows"), b.add_size("steps")}, ir::Cell::Plain, 1, 3000, kFloat)};
}

Values fourier_transforms(Builder& b) {
  const Expr rows = b.add_size("rows");
  Values results;
  for (const auto& [length, parts] : {std::pair<int64_t, int64_t>(400, 1), {2 * 3 * 7 * 11, 2}, {4096, 1}, {75, 1}}) {
    const Value turns = b.map({length, 2}, [&, length = length](ir::MapBuilder& m, const Dims& i) {
      const ir::Scalar angle =
          cast(m.index(i[0]), DType::Float64) * (-2 * std::numbers::pi / static_cast<double>(length));
      return cast(select(m.condition(i[1]), apply(Op::Sin, angle), apply(Op::Cos, angle)), kFloat);
    });
    const Value signal = b.input(kFloat, {rows, length - 1, parts});
    results.push_back(b.add(ir::Fourier{}, {signal, turns}, kFloat, {rows, length / 2 * parts, 2}));
  }
  return results;
}

Values ragged_rows(Builder& b) {
  const Value x = b.input(kFloat, {b.add_size("n"), 33});
  const Value counts = b.input(DType::Int64, {b.shape(x)[0]});
  const auto count = [&](ir::MapBuilder& m, const Dims& i) { return m.load(counts, {i[0]}) * 5.0 - 1.0; };
  const auto term = [&](ir::MapBuilder& m, const Dims& i, const Expr& step, ir::Scalar /*is_needed*/) {
    return m.load(x, {i[0], mod(i[1] + step, 33)});
  };
  return {reduce_ragged(b, Op::Add, b.shape(x), 1 << 30, count, term)};
}

Values double_matmul(Builder& b) {
  const Expr k = b.add_size("k");
  const Value left = b.input(DType::Float64, {2, b.add_size("m"), k});
  return {matmul(b, left, b.input(DType::Float64, {2, k, 71}))};
}

}  // namespace

const std::vector<Case>& awkward_cases() {
  static const std::vector<Case> cases{
      {"LongRowsAndColumns", long_rows_and_columns, {{3, 9001}, {1201, 5}, {2, 270001}, {175003, 3}}},
      {"RowsInVectors", rows_in_vectors, {{2, 300}, {1, 16500}}},
      {"GroupStatistics", group_statistics, {{2, 5, 3}, {2, 100, 111}}},
      {"Transpositions", transpositions, {{2, 37}, {3, 8803}, {1, 0}}},
      {"LargeWindows", large_windows, {{5, 7}, {45, 52}}},
      {"AtomicScatters", atomic_scatters, {{2, 50, 3, 9}, {1, 9000, 1, 20}, {2, 900, 8, 700}, {1, 0, 4, 5}}},
      {"Recurrences", recurrences, {{1, 9}, {5, 3}, {70, 4}, {2, 0}}, {{1000, 3}, {2500, 2}}},
      {"Speech", speech, {{2, 9}}},
      {"WideRecurrence", wide_recurrence, {{3, 4}}},
      {"RaggedRows", ragged_rows, {{9}, {0}}},
      {"DoubleMatMul", double_matmul, {{37, 130}, {0, 3}}},
      {"FourierTransforms", fourier_transforms, {{1}, {5}}},
  };
  return cases;
}

}  // namespace lw::test
