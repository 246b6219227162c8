// Guesses come from the conditions in the function, and each is proven by following ranges of values through it.
#include "passes/score_mask.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "ir/arithmetic.h"

namespace lw::passes {
namespace {

using ir::Dims;
using ir::Expr;
using ir::Instruction;
using ir::Op;
using ir::Scalar;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A score below this is worth skipping, if its row has any ordinary one.
constexpr double kHighestHidden = -1000;

// One that is not certain rests on the limit that data is taken to keep, and may be NaN.
struct Range {
  double low = 0;
  double high = 0;
  bool is_certain = true;

  bool is_exactly(double value) const { return is_certain && low == value && high == value; }
  bool is_known() const { return is_exactly(low); }
};

struct Assumption {
  std::optional<Expr> key;  // in terms of the query, and of a new variable
  int term = -1;            // an instruction
  Range term_range;
};

class RangeFinder {
 public:
  // Beyond the limit, neighbouring values of the type differ by 8 or more, and softmax means nothing.
  RangeFinder(const Score& score, DType product_type)
      : score_(score), limit_(product_type == DType::Float16 ? 0x1p14 : 0x1p26) {}

  std::vector<Range> find(const Assumption& given) {
    ranges_.clear();
    for (const Instruction& in : score_.body.instructions) {
      const Range range = std::cmp_equal(ranges_.size(), given.term) ? given.term_range : of(in, given);
      ranges_.push_back(std::isnan(range.low) || std::isnan(range.high) ? Range{-kInfinity, kInfinity, false} : range);
    }
    return ranges_;
  }

  // What a term of unknown origin must be at most, to be taken for a mask.
  double highest_masking_term() const { return limit_ < 0x1p16 ? -6e4 : -1e9; }

 private:
  Range unknown(DType type) const { return type == DType::Bool ? Range{0, 1} : Range{-limit_, limit_, false}; }

  Range of(const Instruction& in, const Assumption& given) const {
    const auto arg = [&](size_t i) { return ranges_[in.args[i]]; };
    if (in.op == Op::Constant) return exactly(in.constant, in.type);
    if (in.op == Op::Index) {
      const Dims index = ir::loop_index(score_.shape);
      const auto value =
          substitute_variables(in.index[0], ir::with(index, kKeyAxis, given.key.value_or(index[kKeyAxis]))).constant();
      return value ? exactly({*value}, DType::Int64) : unknown(in.type);
    }
    if (in.op == Op::Select) {
      if (arg(0).is_known()) return arg(arg(0).low != 0 ? 1 : 2);
      return {std::min(arg(1).low, arg(2).low), std::max(arg(1).high, arg(2).high),
              arg(1).is_certain && arg(2).is_certain};
    }
    if (in.op != Op::Cast && !is_arithmetic(in.op)) return unknown(in.type);
    const DType type = score_.body[in.args[0]].type;
    const Range x = arg(0);
    const Range y = arg(in.args.size() - 1);
    if (x.is_known() && y.is_known()) {
      ir::Number result = ir::number_of(x.low, is_half(type) ? DType::Float32 : type);
      if (in.op == Op::Cast) {
        convert(type, in.type, &result, std::span(&result, 1));
      } else {
        result = compute(in.op, type, result, ir::number_of(y.low, is_half(type) ? DType::Float32 : type));
      }
      return exactly(result, in.type);
    }
    if (is_float(type) && is_float(in.type)) return of_floats(in, x, y);
    const bool has_zero = x.is_exactly(0) || y.is_exactly(0);
    if (has_zero && (in.op == Op::And || in.op == Op::Mul)) return {0, 0};
    if (type == DType::Bool && in.op == Op::Or && (x.is_exactly(1) || y.is_exactly(1))) return {1, 1};
    return in.op == Op::Cast && type == DType::Bool ? x : unknown(in.type);
  }

  Range exactly(ir::Number number, DType type) const {
    const double value = is_float(type) ? number.real : static_cast<double>(number.integer);
    return is_float(type) || std::abs(value) < 0x1p53 ? Range{value, value} : unknown(type);
  }

  Range of_floats(const Instruction& in, const Range& x, const Range& y) const {
    const auto spanning = [&](std::initializer_list<double> ends) {
      // Only what is computed from known values is rounded as the kernel will.
      const bool has_nan = std::ranges::any_of(ends, [](double end) { return std::isnan(end); });
      return has_nan ? Range{-kInfinity, kInfinity, false} : Range{std::min(ends), std::max(ends), false};
    };
    switch (in.op) {
      case Op::Cast: return spanning({x.low, x.high});
      case Op::Neg: return spanning({-x.low, -x.high});
      case Op::Add: return spanning({x.low + y.low, x.high + y.high});
      case Op::Sub: return spanning({x.low - y.high, x.high - y.low});
      case Op::Min: return spanning({std::min(x.low, y.low), std::min(x.high, y.high)});
      case Op::Max: return spanning({std::max(x.low, y.low), std::max(x.high, y.high)});
      case Op::Mul: {
        const bool has_zero = x.is_exactly(0) || y.is_exactly(0);
        const Range product = spanning({x.low * y.low, x.low * y.high, x.high * y.low, x.high * y.high});
        if (has_zero) return {product.low, product.high, x.is_certain && y.is_certain && product.low == 0};
        // The limit holds for what data gives, and a scale does not narrow it.
        const bool is_of_data =
            std::max(-product.low, product.high) <= limit_ ||
            (!x.is_certain && !y.is_certain && std::max({-x.low, x.high, -y.low, y.high}) <= limit_);
        return is_of_data ? unknown(in.type) : product;
      }
      default: {
        const bool is_of_data = std::max({-x.low, x.high, -y.low, y.high}) <= limit_;
        return is_of_data ? unknown(in.type) : Range{-kInfinity, kInfinity, false};
      }
    }
  }

  const Score& score_;
  const double limit_;
  std::vector<Range> ranges_;
};

class MaskFinder {
 public:
  MaskFinder(const ir::Builder& b, const Score& score, DType product_type)
      : b_(b), score_(score), ranges_(score, product_type), index_(ir::loop_index(score.shape)) {}

  std::optional<Score> run() {
    find_band();
    find_key_term();
    if (!first_ && !last_ && term_.term < 0) return std::nullopt;
    ir::MapBuilder m(b_);
    const Expr offset = index_[kKeyAxis] - index_[kQueryAxis];
    const Expr is_in_band = (first_ ? less_equal(*first_, offset) : 1) * (last_ ? less_equal(offset, *last_) : 1);
    const Scalar is_unmasked =
        m.unmasked(m.condition(is_in_band), key_state(m),
                   {first_.value_or(-ir::kLargestCount), last_.value_or(ir::kLargestCount)}, floor_);
    const Scalar masked = score_.inline_into(m);
    const Scalar either = m.select(is_unmasked, without_mask().inline_into(m), masked);
    Score marked{.shape = score_.shape};
    marked.body = m.finish(either, marked.operands);
    return marked;
  }

 private:
  static Expr any_below(const Expr& count) { return Expr::variable(kKeyAxis + 1, count); }

  bool hides(const Assumption& given) {
    const double highest = ranges_.find(given).back().high;
    if (highest > kHighestHidden) return false;
    floor_ = std::max(floor_, highest);
    return true;
  }

  // Adds the differences of key and query at which `e` may change its sign.
  void find_edges(const Expr& e, Dims& edges, int depth = 0) const {
    constexpr int kMostChoices = 3;
    const Expr offset = index_[kKeyAxis] - index_[kQueryAxis];
    for (const Expr& edge : {e + offset, offset - e}) {
      if (!edge.varies()) edges.insert(edges.end(), {edge - 1, edge, edge + 1});
    }
    for (const ir::Term& term : e.terms()) {
      const ir::Atom& atom = *term.factors[0];
      if (depth == kMostChoices || term.factors.size() > 1 || !atom.varies ||
          (atom.kind != ir::AtomKind::Min && atom.kind != ir::AtomKind::Max))
        continue;
      for (const Expr& side : atom.args)
        find_edges(e + (side - Expr(term.factors[0])) * term.coefficient, edges, depth + 1);
    }
  }

  void find_band() {
    if (score_.shape[kKeyAxis] == 1) return;
    Dims edges;
    for (const Instruction& in : score_.body.instructions) {
      if (in.op != Op::Index) continue;
      in.index[0].contains([&](const ir::Atom& atom) {
        if (atom.kind == ir::AtomKind::NonNegative && atom.varies) find_edges(atom.args[0], edges);
        return false;
      });
    }
    const Expr beyond = any_below(ir::kLargestCount) + 1;
    const auto is_tighter = [](const Expr& by) { return provably_non_negative(by - 1); };
    for (const Expr& edge : edges) {
      if ((!last_ || is_tighter(*last_ - edge)) && hides({index_[kQueryAxis] + edge + beyond})) last_ = edge;
      if ((!first_ || is_tighter(edge - *first_)) && hides({index_[kQueryAxis] + edge - beyond})) first_ = edge;
    }
  }

  // A key in the band, from each of its ends.
  std::vector<std::optional<Expr>> keys_in_band() const {
    const std::optional<int64_t> width = first_ && last_ ? (*last_ - *first_).constant() : std::nullopt;
    if (width >= 0) return {index_[kQueryAxis] + *first_ + any_below(*width + 1)};
    std::vector<std::optional<Expr>> keys;
    if (first_) keys.emplace_back(index_[kQueryAxis] + *first_ + any_below(ir::kLargestCount));
    if (last_) keys.emplace_back(index_[kQueryAxis] + *last_ - any_below(ir::kLargestCount));
    if (keys.empty()) keys.emplace_back();
    return keys;
  }

  // The lower of two constants that a stored term chooses between.
  std::optional<double> lower_choice(const Instruction& load) const {
    const auto* map = b_[score_.operands[load.target]].as<ir::Map>();
    if (map == nullptr || map->body.result().op != Op::Select) return std::nullopt;
    const Instruction& one = map->body[map->body.result().args[1]];
    const Instruction& other = map->body[map->body.result().args[2]];
    if (one.op != Op::Constant || other.op != Op::Constant) return std::nullopt;
    return std::min(one.constant.real, other.constant.real);
  }

  void find_key_term() {
    const std::vector<bool> by_head = score_.varies_along(kHeadAxis);
    const std::vector<bool> by_query = score_.varies_along(kQueryAxis);
    const std::vector<bool> by_key = score_.varies_along(kKeyAxis);
    const std::vector<bool> by_product =
        depends_on(score_.body, [](const Instruction& in) { return in.op == Op::Accumulator; });
    for (int id = 0; id < score_.body.size(); ++id) {
      const Instruction& in = score_.body[id];
      if (in.op != Op::Load || !by_key[id] || by_query[id] || by_head[id] || by_product[id]) continue;
      std::vector<Range> guesses{{0, 0}, {1, 1}};
      if (is_float(in.type))
        guesses.push_back({-kInfinity, lower_choice(in).value_or(ranges_.highest_masking_term()), false});
      for (const Range& guess : guesses) {
        if (!hides({keys_in_band()[0], id, guess})) continue;
        hiding_range_ = guess;
        term_ = {{}, id, guess.is_exactly(0) ? Range{1, 1} : Range{0, 0}};
        return;
      }
    }
  }

  Scalar key_state(ir::MapBuilder& m) const {
    const auto state = [&](ir::KeyState value) { return m.index(static_cast<int64_t>(value), DType::Int32); };
    if (term_.term < 0) return state(ir::KeyState::Plain);
    const Scalar term = score_.inline_into(m, index_, term_.term);
    const Scalar is_hidden = apply(hiding_range_.is_known() ? Op::Equal : Op::LessEqual, term, hiding_range_.high);
    return m.select(apply(Op::Equal, term, term_.term_range.low), state(ir::KeyState::Plain),
                    m.select(is_hidden, state(ir::KeyState::Hidden), state(ir::KeyState::Changed)));
  }

  // Values that are known for a plain key in the band become constants, and fold.
  Score without_mask() {
    Score plain = score_;
    for (const std::optional<Expr>& key : keys_in_band()) {
      const std::vector<Range> ranges = ranges_.find({key, term_.term, term_.term_range});
      for (int id = 0; id < plain.body.size(); ++id) {
        Instruction& in = plain.body.instructions[id];
        if (!ranges[id].is_known()) continue;
        // Softmax does not see the sign of a zero, and adding -0 changes nothing.
        const double value = ranges[id].low == 0 && is_only_added(id) ? -0.0 : ranges[id].low;
        in = {.op = Op::Constant,
              .type = in.type,
              .constant = ir::number_of(value, is_half(in.type) ? DType::Float32 : in.type)};
      }
    }
    return plain;
  }

  bool is_only_added(int id) const {
    return std::ranges::all_of(score_.body.instructions, [&](const Instruction& in) {
      return std::ranges::count(in.args, id) == 0 || in.op == Op::Add || in.op == Op::Select || in.op == Op::Cast;
    });
  }

  const ir::Builder& b_;
  const Score& score_;
  RangeFinder ranges_;
  const Dims index_;
  std::optional<Expr> first_;
  std::optional<Expr> last_;
  Assumption term_;  // with the value that leaves a key plain
  Range hiding_range_;
  double floor_ = -kInfinity;
};

}  // namespace

Scalar Score::inline_into(ir::MapBuilder& m, const Dims& index, int id, std::optional<Scalar> mask) const {
  const ir::Body head = body.up_to(id);
  const auto load = [&](int operand, const Dims& at, std::optional<Scalar> where) {
    return m.load(operands[operand], at, where);
  };
  return m.inline_body(head, index, load, mask);
}

std::vector<bool> Score::varies_along(int axis) const {
  return depends_on(body, [axis](const Instruction& in) { return in.uses_variable(axis); });
}

std::optional<Score> with_mask_marked(const ir::Builder& b, const Score& score, DType product_type) {
  try {
    return MaskFinder(b, score, product_type).run();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unsupported) throw;
    return std::nullopt;  // an index overflowed under a guess
  }
}

}  // namespace lw::passes
