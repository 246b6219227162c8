// An index is linear in the column between the places where a quotient or a condition changes. So it is evaluated once
// for each such stretch, which is then a copy with a stride.
#include "plan/rearrange.h"

#include <algorithm>

#include "base/parallel.h"
#include "ir/arithmetic.h"

namespace lw::plan {
namespace {

using ir::AtomKind;
using ir::Op;

// Along a stretch. Sums wrap, as the interpreter's do.
struct Line {
  uint64_t start = 0;
  uint64_t slope = 0;

  bool is_negative() const { return static_cast<int64_t>(start) < 0; }
  Line operator-(const Line& other) const { return {start - other.start, slope - other.slope}; }
};

// As many columns from the first on as all that is asked of it stays linear for.
class Stretch {
 public:
  Stretch(const ir::Body& body, int64_t first, int64_t end) : body_(body), first_(first), length_(end - first) {}

  int64_t length() const { return static_cast<int64_t>(length_); }

  Line follow(const ir::Expr& e) {
    Line sum{static_cast<uint64_t>(e.constant_term())};
    for (const ir::Term& term : e.terms()) {
      Line product{static_cast<uint64_t>(term.coefficient)};
      for (const ir::AtomPtr& atom : term.factors) {
        const Line factor = follow(*atom);
        if (product.slope != 0 && factor.slope != 0) length_ = 1;
        product = {product.start * factor.start, product.slope * factor.start + product.start * factor.slope};
      }
      sum = {sum.start + product.start, sum.slope + product.slope};
    }
    return sum;
  }

  // The load or the constant that gives the elements; null for zeros.
  const ir::Instruction* source() {
    const ir::Instruction* in = &body_.result();
    while (in->op == Op::Select) in = &body_[in->args[holds(in->args[0]) ? 1 : 2]];
    return in->args.empty() || holds(in->args[0]) ? in : nullptr;
  }

 private:
  bool holds(int condition) {
    const Line line = follow(body_[condition].index[0]);
    if (line.slope != 0) length_ = 1;
    return line.start != 0;
  }

  // Ends the stretch where the sign changes.
  bool stays_negative(const Line& line) {
    const bool falls = static_cast<int64_t>(line.slope) < 0;
    if (line.slope != 0 && falls != line.is_negative())
      length_ = std::min(length_, (falls ? line.start / (0 - line.slope) : ~line.start / line.slope) + 1);
    return line.is_negative();
  }

  Line follow(const ir::Atom& atom) {
    if (atom.is_leaf()) return {first_, 1};
    const Line a = follow(atom.args[0]);
    if (atom.kind == AtomKind::NonNegative) return {stays_negative(a) ? 0U : 1U};
    const Line b = follow(atom.args[1]);
    if (atom.kind == AtomKind::Min) return stays_negative(a - b) ? a : b;
    if (atom.kind == AtomKind::Max) return stays_negative(a - b) ? b : a;

    const auto value =
        static_cast<uint64_t>(apply_atom(atom.kind, static_cast<int64_t>(a.start), static_cast<int64_t>(b.start)));
    if (atom.kind != AtomKind::FloorDiv || b.slope != 0 || b.is_negative() || b.start == 0) {
      length_ = 1;
    } else {
      const Line remainder = a - Line{value * b.start};
      stays_negative(remainder);
      stays_negative(remainder - b);
    }
    return {value};
  }

  const ir::Body& body_;
  uint64_t first_;
  uint64_t length_;
};

// A file's tensors need not be aligned.
template <typename From, typename To>
void copy_stretch(const std::byte* source, const Line& line, To* target, int64_t length, bool saturates) {
  for (int64_t i = 0; i < length; ++i) {
    From element;
    std::memcpy(&element, source + static_cast<int64_t>(line.start + i * line.slope) * sizeof(From), sizeof(From));
    if constexpr (!std::is_same_v<From, To>) {
      if (saturates) element = saturated<To>(element);
    }
    target[i] = To(element);
  }
}

template <typename To>
struct Copy {
  const std::byte* source;
  Line line;
  To* target;
  int64_t length;
  bool narrows;
};

// A transpose's neighbouring stretches read the same cache lines, so they take turns, a few elements at a time.
template <typename To>
void copy_in_tiles(std::span<const Copy<To>> copies, bool saturates) {
  constexpr size_t kStretches = 16;
  constexpr int64_t kElements = 16;
  for (size_t start = 0; start < copies.size(); start += kStretches) {
    const auto tile = copies.subspan(start, std::min(kStretches, copies.size() - start));
    const int64_t longest = std::ranges::max(tile, {}, &Copy<To>::length).length;
    const int64_t step = tile.front().line.slope > 1 ? kElements : longest;
    for (int64_t done = 0; done < longest; done += step) {
      for (const auto& [source, whole, target, length, narrows] : tile) {
        if (done >= length) continue;
        const Line line{whole.start + done * whole.slope, whole.slope};
        if (!narrows) {
          copy_stretch<To>(source, line, target + done, std::min(step, length - done), false);
        } else if constexpr (std::is_class_v<To>) {
          copy_stretch<float>(source, line, target + done, std::min(step, length - done), saturates);
        }
      }
    }
  }
}

template <typename To>
void rearrange_columns(const Plan& plan, const Kernel& kernel, std::span<void* const> buffers, int64_t first,
                       int64_t end) {
  const Buffer& output = plan.buffers[kernel.output];
  std::vector<Copy<To>> copies;
  while (first < end) {
    Stretch stretch(kernel.body, first, end);
    To* const target = static_cast<To*>(buffers[kernel.output]) + first;
    const ir::Instruction* source = stretch.source();
    if (source != nullptr && source->op == Op::Load) {
      const BufferId buffer = kernel.reads[source->target];
      const Line line = stretch.follow(source->index[0]);
      copies.push_back({static_cast<const std::byte*>(buffers[buffer]), line, target, stretch.length(),
                        plan.buffers[buffer].dtype != output.dtype});
    } else {
      ir::store_elements(std::array{source == nullptr ? ir::Number{0} : source->constant}, target, output.dtype, 0,
                         output.narrowed);
      std::fill_n(target + 1, stretch.length() - 1, *target);
    }
    first += stretch.length();
  }
  copy_in_tiles<To>(copies, output.narrowed);
}

}  // namespace

bool only_rearranges(const Plan& plan, const Kernel& kernel) {
  const DType stored = plan.buffers[kernel.output].dtype;
  const auto is_copied = [&](BufferId read) {
    return plan.buffers[read].dtype == stored || (plan.buffers[read].dtype == DType::Float32 && is_half(stored));
  };
  const auto only_moves = [&](const ir::Instruction& in) {
    if (in.op == Op::Index) return in.type == DType::Bool;
    const bool depends_on_data = !in.args.empty() && kernel.body[in.args[0]].op != Op::Index;
    return (in.op == Op::Constant || in.op == Op::Load || in.op == Op::Select) && !depends_on_data;
  };
  return stored != DType::Bool && kernel.rows == 1 && kernel.position == kernel.index()[kColumn] &&
         std::ranges::all_of(kernel.reads, is_copied) && std::ranges::all_of(kernel.body.instructions, only_moves);
}

std::vector<Move> moves_from(const Kernel& kernel, BufferId source) {
  std::vector<Move> moves;
  for (int64_t first = 0; first < kernel.columns.constant_term();) {
    Stretch stretch(kernel.body, first, kernel.columns.constant_term());
    const ir::Instruction* in = stretch.source();
    if (in != nullptr && in->op == Op::Load && kernel.reads[in->target] == source) {
      const Line line = stretch.follow(in->index[0]);
      moves.push_back({static_cast<int64_t>(line.start), static_cast<int64_t>(line.slope), first, stretch.length()});
    }
    first += stretch.length();
  }
  return moves;
}

void rearrange(const Plan& plan, const Kernel& kernel, std::span<void* const> buffers) {
  constexpr int64_t kShare = 1 << 17;
  const int64_t columns = kernel.columns.constant_term();
  visit_storage(plan.buffers[kernel.output].dtype, [&]<typename To>(To) {
    parallel_for((columns + kShare - 1) / kShare, [&](size_t part) {
      const auto first = static_cast<int64_t>(part) * kShare;
      rearrange_columns<To>(plan, kernel, buffers, first, std::min(first + kShare, columns));
    });
  });
}

}  // namespace lw::plan
