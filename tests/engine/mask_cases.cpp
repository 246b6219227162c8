// Attention under each kind of mask and bias, with heads of every width.
#include <limits>

#include "engine/layers.h"

namespace lw::test {
namespace {

using ir::Builder;
using ir::Dims;
using ir::Expr;
using ir::MapBuilder;
using ir::Op;
using ir::Scalar;
using ir::Value;

struct Heads {
  int64_t count = 2;
  int64_t sharing = 1;
  int64_t features = 64;
};

// Gives the score at an index from the scaled product.
using ScoreAt = std::function<Scalar(MapBuilder&, const Dims&, Scalar)>;

// The sizes are the batch, the queries, the keys before them, and those that padding hides at each end.
class Attender {
 public:
  explicit Attender(Builder& b)
      : b_(b), batch_(b.add_size("batch")), queries_(b.add_size("queries")), past_(b.add_size("past")) {
    const Expr left = b.add_size("left");
    const Expr right = b.add_size("right");
    for (const Expr& size : {past_, left, right}) b.input(DType::Bool, {size});
    // The second entry also has holes, and the third no padding.
    const Value holes = b.input(DType::Int32, {batch_, keys()});
    is_kept_ = b.map({batch_, keys()}, [&](MapBuilder& m, const Dims& i) {
      const Scalar is_hole = apply(Op::And, m.condition(equal(i[0], 1)), apply(Op::Equal, m.load(holes, i), 0.0));
      const Expr is_inside = either(less_equal(left, i[1]) * less(i[1] + right, keys()), equal(i[0], 2));
      return apply(Op::And, m.condition(is_inside), apply(Op::Not, is_hole));
    });
  }

  Expr keys() const { return past_ + queries_; }
  Expr distance(const Dims& i) const { return i[2] + past_ - i[3]; }
  Scalar is_kept(MapBuilder& m, const Dims& i) const { return m.load(is_kept_, {i[0], i[3]}); }

  Values attend(const Heads& heads, const ScoreAt& score, bool zeroes_nan = false) {
    const auto operand = [&](const Expr& tokens, int64_t sharing) {
      const Value x =
          heads_of(b_, b_.input(kFloat, {batch_, tokens, heads.count / sharing * heads.features}), heads.features);
      return b_.map({batch_, heads.count, tokens, heads.features},
                    [&](MapBuilder& m, const Dims& i) { return m.load(x, ir::with(i, 1, floor_div(i[1], sharing))); });
    };
    const Value q = operand(queries_, 1);
    const Value products = scores_of(b_, q, operand(keys(), heads.sharing));
    const Value scores =
        b_.map(b_.shape(products), [&](MapBuilder& m, const Dims& i) { return score(m, i, m.load(products, i)); });
    Value p = softmax(b_, scores, {3});
    if (zeroes_nan)
      p = elementwise(b_, {p},
                      [](Scalars in) { return select(apply(Op::IsNan, in[0]), constant_like(in[0], 0), in[0]); });
    return {matmul(b_, p, operand(keys(), heads.sharing))};
  }

 private:
  Builder& b_;
  Expr batch_;
  Expr queries_;
  Expr past_;
  Value is_kept_ = 0;
};

Scalar lowered_unless(Scalar is_seen, Scalar product, double by) {
  return product + select(is_seen, constant_like(product, 0), constant_like(product, by));
}

// Padding on the left hides all keys from the first queries, which then attend to every key alike.
Values causal_grouped(Builder& b) {
  Attender a(b);
  return a.attend({6, 3, 64}, [&](MapBuilder& m, const Dims& i, Scalar product) {
    const Scalar is_seen = apply(Op::And, m.condition(less_equal(0, a.distance(i))), a.is_kept(m, i));
    return lowered_unless(is_seen, product, std::numeric_limits<float>::lowest());
  });
}

Values windowed(Builder& b) {
  Attender a(b);
  const auto score = [&](MapBuilder& m, const Dims& i, Scalar product) {
    const Scalar is_near = m.condition(less_equal(max(a.distance(i), -a.distance(i)), 150));
    return lowered_unless(apply(Op::And, is_near, a.is_kept(m, i)), product, -std::numeric_limits<double>::infinity());
  };
  return a.attend({2, 1, 128}, score, true);
}

Values capped_with_relative_bias(Builder& b) {
  Attender a(b);
  const Value table = weights(b, {9, 2});
  const int check = b.add_check("buckets", 9);
  return a.attend({2, 1, 40}, [&](MapBuilder& m, const Dims& i, Scalar product) {
    const Scalar logarithm = apply(Op::Log, cast(m.index(max(a.distance(i), 1)), kFloat));
    const Expr bucket = m.checked_index(apply(Op::Min, cast(logarithm * 1.3, DType::Int64), 8.0), 9, check);
    const Scalar capped = apply(Op::Tanh, product / 3.0) * 3.0 + m.load(table, {bucket, i[1]});
    return select(m.condition(less_equal(0, a.distance(i))), capped, constant_like(capped, -1e4));
  });
}

Values unmasked(Builder& b, const Heads& heads, double scale) {
  return Attender(b).attend(heads, [&](MapBuilder&, const Dims&, Scalar product) { return product * scale; });
}

}  // namespace

const std::vector<Case>& mask_cases() {
  static const std::vector<Case> cases{
      {"CausalGroupedAttention",
       causal_grouped,
       {{1, 40, 3, 2, 0}},
       {{3, 700, 0, 270, 33}, {2, 1, 2500, 300, 0}, {1, 130, 1400, 0, 0}, {9, 390, 0, 0, 0}}},
      {"WindowedAttention", windowed, {{2, 33, 180, 1, 2}}, {{3, 900, 0, 0, 410}}},
      {"CappedAttentionWithRelativeBias", capped_with_relative_bias, {{1, 21, 4, 0, 0}}, {{2, 600, 50, 0, 0}}},
      {"AttentionOf32",
       [](Builder& b) {
         return unmasked(b, {1, 1, 32}, 1);
       },
       {{1, 19, 0, 0, 0}},
       {{2, 197, 603, 0, 0}}},
      {"AttentionOf256",
       [](Builder& b) {
         return unmasked(b, {2, 2, 256}, 0.2);
       },
       {{1, 17, 2, 0, 0}},
       {{1, 150, 450, 0, 0}, {1, 2, 700, 0, 0}}},
      {"AttentionOf512",
       [](Builder& b) {
         return unmasked(b, {1, 1, 512}, 0.1);
       },
       {{1, 17, 2, 0, 0}},
       {{1, 140, 400, 0, 0}}},
  };
  return cases;
}

}  // namespace lw::test
