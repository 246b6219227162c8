// Each instruction is applied to a block of elements at a time, which spreads the cost of dispatching it.
#include "plan/interpreter.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "base/half.h"
#include "base/parallel.h"
#include "ir/arithmetic.h"

namespace lw::plan {
namespace {

using ir::Number;
using ir::Op;
using Values = std::vector<Number>;

constexpr int64_t kBlockElements = 2048;

void note_range(const Values& values, Status::Range& range) {
  for (const Number value : values) {
    const double magnitude = std::abs(value.real);
    if (magnitude > 0) (magnitude < Half::kLeastNormal ? range.has_subnormal : range.has_normal) = 1;
    if (magnitude > Half::kLargest && std::isfinite(magnitude)) range.has_overflow = 1;
  }
}

class Interpreter {
 public:
  Interpreter(const Plan& plan, const Kernel& kernel, const Frame& frame)
      : plan_(plan),
        kernel_(kernel),
        frame_(frame),
        columns_(evaluate(kernel.columns, frame.sizes)),
        width_(std::max<int64_t>(columns_, 1)),
        per_column_(kernel.column_values()),
        values_(kernel.body.size()) {}

  // A kernel that reduces is given whole rows. An empty row counts as one element, for the sake of its result.
  int64_t block_size() const {
    return kernel_.works_on_rows() ? std::max(kBlockElements / width_, int64_t{1}) * width_ : kBlockElements;
  }
  int64_t elements() const {
    return evaluate(kernel_.rows, frame_.sizes) * (kernel_.stores_once_a_row() ? width_ : columns_);
  }

  // `accumulated` starts at element `first`.
  const Values& compute(int64_t first, int64_t count, const Sum* accumulated) {
    count_ = count;
    ++block_;
    for (const int variable : {kRow, kColumn}) variables_[variable].resize(count);
    for (int64_t i = 0, row = first / width_, column = first % width_; i < count; ++i) {
      variables_[kRow][i].integer = row;
      variables_[kColumn][i].integer = column;
      if (++column == width_) {
        column = 0;
        ++row;
      }
    }
    for (int id = 0; id < kernel_.body.size(); ++id) {
      values_[id].resize(count);
      if (columns_ > 0 || !per_column_[id]) execute(kernel_.body[id], values_[id], accumulated);
    }
    return values_.back();
  }

  // Some rows at a time, each only as wide as its longest.
  void run_ragged(int row_length) {
    constexpr int64_t kRows = 32;
    const int64_t most = columns_;
    const auto compute_rows = [&](int64_t first, int64_t count, int64_t columns) {
      columns_ = std::clamp<int64_t>(columns, 0, most);
      width_ = std::max<int64_t>(columns_, 1);
      compute(first * width_, count * width_, nullptr);
    };
    for (int64_t first = 0, rows = evaluate(kernel_.rows, frame_.sizes); first < rows; first += kRows) {
      const int64_t count = std::min(kRows, rows - first);
      compute_rows(first, count, 0);
      compute_rows(first, count, std::ranges::max(values_[row_length], {}, &Number::integer).integer);
      store();
    }
  }

  void store() {
    for (const ir::Instruction& in : kernel_.body.instructions) {
      if (in.op == Op::Store) store(kernel_.reads[in.target], in.index[0], values_[in.args[0]], 1);
    }
    store(kernel_.output, kernel_.position, values_.back(), kernel_.stores_once_a_row() ? width_ : 1);
  }

 private:
  void store(BufferId buffer, const ir::Expr& position, const Values& results, int64_t step) {
    const Buffer& output = plan_.buffers[buffer];
    if (output.may_overflow()) note_range(results, frame_.status->ranges[output.range_slot]);
    Values positions;
    evaluate_index(position, positions);
    for (int64_t start = 0, end = 0; start < count_; start = end + step - 1) {
      for (end = start + 1; step == 1 && end < count_ && positions[end].integer == positions[end - 1].integer + 1;)
        ++end;
      ir::store_elements(std::span(results).subspan(start, end - start), frame_.buffers[buffer], output.dtype,
                         positions[start].integer, output.narrowed);
    }
  }

  struct CachedAtom {
    int64_t block = -1;
    Values values;
  };

  void execute(const ir::Instruction& in, Values& result, const Sum* accumulated) {
    const auto arg = [&](size_t i) { return i < in.args.size() ? values_[in.args[i]].data() : nullptr; };
    const auto arg_type = [&] { return kernel_.body[in.args[0]].type; };
    switch (in.op) {
      case Op::Constant: std::ranges::fill(result, in.constant); break;
      case Op::Index:
        evaluate_index(in.index[0], result);
        ir::convert(DType::Int64, in.type, result.data(), result);
        break;
      case Op::Load: {
        const BufferId buffer = kernel_.reads[in.target];
        evaluate_index(in.index[0], result);
        ir::load_elements(frame_.buffers[buffer], plan_.buffers[buffer].dtype, result.data(), arg(0), result);
        break;
      }
      case Op::CheckedIndex: check_indices(in, arg(0), arg(1), result); break;
      case Op::Cast: ir::convert(arg_type(), in.type, arg(0), result); break;
      case Op::Select:
        for (int64_t i = 0; i < count_; ++i) result[i] = arg(arg(0)[i].integer != 0 ? 1 : 2)[i];
        break;
      case Op::Accumulator:
        for (int64_t i = 0; i < count_; ++i) {
          const Sum sum = accumulated[in.target == 0 ? i : 2 * i + in.target - ir::kFirstOfPair];
          result[i] = is_float(in.type) ? Number{.real = sum.real} : Number{sum.integer};
        }
        break;
      case Op::Unmasked:
        for (int64_t i = 0; i < count_; ++i)
          result[i].integer = arg(0)[i].integer != 0 && ir::KeyState(arg(1)[i].integer) == ir::KeyState::Plain ? 1 : 0;
        break;
      case Op::Store: result = values_[in.args[1]]; break;
      case Op::Reduce:
      case Op::Scan: combine_columns(in, arg(0), result); break;
      default: ir::compute(in.op, arg_type(), arg(0), arg(1), result);
    }
  }

  void check_indices(const ir::Instruction& in, const Number* indices, const Number* mask, Values& result) const {
    const int64_t extent = evaluate(in.index[0], frame_.sizes);
    for (int64_t i = 0; i < count_; ++i) {
      const int64_t index = indices[i].integer < 0 ? indices[i].integer + extent : indices[i].integer;
      const bool is_needed = in.target >= 0 && (mask == nullptr || mask[i].integer != 0);
      if ((index < 0 || index >= extent) && is_needed && frame_.status->failed_check == 0) {
        *frame_.status = {in.target + 1, indices[i].integer};
      }
      result[i].integer = std::max<int64_t>(std::min(index, extent - 1), 0);
    }
  }

  // Floats are combined in double, so that this is the more exact side of any comparison.
  void combine_columns(const ir::Instruction& in, const Number* elements, Values& result) const {
    const auto combine = static_cast<Op>(in.target);
    const DType wide = is_float(in.type) ? DType::Float64 : in.type;
    for (int64_t start = 0; start < count_; start += width_) {
      Number total = ir::identity_of(combine, wide);
      for (int64_t i = start; i < start + columns_; ++i)
        result[i] = total = ir::compute(combine, wide, total, elements[i]);
      if (in.op == Op::Reduce) std::fill_n(result.begin() + start, width_, total);
    }
    ir::convert(wide, in.type, result.data(), result);
  }

  // Sums wrap: an index under a false mask may be anything.
  void evaluate_index(const ir::Expr& e, Values& result) {
    result.assign(count_, Number{e.constant_term()});
    for (const ir::Term& term : e.terms()) {
      auto coefficient = static_cast<uint64_t>(term.coefficient);
      std::vector<const Number*> factors;
      for (const ir::AtomPtr& atom : term.factors) {
        if (atom->varies) {
          factors.push_back(values_of(*atom).data());
        } else {
          coefficient *= evaluate(ir::Expr(atom), frame_.sizes);
        }
      }
      for (int64_t i = 0; i < count_; ++i) {
        uint64_t value = coefficient;
        for (const Number* factor : factors) value *= factor[i].integer;
        result[i].integer = static_cast<int64_t>(value + result[i].integer);
      }
    }
  }

  const Values& values_of(const ir::Atom& atom) {
    if (atom.kind == ir::AtomKind::Variable) return variables_[atom.id];
    if (atom.kind == ir::AtomKind::Data) return values_[atom.id];
    CachedAtom& cached = atoms_[atom.hash];
    if (std::exchange(cached.block, block_) != block_) {
      Values second;
      evaluate_index(atom.args[0], cached.values);
      evaluate_index(atom.args.back(), second);
      for (int64_t i = 0; i < count_; ++i) {
        cached.values[i].integer = ir::apply_atom(atom.kind, cached.values[i].integer, second[i].integer);
      }
    }
    return cached.values;
  }

  const Plan& plan_;
  const Kernel& kernel_;
  const Frame& frame_;
  int64_t columns_;
  int64_t width_;
  std::vector<bool> per_column_;
  int64_t block_ = 0;
  int64_t count_ = 0;
  std::array<Values, 2> variables_;
  std::vector<Values> values_;
  std::unordered_map<uint64_t, CachedAtom> atoms_;
};

void run_range(Interpreter& interpreter, int64_t first, int64_t end, const Sum* accumulated, int sums_for_each = 1) {
  for (const int64_t block = interpreter.block_size(); first < end; first += block) {
    interpreter.compute(first, std::min(block, end - first),
                        accumulated == nullptr ? nullptr : accumulated + first * sums_for_each);
    interpreter.store();
  }
}

}  // namespace

void interpret(const Plan& plan, const Kernel& kernel, const Frame& frame, const Sum* accumulated) {
  Interpreter whole(plan, kernel, frame);
  if (const std::optional<int> row_length = kernel.row_length()) return whole.run_ragged(*row_length);
  const int64_t elements = whole.elements();
  if (plan.buffers[kernel.output].kind != BufferKind::Constant)
    return run_range(whole, 0, elements, accumulated, kernel.sums_for_a_result);

  // Weights are large, and nothing else runs while they are prepared.
  const int64_t share = whole.block_size() * 32;
  parallel_for((elements + share - 1) / share, [&](size_t part) {
    Interpreter interpreter(plan, kernel, frame);
    const auto first = static_cast<int64_t>(part) * share;
    run_range(interpreter, first, std::min(first + share, elements), nullptr);
  });
}

void interpret_score(const Plan& plan, const Kernel& kernel, const Frame& frame, int64_t first_row, int64_t rows,
                     Sum* scores) {
  Interpreter interpreter(plan, kernel, frame);
  const int64_t columns = evaluate(kernel.columns, frame.sizes);
  for (int64_t done = 0; done < rows * columns; done += kBlockElements) {
    const Values& results =
        interpreter.compute(first_row * columns + done, std::min(kBlockElements, rows * columns - done), scores + done);
    ir::store_elements(results, scores, DType::Float32, done);
  }
}

}  // namespace lw::plan
