#pragma once

#include "codegen/index_printer.h"
#include "codegen/source.h"

namespace lw::codegen {

// A thread works on `count` neighbours along one of the kernel's two variables, with vector loads where they fit.
struct Lanes {
  int variable = plan::kColumn;
  int count = 1;
};

// Prints a kernel's instructions as statements over the arguments `a` and the indices `i0` and `i1`. The one that has
// the lanes counts runs of them. Where statements go is left to the caller.
class Emitter {
 public:
  Emitter(const plan::Plan& plan, const plan::Kernel& kernel, Lanes lanes, bool lifts_factors);
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;

  // In terms of runs of lanes.
  const plan::Kernel& kernel() const { return kernel_; }
  bool is_per_column(int id) const { return per_column_[id]; }

  // Gives each value that differs between columns `count` slots, of which statements use slot `u`.
  void keep_columns(int count) { kept_columns_ = count; }

  std::string declaration(int id) const;
  std::string statement(int id);
  std::string store_result();
  std::string result() const { return name(kernel_.body.size() - 1); }

  // See kernels/overflow.cuh. An inspection follows its statement, and is empty unless the value may hide an overflow.
  // The watch must be in scope of those and of the store, and is empty if they need none.
  void inspect_accumulator() { inspects_accumulator_ = true; }
  std::string inspection(int id);
  std::string watch(int sampled_blocks = 4) const;

  // For a Reduce or a Scan: before the first column, and after the last. statement() is for each column.
  std::string start_reduction(int id) const;
  std::string finish_reduction(int id) const;

  IndexPrinter& indices() { return indices_; }

  // Puts the definition of Args in front of `code`.
  Source finish(const std::string& code, std::string_view header) const;

 private:
  std::string slot(int id) const;
  std::string name(int id) const;
  std::string for_lanes(bool has_lanes, const std::string& statement) const;
  std::string watched_result();
  std::string expression(const ir::Instruction& in);
  std::optional<ir::Expr> vector_start(const ir::Expr& position) const;

  const plan::Plan& plan_;
  Lanes lanes_;
  plan::Kernel kernel_;
  std::vector<bool> per_column_;
  std::vector<bool> per_lane_;
  int kept_columns_ = 0;
  bool inspects_accumulator_ = false;
  bool has_watch_ = false;
  IndexPrinter indices_;
  std::vector<std::string> constants_;  // by instruction
};

}  // namespace lw::codegen
