#pragma once

#include "codegen/index_printer.h"
#include "codegen/loop_config.h"
#include "codegen/source.h"

namespace lw::codegen {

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

  std::string name(int id) const;
  std::string declaration(int id) const;
  std::string statement(int id);

  // A vector load in two halves, so that the first need not wait for the memory.
  struct Fetch {
    std::string name;
    std::string declaration;
    std::string statement;
    std::string unpacking;
    std::string address;
  };
  std::optional<Fetch> fetch(int id);
  // Whether a load reads as much as the kernel stores, at places that need nothing else to be computed.
  bool streams(int id) const;

  std::string store_result() { return store_result(result()); }
  std::string store_result(const std::string& value);
  std::string_view result_type() const;
  std::string result() const { return name(kernel_.body.size() - 1); }

  // See kernels/overflow.cuh. An inspection follows its statement, and is empty unless the value may hide an overflow.
  // The watch must be in scope of those and of the store, and is empty if they need none.
  void inspect_accumulator() { inspects_accumulator_ = true; }
  std::string inspection(int id);
  std::string watch() const;
  std::string watch_type(int sampled_blocks = 4) const;

  // For a Reduce or a Scan: before the first column, and after the last. statement() is for each column.
  std::string start_reduction(int id) const;
  std::string finish_reduction(int id) const;
  // For each column, in place of a Scan's statement, where only its total is wanted.
  std::string accumulation(int id) const;
  // The `number`th partial result of the kernel: that of slice `j` joins the total, and the total is this slice's.
  std::string add_partial(int id, int number) const;
  std::string keep_partial(int id, int number) const;

  IndexPrinter& indices() { return indices_; }

  // Puts the definition of its arguments' struct in front of `code`.
  Source finish(const std::string& code, std::string_view header, std::string_view arguments = "Args") const;

 private:
  std::string slot(int id) const;
  std::string for_lanes(bool has_lanes, const std::string& statement) const;
  bool needs_watch() const { return has_watch_ || inspects_accumulator_; }
  std::string watched(const plan::Buffer& output, const std::string& value);
  std::string store(plan::BufferId buffer, std::string_view pointer, const ir::Expr& position, int id,
                    const std::string& value);
  std::optional<ir::Expr> vector_load_start(int id) const;
  std::string load_arguments(const ir::Instruction& load, const ir::Expr& start);
  // Of a Reduce or a Scan. Along rows, each lane has its own.
  bool has_total_for_each_lane(int id) const { return lanes_.variable == plan::kRow && per_lane_[id]; }
  std::string total(int id) const;
  std::string partial(int id, int number, std::string_view slice) const;
  std::string expression(const ir::Instruction& in);
  std::string quotient_of(int id, bool is_for_integer);
  std::string steps_of(const ir::Instruction& cast);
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
