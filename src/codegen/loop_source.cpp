// Kernels for fused maps, reductions and scans.
#include <algorithm>
#include <bit>

#include "codegen/emitter.h"
#include "plan/layout.h"

namespace lw::codegen {
namespace {

using ir::Op;
using plan::kColumn;
using plan::kRow;

// One thread takes a row this short, such as a window, in a loop that is unrolled.
constexpr int64_t kShortRow = 64;

// How threads divide the work; see Team in kernels/reduce/team.cuh.
struct Division {
  Lanes lanes;
  int threads = 1;
  int rows = 128;
  bool adjacent = true;
  bool keeps_columns = false;  // a row stays in registers, so that it is read once
};

int lane_count(const ir::Expr& extent) {
  if (exact_div(extent, 4)) return 4;
  return exact_div(extent, 2) ? 2 : 1;
}

// Whether the largest tensor that is read lies closer together along a row than across rows.
bool has_contiguous_rows(const plan::Plan& plan, const plan::Kernel& kernel) {
  bool contiguous = true;
  double largest = 0;
  for (const ir::Instruction& in : kernel.body.instructions) {
    if (in.op != Op::Load || !in.uses_variable(kColumn) || !in.uses_variable(kRow)) continue;
    const double count = plan::estimate(plan.buffers[kernel.reads[in.target]].count);
    if (count <= largest) continue;
    largest = count;
    contiguous = plan::estimate_stride(in.index[0], kColumn, kernel.columns) <
                 plan::estimate_stride(in.index[0], kRow, kernel.rows);
  }
  return contiguous;
}

Division divide_rows(const plan::Plan& plan, const plan::Kernel& kernel, LoopForm form) {
  const std::optional<int64_t> columns = kernel.columns.constant();
  const bool is_short = columns && *columns <= kShortRow;
  const bool is_long = columns ? *columns >= 1024 : form == LoopForm::LongRows;
  if (kernel.has(Op::Scan)) return is_short ? Division{} : Division{.threads = 32, .rows = 4};

  if (!has_contiguous_rows(plan, kernel)) {
    const Lanes lanes{kRow, lane_count(kernel.rows)};
    if (is_short) return {.lanes = lanes, .keeps_columns = *columns <= 16};
    return {.lanes = lanes, .threads = is_long ? 256 : 32, .rows = is_long ? 4 : 8, .adjacent = false};
  }
  const Lanes lanes{kColumn, lane_count(kernel.columns)};
  if (!columns) return {.lanes = lanes, .threads = is_long ? 512 : 32, .rows = is_long ? 1 : 4};
  constexpr int64_t kRunsForAThread = 4;
  const int64_t runs = *columns / lanes.count;
  const auto threads = static_cast<int>(
      std::min<uint64_t>(std::bit_ceil<uint64_t>((runs + kRunsForAThread - 1) / kRunsForAThread), 512));
  return {lanes, threads, std::max(128 / threads, 1), true, runs <= 2 * kRunsForAThread * threads};
}

// When each instruction can run: 0 before the kernel's inputs are ready, 1 after that, and one later for each
// reduction that it waits for.
std::vector<int> find_stages(const plan::Plan& plan, const plan::Kernel& kernel) {
  std::vector<int> stages;
  for (const ir::Instruction& in : kernel.body.instructions) {
    const bool needs_inputs =
        in.op == Op::CheckedIndex || in.op == Op::Reduce || in.op == Op::Scan ||
        (in.op == Op::Load && plan.buffers[kernel.reads[in.target]].kind != plan::BufferKind::Constant);
    int stage = needs_inputs ? 1 : 0;
    for (const int used : dependencies_of(in)) stage = std::max(stage, stages[used]);
    stages.push_back(in.op == Op::Reduce ? stage + 1 : stage);
  }
  return stages;
}

LoopSource generate_map(const plan::Plan& plan, const plan::Kernel& kernel, LoopForm form) {
  constexpr int kThreads = 256;
  Emitter emitter(plan, kernel, {kColumn, lane_count(kernel.columns)}, false);
  const std::vector<int> stages = find_stages(plan, emitter.kernel());
  std::string early;
  std::string late;
  for (int id = 0; id < emitter.kernel().body.size(); ++id) {
    (stages[id] == 0 ? early : late) += emitter.declaration(id) + emitter.statement(id) + emitter.inspection(id);
  }
  late += emitter.store_result();
  const std::string work = emitter.watch() + early + "wait_for_inputs();\n" + late;
  const std::string runs = emitter.indices().argument(emitter.kernel().columns);
  const std::string code =
      form == LoopForm::Host
          ? text("void run(const Args& a) {{\nfor (u32 i1 = 0; i1 < {}; ++i1) {{\n{}}}\n}}\n", runs, work)
          : text(
                "extern \"C\" __global__ void __launch_bounds__({0}) {1}(const Args a) {{\n"
                "const u32 i1 = blockIdx.x * {0} + threadIdx.x;\nif (i1 >= u32({2})) return;\n{3}}}\n",
                kThreads, kEntryPoint, runs, work);
  return {emitter.finish(code, "scalar.cuh"), emitter.kernel().columns, kThreads, kThreads};
}

class RowWriter {
 public:
  RowWriter(const plan::Plan& plan, const plan::Kernel& kernel, const Division& division)
      : division_(division),
        emitter_(plan, kernel, division.lanes, false),
        body_(emitter_.kernel().body),
        stages_(find_stages(plan, emitter_.kernel())),
        last_stage_(std::max(stages_.back(), 1)),
        stores_once_(kernel.stores_once_a_row()),
        runs_(text("u32({})", emitter_.indices().position(emitter_.kernel().columns))) {
    if (division.keeps_columns) {
      kept_ = static_cast<int>((emitter_.kernel().columns.constant_term() + division.threads - 1) / division.threads);
      emitter_.keep_columns(kept_);
    }
  }

  LoopSource write(bool for_host) {
    std::string work;
    for (int id = 0; id < body_.size(); ++id) work += emitter_.declaration(id);
    for (int stage = 0; stage <= last_stage_; ++stage) work += write_stage(stage);
    if (stores_once_) work += "if (team.member == 0) {\n" + emitter_.store_result() + "}\n";
    work.insert(0, emitter_.watch());

    const std::string rows = emitter_.indices().argument(emitter_.kernel().rows);
    const int threads = division_.threads * division_.rows;
    // Threads past the last row repeat it, since the whole block takes part in a reduction.
    const std::string code =
        for_host ? text(
                       "void run(const Args& a) {{\nconst Team<1, 1, true> team(0);\n"
                       "for (u32 i0 = 0; i0 < {}; ++i0) {{\n{}}}\n}}\n",
                       rows, work)
                 : text(
                       "extern \"C\" __global__ void __launch_bounds__({0}) {1}(const Args a) {{\n"
                       "const Team<{2}, {3}, {4}> team(threadIdx.x);\n"
                       "const u32 i0 = min(blockIdx.x * {3} + team.slot, u32({5}) - 1);\n{6}}}\n",
                       threads, kEntryPoint, division_.threads, division_.rows, division_.adjacent, rows, work);
    return {emitter_.finish(code, "reduce/team.cuh"), emitter_.kernel().rows, division_.rows, threads};
  }

 private:
  bool is_reduction_of(int id, int stage) const { return body_[id].op == Op::Reduce && stages_[id] == stage + 1; }

  // What the loop over columns computes in this stage: kept values once, and others whenever they are needed.
  std::vector<bool> column_work(int stage) const {
    std::vector<bool> needed(body_.size());
    needed.back() = stage == last_stage_ && !stores_once_ && emitter_.is_per_column(body_.size() - 1);
    for (int id = body_.size() - 1; id >= 0; --id) {
      if (kept_ > 0) needed[id] = emitter_.is_per_column(id) && stages_[id] == stage;
      needed[id] = needed[id] || is_reduction_of(id, stage);
      if (!needed[id]) continue;
      for (const int used : dependencies_of(body_[id])) needed[used] = emitter_.is_per_column(used);
    }
    return needed;
  }

  std::string write_stage(int stage) {
    std::string before = stage == 1 ? "wait_for_inputs();\n" : "";
    std::string inside;
    std::string after;
    const std::vector<bool> in_loop = column_work(stage);
    bool scans = false;
    for (int id = 0; id < body_.size(); ++id) {
      const Op op = body_[id].op;
      if (in_loop[id]) {
        inside += emitter_.statement(id) + emitter_.inspection(id);
        if (op != Op::Reduce && op != Op::Scan) continue;
        scans = scans || op == Op::Scan;
        before += emitter_.start_reduction(id);
        after += emitter_.finish_reduction(id);
      } else if (stages_[id] == stage && op != Op::Reduce && !emitter_.is_per_column(id)) {
        before += emitter_.statement(id) + emitter_.inspection(id);
      }
    }
    if (stage == last_stage_ && !stores_once_)
      inside += (scans ? "if (first + team.member == i1) " : "") + emitter_.store_result();
    return inside.empty() ? before : before + loop(inside, scans) + after;
  }

  std::string loop(const std::string& inside, bool scans) const {
    const int step = division_.threads;
    if (kept_ > 0) {
      const bool is_exact = emitter_.kernel().columns == int64_t{kept_} * step;
      return text("LW_FOR(u, {}) {{\nconst u32 i1 = team.member + u * {};\nif ({}) {{\n{}}}\n}}\n", kept_, step,
                  is_exact ? "true" : "i1 < " + runs_, inside);
    }
    if (scans) {
      return text(
          "for (u32 first = 0; first < {0}; first += {1}) {{\n"
          "const u32 i1 = op_min(first + team.member, {0} - 1);\n{2}}}\n",
          runs_, step, inside);
    }
    if (step == 1 && emitter_.kernel().columns.constant().value_or(kShortRow + 1) <= kShortRow) {
      return text("LW_FOR(i1, {}) {{\n{}}}\n", runs_, inside);
    }
    return text("LW_UNROLL_SOME for (u32 i1 = team.member; i1 < {}; i1 += {}) {{\n{}}}\n", runs_, step, inside);
  }

  Division division_;
  Emitter emitter_;
  const ir::Body& body_;
  std::vector<int> stages_;
  int last_stage_;
  bool stores_once_;
  std::string runs_;
  int kept_ = 0;
};

}  // namespace

LoopSource generate_loop(const plan::Plan& plan, const plan::Kernel& kernel, LoopForm form) {
  if (!kernel.works_on_rows()) return generate_map(plan, kernel, form);
  Division division = divide_rows(plan, kernel, form);
  if (form == LoopForm::Host) division.threads = 1;
  return RowWriter(plan, kernel, division).write(form == LoopForm::Host);
}

}  // namespace lw::codegen
