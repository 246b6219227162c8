#include "codegen/index_printer.h"

#include <algorithm>

#include "base/format.h"

namespace lw::codegen {

std::string IndexPrinter::argument(const ir::Expr& size) {
  // Equal constants stay apart: whether they happen to be equal is no part of a kernel's structure.
  auto found = size.constant() ? arguments_.end() : std::ranges::find(arguments_, size);
  if (found == arguments_.end()) found = arguments_.insert(found, size);
  return text("a.s{}", found - arguments_.begin());
}

std::string IndexPrinter::polynomial(const ir::Expr& e, std::string_view type) {
  // In an order that does not depend on hashes, and so on extents.
  std::vector<std::pair<std::string, ir::Summand>> summands;
  for (const ir::Summand& summand : group_by_varying(e)) summands.emplace_back(to_string(summand.varying), summand);
  std::ranges::sort(summands, {}, [](const auto& entry) -> const std::string& { return entry.first; });

  std::vector<std::string> terms;
  for (const auto& [key, summand] : summands) {
    std::vector<std::string> factors;
    for (const ir::Term& term : summand.varying.terms()) {
      for (const ir::AtomPtr& factor : term.factors) factors.push_back(text("{}({})", type, atom(*factor)));
    }
    std::ranges::sort(factors);
    const std::optional<int64_t> number = summand.coefficient.constant();
    if (!number || (lifts_factors_ && (*number > 4 || *number < -4))) {
      factors.push_back(text("{}({})", type, argument(summand.coefficient)));
    } else if (*number != 1 || factors.empty()) {
      factors.push_back(text("{}({}ll)", type, *number));
    }
    terms.push_back(join(factors, " * "));
  }
  return terms.empty() ? text("{}(0)", type) : join(terms, " + ");
}

std::string IndexPrinter::signed_value(const ir::Expr& e, bool is_narrow) {
  return is_narrow ? text("i32({})", polynomial(e, "u32")) : text("i64({})", polynomial(e, "u64"));
}

std::string IndexPrinter::atom(const ir::Atom& atom) {
  if (atom.is_leaf()) return leaf_name_(atom);
  const bool is_narrow = std::ranges::all_of(atom.args, [&](const ir::Expr& arg) { return fits_32_bits(arg); });
  if (atom.kind == ir::AtomKind::FloorDiv) {
    const bool is_unsigned = provably_non_negative(atom.args[0]);
    // Dividing by a literal is a multiplication, and so is dividing by a size once the host has inverted it.
    const std::optional<int64_t> number = atom.args[1].constant();
    if (is_unsigned && !number && !atom.args[1].varies() && fits_32_bits(atom.args[0])) {
      const ir::Expr rounded_down(make_atom(ir::AtomKind::FloorDiv, 0, {(int64_t{1} << 62) - 1, atom.args[1]}));
      const std::string dividend = position(atom.args[0]);
      return text("times_reciprocal({}, {})", dividend, argument(rounded_down + 1));
    }
    const std::string type = text("{}{}", is_unsigned ? 'u' : 'i', is_narrow ? 32 : 64);
    const std::string dividend = signed_value(atom.args[0], is_narrow);
    return text("floor_div<{}>({}, {})", type, dividend,
                number ? std::to_string(*number) : signed_value(atom.args[1], is_narrow));
  }
  const std::string first = signed_value(atom.args[0], is_narrow);
  if (atom.kind == ir::AtomKind::NonNegative) return first + " >= 0";
  const std::string second = signed_value(atom.args[1], is_narrow);
  if (atom.kind == ir::AtomKind::Broadcast) return text("{0} == 1 ? {1} : {0}", first, second);
  return text("op_{}({}, {})", atom.kind == ir::AtomKind::Min ? "min" : "max", first, second);
}

bool IndexPrinter::fits_32_bits(const ir::Expr& e) {
  constexpr int64_t kSlack = INT32_MAX - ir::kLargestCount;
  const auto [entry, is_new] = fits_.try_emplace(e.hash());
  if (is_new) {
    const auto is_within = [&](const ir::Expr& count) {
      return provably_non_negative(count + kSlack - e) && provably_non_negative(count + kSlack + e);
    };
    entry->second = std::ranges::any_of(counts_, is_within) || is_within(ir::kLargestCount);
  }
  return entry->second;
}

}  // namespace lw::codegen
