#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/expr.h"

namespace lw::codegen {

// Prints index expressions as C++. Whatever depends on sizes alone is left to the host, and becomes an argument.
class IndexPrinter {
 public:
  using LeafName = std::function<std::string(const ir::Atom&)>;

  // Each of `counts` is known to fit 32 bits. With `lifts_factors`, constant factors become arguments too, so that
  // layers of different widths share a kernel.
  IndexPrinter(std::vector<ir::Expr> counts, bool lifts_factors, LeafName leaf_name)
      : counts_(std::move(counts)), lifts_factors_(lifts_factors), leaf_name_(std::move(leaf_name)) {}

  // As an i32. It may wrap on the way, and is right if the true value is a position in a buffer. It must be signed:
  // NVRTC 13.0 moves a constant term out of an unsigned index even where the rest is below zero.
  std::string position(const ir::Expr& e) { return signed_value(e, true); }

  // As an i32 where it is sure to fit, and otherwise as an i64.
  std::string value(const ir::Expr& e) { return signed_value(e, fits_32_bits(e)); }

  // As an i64 argument, even if it is a constant.
  std::string argument(const ir::Expr& size);

  const std::vector<ir::Expr>& arguments() const { return arguments_; }

 private:
  std::string polynomial(const ir::Expr& e, std::string_view type);
  std::string signed_value(const ir::Expr& e, bool is_narrow);
  std::string atom(const ir::Atom& atom);
  bool fits_32_bits(const ir::Expr& e);

  std::vector<ir::Expr> counts_;
  bool lifts_factors_;
  LeafName leaf_name_;
  std::vector<ir::Expr> arguments_;
  std::unordered_map<uint64_t, bool> fits_;  // by hash
};

}  // namespace lw::codegen
