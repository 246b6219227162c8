#include "engine/cases.h"

#include <cmath>
#include <limits>
#include <random>

#include "engine/layers.h"
#include "ir/arithmetic.h"
#include "ir/block_weights.h"
#include "ir/ordering.h"
#include "reference/reference_device.h"
#include "support/tensors.h"

namespace lw::test {
namespace {

using ir::Builder;
using ir::Dims;
using ir::Expr;
using ir::Op;
using ir::Scalar;
using ir::Value;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Values every_operation(Builder& b, DType type) {
  const Value x = b.input(type, {b.add_size("n"), 6});
  const Value y = binary(b, Op::Sub, b.input(type, {6}), fill(b, {}, 1, type));
  Values results;
  for (auto op = Op::Neg; op <= Op::LessEqual; op = static_cast<Op>(static_cast<int>(op) + 1)) {
    if (is_float(type) ? is_integer_only(op) : is_float_only(op)) continue;
    results.push_back(cast(b, is_unary(op) ? unary(b, op, x) : binary(b, op, x, y), type));
  }
  for (const DType other : {DType::Int8, DType::UInt64, DType::Bool, DType::Float16, DType::BFloat16}) {
    results.push_back(cast(b, cast(b, binary(b, Op::Mul, x, fill(b, {}, 100, type)), other), type));
  }
  return {concat(b, results, 0)};
}

// A key is masked where the mask is 0, and all are for the first query.
Values masked_attention(Builder& b, int64_t features, double masked_score) {
  const Expr batch = b.add_size("batch");
  const Expr queries = b.add_size("queries");
  const Expr keys = b.add_size("keys");
  const Value q = heads_of(b, b.input(kFloat, {batch, queries, 3 * features}), features);
  const Value k = heads_of(b, b.input(kFloat, {batch, keys, 3 * features}), features);
  const Value v = heads_of(b, b.input(kFloat, {batch, keys, 3 * features}), features);
  const Value mask = b.input(DType::Int64, {batch, keys});
  const Value bias = b.map({batch, 1, queries, keys}, [&](ir::MapBuilder& m, const Dims& i) {
    const Scalar is_kept = apply(Op::And, cast(m.load(mask, {i[0], i[3]}), DType::Bool), m.condition(less(0, i[2])));
    return select(is_kept, m.constant(0.0, kFloat), m.constant(masked_score, kFloat));
  });
  Value p = softmax(b, binary(b, Op::Add, scores_of(b, q, k), bias), {3});
  if (std::isinf(masked_score)) {
    p = elementwise(b, {p}, [](Scalars in) { return select(apply(Op::IsNan, in[0]), constant_like(in[0], 0), in[0]); });
  }
  return {matmul(b, p, v)};
}

// The scores are few, and exact in every precision, so that no weight lies near a tie.
Values quantised_attention(Builder& b) {
  const Dims shape{b.add_size("batch"), b.add_size("tokens"), 64};
  const Value values = b.input(kFloat, shape);
  const Value repeating = b.map(shape, [&](ir::MapBuilder& m, const Dims& i) {
    return apply(Op::Round, m.load(values, {i[0], mod(i[1], 7), i[2]}) * 4.0) / 4.0;
  });
  const Value x = heads_of(b, repeating, 32);
  const Value p = elementwise(b, {softmax(b, scores_of(b, x, x), {3})}, [](Scalars in) {
    constexpr double kStep = 0x1p-11;
    return cast(cast(apply(Op::Round, in[0] / kStep), DType::UInt8), kFloat) * kStep;
  });
  return {matmul(b, p, heads_of(b, values, 32))};
}

Values causal_self_attention(Builder& b) {
  const Dims shape{b.add_size("batch"), b.add_size("tokens"), 48};
  const Value x = b.input(kFloat, shape);
  const Value q = heads_of(b, linear(b, x, 48), 24);
  const Value k = heads_of(b, linear(b, x, 48), 24);
  const Value v = heads_of(b, linear(b, x, 48), 24);
  const Value scores = scores_of(b, q, k);
  const Value causal = b.map(b.shape(scores), [&](ir::MapBuilder& m, const Dims& i) {
    return select(m.condition(less_equal(i[3], i[2])), m.load(scores, i), m.constant(-1e4, kFloat));
  });
  const Value mixed = transpose(b, matmul(b, softmax(b, causal, {3}), v), {0, 2, 1, 3});
  return {layer_norm(b, binary(b, Op::Add, linear(b, reshape(b, mixed, shape), 48), x))};
}

// Half of the features turn with the other half, by angles that come as inputs.
Values rotary_attention(Builder& b, bool norms_heads) {
  const Dims shape{b.add_size("batch"), b.add_size("tokens"), 64};
  const Value x = b.input(kFloat, shape);
  const Value cosines = b.input(kFloat, {shape[1], 32});
  const Value sines = b.input(kFloat, {shape[1], 32});
  const auto rotated = [&](Value heads) {
    if (norms_heads) {
      const Value squares = reduce(b, Op::Add, binary(b, Op::Mul, heads, heads), {3});
      heads = binary(b, Op::Mul, binary(b, Op::Div, heads, unary(b, Op::Sqrt, squares)), weights(b, {32}));
    }
    const Value turned = concat(b, {unary(b, Op::Neg, slice(b, heads, 3, 16, 16)), slice(b, heads, 3, 0, 16)}, 3);
    return binary(b, Op::Add, binary(b, Op::Mul, heads, cosines), binary(b, Op::Mul, turned, sines));
  };
  const Value q = rotated(heads_of(b, linear(b, x, 64), 32));
  const Value k = rotated(heads_of(b, linear(b, x, 64), 32));
  return {matmul(b, softmax(b, scores_of(b, q, k), {3}), heads_of(b, linear(b, x, 64), 32))};
}

// The kernel that finds each row's maximum also stores the row, which a later kernel reads backwards.
Values maximum_beside_its_terms(Builder& b) {
  const Dims shape{b.add_size("n"), 24};
  const Value terms = unary(b, Op::Sin, b.input(kFloat, shape));
  const Value largest = reduce(b, Op::Max, terms, {1});
  return {b.map(shape, [&](ir::MapBuilder& m, const Dims& i) {
    return m.load(terms, {i[0], 23 - i[1]}) * m.load(largest, {0, 0});
  })};
}

Values gated_feed_forward(Builder& b) {
  const Value x = b.input(kFloat, {b.add_size("m"), 96});
  const Value gate = gelu(b, linear(b, x, 200));
  return {binary(b, Op::Mul, gate, linear(b, x, 200))};
}

Values volume_convolutions(Builder& b) {
  const Value x = b.input(kFloat, {b.add_size("n"), 32, b.add_size("d"), b.add_size("h"), b.add_size("w")});
  const ir::Window cube{{3, 3, 3}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}};
  const ir::Window uneven{{2, 3, 1}, {2, 1, 2}, {3, 1, 1}, {2, 0, 0}, {1, 1, 0}};
  const Value first = relu(b, convolution(b, x, weights(b, {48, 32, 3, 3, 3}, 0.05), cube, 1));
  return {convolution(b, first, weights(b, {40, 48, 2, 3, 1}, 0.1), uneven, 1)};
}

// Few channels in and out, under large windows.
Values picture_to_picture(Builder& b) {
  const Value features = relu(b, conv(b, images(b, 3), 32, square(9, 1)));
  return {conv(b, features, 3, square(7, 1)), conv(b, features, 2, {{2, 3}, {2, 1}, {1, 2}, {1, 5}, {0, 1}})};
}

// As in YOLO, a tensor is split, and joined again with what is made from one half. Then come groups of four.
Values joined_convolutions(Builder& b) {
  const Value both = relu(b, conv(b, images(b, 32), 64, square(3, 1)));
  const Value second = slice(b, both, 1, 32, 32);
  const Value third = binary(b, Op::Add, conv(b, second, 32, {{3, 3}, {1, 1}, {1, 2}, {1, 2}, {1, 2}}), second);
  const Value all = concat(b, {slice(b, both, 1, 0, 32), second, third}, 1);
  return {transpose(b, conv(b, all, 96, square(3, 2), 24), {0, 2, 3, 1})};
}

// The sizes are the rows, their length and k.
Values sorts(Builder& b) {
  const Dims shape{b.add_size("rows"), b.add_size("n")};
  const Expr k = b.shape(b.input(DType::Bool, {b.add_size("k")}))[0];
  const Value x = b.input(kFloat, shape);
  // A fifth are NaN and a fifth are zeros of either sign.
  const Value special = elementwise(b, {x}, [](Scalars in) {
    const Scalar small = select(apply(Op::Less, apply(Op::Abs, in[0]), 0.2), apply(Op::Round, in[0]), in[0]);
    return cast(select(apply(Op::Less, 0.6, in[0]), apply(Op::Sqrt, -in[0]), small), DType::Float16);
  });
  const Value ties = binary(b, Op::Sub, b.input(DType::Int64, shape), fill(b, {}, 2, DType::Int64));
  return {top_positions(b, x, 1, k, true), top_positions(b, special, 1, k, false), top_positions(b, ties, 1, k, true)};
}

// Targets run from -1 to 14, so they repeat and some updates are dropped.
Values scatters(Builder& b) {
  const Dims shape{b.add_size("rows"), b.add_size("n"), b.add_size("width")};
  const Value data = b.input(kFloat, {shape[0], 17, shape[2]});
  const Value updates = b.input(kFloat, shape);
  const Value targets =
      elementwise(b, {b.input(DType::Int32, {shape[0], shape[1]}), b.input(DType::Int32, {shape[0], shape[1]})},
                  [](Scalars in) { return in[0] * 4.0 + in[1] - 1.0; });
  return {scatter(b, data, targets, updates), scatter(b, data, targets, updates, Op::Add),
          scatter(b, cast(b, data, DType::Float16), targets, cast(b, updates, DType::Float16), Op::Add)};
}

// Everything that ties a token to its sequence: positions, a scan, a causal and a padding mask, an index from data,
// a reversal, a mean and the first token.
Values encoder(Builder& b) {
  const Expr rows = b.add_size("rows");
  const Expr length = b.add_size("length");
  const Value x = b.input(kFloat, {rows, length, 32});
  const Value ids = b.input(DType::Int64, {rows, length});
  const Value table = weights(b, {kEncoderPositions, 32});
  const Value counts = scan(b, Op::Add, cast(b, ids, kFloat), 1);
  const int check = b.add_check("ids", length);
  const Value embedded = b.map(b.shape(x), [&](ir::MapBuilder& m, const Dims& i) {
    const Expr chosen = m.checked_index(-m.load(ids, {i[0], i[1]}), length, check);
    const Expr from_end = min(length, kEncoderPositions) - 1 - min(i[1], min(length, kEncoderPositions) - 1);
    return m.load(x, {i[0], chosen, i[2]}) + m.load(x, {i[0], length - 1 - i[1], i[2]}) +
           m.load(table, {from_end, i[2]}) + m.load(counts, {i[0], i[1]}) * 0.01;
  });
  const auto heads = [&] {
    return transpose(b, reshape(b, matmul(b, embedded, weights(b, {32, 32}, 0.2)), {rows, length, 2, 16}),
                     {0, 2, 1, 3});
  };
  const Value mask = b.map({rows, 1, length, length}, [&](ir::MapBuilder& m, const Dims& i) {
    return cast(m.condition(less(i[2], i[3])), kFloat) * -50.0 - cast(m.load(ids, {i[0], i[3]}), kFloat);
  });
  const Value queries = heads();
  const Value scores = binary(b, Op::Add, matmul(b, queries, transpose(b, heads(), {0, 1, 3, 2})), mask);
  const Value probabilities = softmax(b, scores, {3});
  const Value mixed = reshape(b, transpose(b, matmul(b, probabilities, heads()), {0, 2, 1, 3}), b.shape(x));
  return {softmax(b, mixed, {1}), mean(b, mixed, {1}), matmul(b, slice(b, mixed, 1, 0, 1), weights(b, {32, 5}))};
}

Values suppressions(Builder& b) {
  const Expr rows = b.add_size("rows");
  const Expr n = b.add_size("n");
  const Value corners = b.input(kFloat, {rows, n, 2});
  const Value sides = unary(b, Op::Abs, b.input(kFloat, {rows, n, 2}));
  const Value boxes = concat(b, {corners, binary(b, Op::Add, corners, sides)}, 2);
  const Value scores = b.input(kFloat, {rows, 3, n});
  return {suppress(b, boxes, scores, 70, fill(b, {}, 0.4, kFloat), fill(b, {}, 0.5, kFloat)),
          suppress(b, boxes, scores, n, fill(b, {}, 0.1, kFloat), std::nullopt)};
}

Values block_weights(Builder& b, DType type) {
  const Expr rows = b.add_size("m");
  const auto layer = [&](int64_t bits, int64_t block, int64_t k, std::optional<DType> zeros) {
    constexpr int64_t kColumns = 140;
    const int64_t blocks = kColumns * divide_up(k, block);
    const Tensor codes = Tensor::allocate(DType::UInt8, {blocks * block * bits / 8});
    for (int64_t i = 0; i < codes.count(); ++i) static_cast<uint8_t*>(codes.data)[i] = i * i / 7;
    ir::BlockWeights packed{bits, block, b.constant(codes), b.constant(random_tensor(type, {blocks}, 1, 0.01))};
    if (zeros) packed.zeros = b.constant(random_tensor(*zeros, {blocks}, 2));
    const Value x = reshape(b, b.input(type, {rows, k}), {1, 1, rows, k});
    const Value sums = b.add(ir::MatMul{}, {x, dequantized(b, packed, kColumns, k)}, type, {1, 1, rows, kColumns});
    return relu(b, sums);
  };
  if (type != kFloat) return {layer(4, 32, 2344, DType::UInt8), layer(4, 16, 208, {}), layer(8, 64, 320, type)};
  return {layer(4, 32, 2344, DType::UInt8), layer(8, 16, 208, kFloat), layer(2, 128, 256, {})};
}

// Of few rows, each block of the GEMM computes the norm. The second's rows are too long for registers.
Values normed_projections(Builder& b) {
  const Expr rows = b.add_size("m");
  const auto projection = [&](int64_t k, int64_t n) { return linear(b, layer_norm(b, b.input(kFloat, {rows, k})), n); };
  return {gelu(b, projection(576, 9000)), projection(4088, 40)};
}

}  // namespace

const std::vector<Case>& loop_cases() {
  static const std::vector<Case> cases{
      {"FloatOperations", [](Builder& b) { return every_operation(b, kFloat); }, {{5}}},
      {"DoubleOperations", [](Builder& b) { return every_operation(b, DType::Float64); }, {{5}}},
      {"IntegerOperations", [](Builder& b) { return every_operation(b, DType::Int32); }, {{5}}},
      {"ByteOperations", [](Builder& b) { return every_operation(b, DType::UInt8); }, {{5}}},
      {"LayerNorm",
       [](Builder& b) {
         return Values{layer_norm(b, b.input(kFloat, {b.add_size("n"), 768}))};
       },
       {{1}, {37}, {0}}},
      {"MaximumBesideItsTerms", maximum_beside_its_terms, {{1}, {37}}},
      {"RowsBesideTheirBytes",
       [](Builder& b) {
         const Value x = b.input(kFloat, {b.add_size("n"), 384});
         const Value y = unary(b, Op::Abs, binary(b, Op::Sub, x, reduce(b, Op::Max, x, {1})));
         return Values{cast(b, binary(b, Op::Mul, y, fill(b, {}, 20, kFloat)), DType::Int8),
                       reduce(b, Op::Min, y, {0})};
       },
       {{1}, {37}}},
      {"OddLayerNorm",
       [](Builder& b) {
         return Values{layer_norm(b, b.input(kFloat, {b.add_size("n"), 51}))};
       },
       {{130}}},
      {"Softmax",
       [](Builder& b) {
         const Value x = b.input(kFloat, {b.add_size("n"), b.add_size("m")});
         return Values{softmax(b, x, {1}), softmax(b, x, {0}), reduce(b, Op::Max, x, {1}),
                       reduce(b, Op::Add, x, {0, 1})};
       },
       {{1, 1}, {37, 45}, {3, 2500}, {2100, 3}, {4, 0}}},
      {"Pooling",
       [](Builder& b) {
         const Value x = images(b, 12);
         const Value patches =
             windows(b, x, square(3, 2), window_counts(b, b.shape(x), square(3, 2)), identity_of(Op::Max, kFloat));
         return Values{transpose(b,
                                 reshape(b, reduce(b, Op::Max, patches, {4, 5}),
                                         {b.shape(x)[0], 12, b.shape(patches)[2], b.shape(patches)[3]}),
                                 {0, 2, 3, 1}),
                       mean(b, x, {2, 3}), conv(b, x, 12, square(3, 1), 12), conv(b, x, 12, square(7, 2), 12)};
       },
       {{2, 9, 14}, {1, 1, 1}, {1, 47, 45}}},
      {"Strips",
       [](Builder& b) {
         const Value x = transpose(b, b.input(kFloat, {b.add_size("batch"), 9, 13, 80}), {0, 3, 1, 2});
         const Value patches =
             windows(b, x, square(3, 2), window_counts(b, b.shape(x), square(3, 2)), identity_of(Op::Max, kFloat));
         const Value residual = binary(b, Op::Add, unary(b, Op::Tanh, conv(b, x, 80, square(3, 1), 80)), x);
         const Value line = conv(b, x, 80, {{1, 9}, {1, 1}, {1, 2}, {0, 8}, {0, 8}}, 80);
         Values results{reshape(b, reduce(b, Op::Max, patches, {4, 5}), {b.shape(x)[0], 80, 5, 7}), residual, line,
                        conv(b, residual, 80, square(5, 2), 80)};
         for (Value& result : results) result = transpose(b, result, {0, 2, 3, 1});
         return results;
       },
       {{2}},
       {{23}}},
      {"Scan",
       [](Builder& b) {
         const Value x = b.input(DType::Int64, {b.add_size("n"), b.add_size("m"), 3});
         return Values{scan(b, Op::Add, x, 1), scan(b, Op::Add, cast(b, x, kFloat), 2)};
       },
       {{5, 77}, {1, 32}, {2, 0}}},
      {"PositionsWithNegativeTerms",
       [](Builder& b) {
         const Value pairs = b.input(kFloat, {2, 1, 15, 2});
         return Values{broadcast_to(b, slice(b, pairs, 3, 1, 1), {2, 4, 15, 1})};
       },
       {{}}},
      {"CheckedDivision",
       [](Builder& b) {
         const Value x = b.input(DType::Int32, {b.add_size("n"), 8});
         const int check = b.add_check("{} is out of range");
         return Values{b.map(b.shape(x), [&](ir::MapBuilder& m, const Dims& i) {
           const Scalar divisor = m.load(x, i) + 1.0;
           const Scalar hash = cast(m.index(i[0] * 8 + i[1]), DType::Int32) * 1103515245.0;
           return hash / m.checked(divisor, apply(Op::Less, 0.0, divisor), check, divisor);
         })};
       },
       {{5}, {301}}},
      {"GatherPadAndJoin",
       [](Builder& b) {
         const Expr count = b.add_size("n");
         const Value ids = b.input(DType::Int64, {count});
         const Value table = weights(b, {4, 40});
         const int check = b.add_check("ids", 4);
         const Value rows = b.map({count, 40}, [&](ir::MapBuilder& m, const Dims& i) {
           return m.load(table, {m.checked_index(m.load(ids, {i[0]}), 4, check), i[1]});
         });
         const Value padded = pad(b, slice(b, rows, 1, 39, 20, -2), {1, 3}, {2, 17}, fill(b, {}, 7, kFloat));
         return Values{transpose(b, concat(b, {padded, rows}, 0), {1, 0}), cast(b, rows, DType::Float16)};
       },
       {{11}, {0}}},
  };
  return cases;
}

const std::vector<Case>& gemm_cases() {
  static const std::vector<Case> cases{
      {"LinearGelu",
       [](Builder& b) {
         return Values{gelu(b, linear(b, b.input(kFloat, {b.add_size("m"), 200}), 136))};
       },
       {{1}, {3}, {9}, {17}, {150}, {0}},
       {{36001}}},
      {"BlockWeights", [](Builder& b) { return block_weights(b, kFloat); }, {{1}, {3}, {9}, {150}}},
      {"HalfBlockWeights", [](Builder& b) { return block_weights(b, DType::Float16); }, {{1}, {9}, {37}}},
      {"NormedProjections", normed_projections, {{1}, {2}, {3}, {0}}, {{15}, {37}}},
      {"DeepResidual",
       [](Builder& b) {
         const Expr rows = b.add_size("m");
         const Value sums = linear(b, b.input(kFloat, {rows, 1096}), 72);
         return Values{linear(b, relu(b, binary(b, Op::Add, sums, b.input(kFloat, {rows, 72}))), 4)};
       },
       {{2}, {131}}},
      {"UnalignedBatches",
       [](Builder& b) {
         const Expr rows = b.add_size("m");
         const Expr depth = b.add_size("k");
         const Value left = b.input(kFloat, {2, 3, rows, depth});
         return Values{matmul(b, left, b.input(kFloat, {3, depth, 35}))};
       },
       {{70, 77}, {5, 0}}},
      {"Convolutions",
       [](Builder& b) {
         const Value first = relu(b, conv(b, images(b, 3), 40, square(7, 2)));
         const Value second = relu(b, binary(b, Op::Add, conv(b, first, 40, square(3, 1)), first));
         return Values{mean(b, second, {2}), conv(b, second, 24, square(1, 1))};
       },
       {{2, 19, 27}, {1, 1, 2}}},
      {"GroupedDilatedConvolution",
       [](Builder& b) {
         return Values{conv(b, images(b, 12), 18, {{2, 3}, {1, 2}, {3, 1}, {2, 0}, {1, 1}}, 2)};
       },
       {{3, 8, 11}}},
      {"VolumeConvolutions", volume_convolutions, {{2, 3, 5, 4}, {1, 1, 3, 1}}, {{2, 9, 21, 25}}},
      {"PictureToPicture", picture_to_picture, {{2, 6, 11}, {1, 1, 1}}, {{2, 41, 45}}},
      {"GatedFeedForward", gated_feed_forward, {{1}, {37}}, {{1100}}},
      {"JoinedConvolutions", joined_convolutions, {{1, 5, 4}}, {{3, 41, 35}}},
      {"Float8Sums",
       [](Builder& b) {
         const auto codes = [&](Value x) { return unary(b, Op::ToFloat8, x); };
         const Value x = codes(b.input(kFloat, {b.add_size("m"), 48, 5, 6}));
         const Value rows = reshape(b, x, {b.shape(x)[0], 1440});
         return Values{convolution(b, x, codes(weights(b, {40, 48, 3, 3})), square(3, 1), 1, ir::Sums::OfFloat8),
                       matmul(b, rows, codes(weights(b, {1440, 136})), ir::Sums::OfFloat8)};
       },
       {{1}, {70}}},
      {"IntegerSums",
       [](Builder& b) {
         const auto bytes = [&](Value x, DType type) {
           return cast(b, binary(b, Op::Mul, x, fill(b, {}, 300, kFloat)), type);
         };
         const auto whole = [&](const Shape& shape) { return bytes(weights(b, shape), DType::Int8); };
         const Value x = bytes(b.input(kFloat, {b.add_size("m"), 6, 5, 6}), DType::UInt8);
         const ir::Window window = square(3, 1);
         const Value sums = convolution(b, x, whole({24, 6, 3, 3}), window, 1, ir::Sums::Int32);
         const Value grouped = convolution(b, x, whole({24, 3, 3, 3}), window, 2, ir::Sums::Int32);
         const Value rows = reshape(b, cast(b, sums, DType::Int8), {b.shape(x)[0], 720});
         return Values{sums, grouped, matmul(b, rows, whole({720, 9}), ir::Sums::Int32)};
       },
       {{1}, {70}}},
  };
  return cases;
}

const std::vector<Case>& attention_cases() {
  static const std::vector<Case> cases{
      {"AttentionMaskedByInfinity",
       [](Builder& b) { return masked_attention(b, 64, -kInfinity); },
       {{2, 37, 45}, {1, 70, 300}, {1, 1, 1}, {1, 3, 0}}},
      {"Encoder", encoder, {{2, 37}}},
      {"AttentionMaskedByLowest",
       [](Builder& b) { return masked_attention(b, 128, std::numeric_limits<float>::lowest()); },
       {{2, 19, 133}}},
      {"QuantisedAttention", quantised_attention, {{2, 37}, {1, 300}}},
      {"CausalSelfAttention", causal_self_attention, {{2, 41}}},
      {"RotaryAttention", [](Builder& b) { return rotary_attention(b, false); }, {{1, 1}, {2, 37}}},
      {"NormedRotaryAttention", [](Builder& b) { return rotary_attention(b, true); }, {{2, 37}}},
  };
  return cases;
}

const std::vector<Case>& routine_cases() {
  static const std::vector<Case> cases{
      {"Sorts",
       sorts,
       {{70, 5, 2},
        {3, 1, 1},
        {9, 40, 1},
        {2, 3000, 50},
        {2, 1000, 5},
        {1, 2048, 2048},
        {2, 2049, 2049},
        {2, 8400, 300},
        {1, 17000, 3000},
        {3, 44001, 600},
        {0, 9, 3},
        {2, 9, 0}}},
      {"Scatters", scatters, {{3, 11, 5}, {2, 2100, 1}, {2, 0, 3}, {0, 4, 1}}},
      {"Suppressions", suppressions, {{2, 130}, {1, 700}, {2, 4200}, {1, 64}, {1, 1}, {2, 0}}},
  };
  return cases;
}

std::vector<Case> all_cases() {
  std::vector<Case> cases = loop_cases();
  cases.insert(cases.end(), awkward_cases().begin(), awkward_cases().end());
  cases.insert(cases.end(), gemm_cases().begin(), gemm_cases().end());
  cases.insert(cases.end(), attention_cases().begin(), attention_cases().end());
  cases.insert(cases.end(), mask_cases().begin(), mask_cases().end());
  cases.insert(cases.end(), routine_cases().begin(), routine_cases().end());
  return cases;
}

const Case& find_case(std::string_view name) {
  static const std::vector<Case> cases = all_cases();
  return cases.at(std::ranges::find(cases, name, &Case::name) - cases.begin());
}

ir::Graph graph_of(const Case& example) {
  Builder b;
  Values outputs = example.build(b);
  return std::move(b).finish(std::move(outputs));
}

plan::Plan plan_of(const Case& example, Precision precision, bool for_batches) {
  ir::Graph graph = graph_of(example);
  const Signature signature{std::vector<TensorInfo>(graph.inputs.size()),
                            std::vector<TensorInfo>(graph.outputs.size())};
  return plan::make_plan(std::move(graph), signature, precision, for_batches);
}

Tensor random_tensor(DType dtype, const Shape& shape, uint32_t seed, double scale) {
  std::mt19937 random(seed);
  Tensor tensor = Tensor::allocate(dtype, shape);
  std::vector<ir::Number> numbers(tensor.count());
  for (ir::Number& number : numbers) {
    const double unit = static_cast<double>(random()) * 0x1p-32;
    number = ir::number_of(is_float(dtype) ? (2 * unit - 1) * scale : 4 * unit, dtype);
  }
  ir::store_elements(numbers, tensor.data, dtype, 0);
  return tensor;
}

Value weights(Builder& b, const Shape& shape, double scale) {
  // The number of a node that is always new makes each tensor different.
  const Value seed = b.constant(random_tensor(DType::UInt8, {2048}, 0));
  return b.constant(random_tensor(kFloat, shape, seed, scale));
}

std::vector<Tensor> inputs_for(const plan::Plan& plan, const std::vector<int64_t>& sizes, uint32_t seed) {
  std::vector<Tensor> inputs;
  inputs.reserve(plan.inputs.size());
  for (const plan::Port& port : plan.inputs)
    inputs.push_back(random_tensor(port.dtype, evaluate(port.shape, sizes), seed + inputs.size()));
  return inputs;
}

std::vector<Request> run_as_one_batch(const Executable& executable, Device& device, const plan::Plan& plan,
                                      const std::vector<plan::Sizes>& sizes) {
  std::vector<Request> requests(sizes.size());
  std::vector<Request*> batch;
  int64_t rows = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    requests[i] = {inputs_for(plan, sizes[i], 100 * i), std::vector<std::optional<Tensor>>(plan.outputs.size())};
    const Demand demand = executable.admit(requests[i]);
    EXPECT_EQ(demand.key, executable.admit(requests[0]).key);
    rows += demand.rows;
    batch.push_back(&requests[i]);
  }
  const std::unique_ptr<Lane> lane = device.create_lane();
  EXPECT_TRUE(lane->try_grow(executable.lane_bytes({batch, rows})));
  executable.run(*lane, {batch, rows});
  return requests;
}

std::vector<Tensor> expected_outputs(const plan::Plan& plan, const std::vector<Tensor>& inputs) {
  return run_on(*reference::prepare(plan, true), *reference::open_device()->create_lane(), plan, inputs);
}

std::vector<Tensor> run_on(const Executable& executable, Lane& lane, const plan::Plan& plan,
                           const std::vector<Tensor>& inputs) {
  Request request{inputs, std::vector<std::optional<Tensor>>(plan.outputs.size())};
  const Demand demand = executable.admit(request);
  executable.run(lane, {std::array{&request}, demand.rows});
  return outputs_of(request);
}

std::vector<Tensor> outputs_of(const Request& request) {
  std::vector<Tensor> outputs;
  outputs.reserve(request.outputs.size());
  for (const std::optional<Tensor>& output : request.outputs) outputs.push_back(*output);
  return outputs;
}

testing::AssertionResult are_close(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                                   double tolerance) {
  for (size_t i = 0; i < expected.size(); ++i) {
    const double error = laneway::test::relative_error(to_doubles(actual.at(i)), to_doubles(expected[i]));
    if (actual[i].shape != expected[i].shape || !(error <= tolerance)) {
      return testing::AssertionFailure() << "output " << i << ", " << format_type(actual[i]) << ", is off by " << error;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace lw::test
