#include "codegen/loop_source.h"

#include <algorithm>

#include "codegen/emitter.h"
#include "plan/access_order.h"
#include "plan/windows.h"

namespace lw::codegen {
namespace {

using ir::Op;
using plan::kColumn;

// In runs of lanes.
std::array<int64_t, 2> extents_of(const plan::Kernel& kernel, const Lanes& lanes, std::span<const int64_t> sizes) {
  std::array extents{evaluate(kernel.rows, sizes), evaluate(kernel.columns, sizes)};
  extents.at(lanes.variable) /= lanes.count;
  return extents;
}

std::string entry_point(const LoopConfig& config, const std::string& body) {
  return text("extern \"C\" __global__ void __launch_bounds__({}) {}({}const Args a) {{\n{}}}\n",
              config.threads * config.rows, kEntryPoint, config.has_slices ? "const Slicing slicing, " : "", body);
}

// When each instruction can run: 0 before the kernel's inputs are ready, 1 after that, and one later for each
// reduction that it waits for.
std::vector<int> find_stages(const plan::Plan& plan, const plan::Kernel& kernel) {
  std::vector<int> stages;
  for (const ir::Instruction& in : kernel.body.instructions) {
    const bool needs_inputs =
        in.op == Op::CheckedIndex || in.op == Op::Store || in.op == Op::Reduce || in.op == Op::Scan ||
        (in.op == Op::Load && plan.buffers[kernel.reads[in.target]].kind != plan::BufferKind::Constant);
    int stage = needs_inputs ? 1 : 0;
    for (const int used : dependencies_of(in)) stage = std::max(stage, stages[used]);
    stages.push_back(in.op == Op::Reduce ? stage + 1 : stage);
  }
  return stages;
}

plan::Kernel as_walked(const plan::Plan& plan, const plan::Kernel& map, const LoopConfig& config) {
  if (config.strip > 1) return in_strips(map, find_windows(map).value_or(plan::WindowGrid()), config.strip);
  return config.rows > 1 ? as_transposition(plan, map).value_or(map) : map;
}

// What needs no input is fetched while the kernel before it still runs, but a strip has no registers for its weights.
std::string one_element(const plan::Plan& plan, Emitter& emitter, const LoopConfig& config) {
  const std::vector<int> stages = find_stages(plan, emitter.kernel());
  std::string early;
  std::string late;
  for (int id = 0; id < emitter.kernel().body.size(); ++id) {
    (stages[id] == 0 && config.strip == 1 ? early : late) +=
        emitter.declaration(id) + emitter.statement(id) + emitter.inspection(id);
  }
  late += emitter.store_result();
  return emitter.watch() + early + "wait_for_inputs();\n" + late;
}

std::string all_statements(Emitter& emitter) {
  std::string work;
  for (int id = 0; id < emitter.kernel().body.size(); ++id)
    work += emitter.declaration(id) + emitter.statement(id) + emitter.inspection(id);
  return work;
}

// With all loads ahead of the first store, they are in flight together. Threads past the end repeat the last element.
std::string several_elements(Emitter& emitter, const LoopConfig& config) {
  const std::string rows = emitter.indices().position(emitter.kernel().rows);
  const std::string runs = emitter.indices().position(emitter.kernel().columns);
  const std::string place = text("const Place place = place_in_tile<{}, {}, {}>(block, thread, u, {});\n",
                                 config.threads, config.rows, config.unroll, runs);
  const std::string work = all_statements(emitter);
  const std::string store = emitter.store_result(config.lanes.count > 1 ? "kept[u][l]" : "kept[u][0]");
  return text(
      "{0}{1} kept[{2}][{3}];\nwait_for_inputs();\n"
      "LW_FOR(u, {2}) {{\n{4}const u32 i0 = op_min(place.row, u32({5}) - 1), i1 = op_min(place.run, u32({6}) - 1);\n"
      "{7}LW_FOR(l, {3}) kept[u][l] = {8};\n}}\n"
      "LW_FOR(u, {2}) {{\n{4}const u32 i0 = place.row, i1 = place.run;\nif (i0 < u32({5}) && i1 < u32({6})) {9}}}\n",
      emitter.watch(), emitter.result_type(), config.unroll, config.lanes.count, place, rows, runs, work,
      emitter.result(), store);
}

Source generate_map(const plan::Plan& plan, const plan::Kernel& kernel, const LoopConfig& config, bool for_host) {
  Emitter emitter(plan, as_walked(plan, kernel, config), config.lanes, false);
  std::string work = config.unroll == 1 ? one_element(plan, emitter, config) : several_elements(emitter, config);
  if (config.unroll == 1) {
    work.insert(0, text("const u32 i1 = block * {} + thread;\nif (i1 >= u32({})) return;\n", config.threads,
                        emitter.indices().argument(emitter.kernel().columns)));
  }
  const std::string code =
      for_host
          ? text(
                "void work(const Args& a, u32 block, u32 thread) {{\n{0}}}\nvoid run(const Args& a, Slicing s) {{\n"
                "for (u32 i = 0; i < s.row_blocks * {1}; ++i) work(a, i / {1}, i % {1});\n}}\n",
                work, config.threads * config.rows)
          : entry_point(config, "const u32 block = blockIdx.x, thread = threadIdx.x;\n" + work);
  return emitter.finish(code, "map/tile.cuh");
}

// Where blocks share a row, each stage that reduces is a pass of its own, which stores a partial result for each
// slice. Later passes combine those in place of that stage's loop. So does a scan, for the slices before its own.
class RowWriter {
 public:
  RowWriter(const plan::Plan& plan, const plan::Kernel& kernel, const LoopConfig& config, bool for_host)
      : config_(config),
        for_host_(for_host),
        is_prologue_(kernel.is_prologue),
        step_(for_host ? 1 : config.threads),
        emitter_(plan, kernel, config.lanes, false),
        body_(emitter_.kernel().body),
        stages_(find_stages(plan, emitter_.kernel())),
        last_stage_(std::max(stages_.back(), 1)),
        stores_once_(kernel.stores_once_a_row()),
        runs_(text("u32({})", emitter_.indices().position(emitter_.kernel().columns))),
        rows_(text("u32({})", emitter_.indices().argument(emitter_.kernel().rows))) {
    if (config.keeps_columns) {
      kept_ = static_cast<int>(divide_up(emitter_.kernel().columns.constant_term(), step_));
      emitter_.keep_columns(kept_);
    }
  }

  Source write_prologue() {
    const std::string code = text(
        "LW_DEVICE void prologue(PrologueArgs a, decltype(a.output) output, u32 i0) {{\na.output = output;\n"
        "const Team<{}, 1, true> team(threadIdx.x);\n{}}}\n",
        config_.threads, write_row());
    return emitter_.finish(code, "reduce/team.cuh", "PrologueArgs");
  }

  Source write() {
    // It is too short to hide the coming of a GEMM's weights, so those come during the step before it.
    const std::string work = (is_prologue_ ? "let_next_kernel_in();\n" : "") + write_row();
    // Threads past the last row repeat it, since the whole block takes part in a reduction.
    const std::string code =
        for_host_
            ? text(
                  "void work(const Args& a, Slicing slicing, u32 block, u32 i0) {{\n"
                  "const Team<1, 1, true> team(0);\n{}}}\nvoid run(const Args& a, Slicing s) {{\n"
                  "for (u32 slice = 0; slice < s.running; ++slice)\n"
                  "for (u32 i0 = 0; i0 < {}; ++i0) work(a, s, slice * s.row_blocks, i0);\n}}\n",
                  work, rows_)
            : entry_point(config_, text("const Team<{0}, {1}, {2}> team(threadIdx.x);\nconst u32 block = blockIdx.x;\n"
                                        "const u32 i0 = min(block{3} * {1} + team.slot, {4} - 1);\n{5}",
                                        config_.threads, config_.rows, config_.adjacent,
                                        config_.has_slices ? " % slicing.row_blocks" : "", rows_, work));
    return emitter_.finish(code, "reduce/team.cuh");
  }

 private:
  std::string write_row() {
    std::string work =
        config_.has_slices ? text("const Slice slice(slicing, block, i0, {}, {}, a.partials);\n", rows_, runs_) : "";
    for (int id = 0; id < body_.size(); ++id) work += emitter_.declaration(id);
    for (int stage = 0; stage <= last_stage_; ++stage) work += write_stage(stage);
    if (stores_once_) work += "if (team.member == 0) {\n" + emitter_.store_result() + "}\n";
    return emitter_.watch() + work;
  }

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
    std::string totals;  // the same, where a scan only adds up
    std::vector<int> combined;
    const std::vector<bool> in_loop = column_work(stage);
    for (int id = 0; id < body_.size(); ++id) {
      const Op op = body_[id].op;
      if (in_loop[id]) {
        const std::string statement = emitter_.statement(id) + emitter_.inspection(id);
        inside += statement;
        totals += op == Op::Scan ? emitter_.accumulation(id) : statement;
        if (op != Op::Reduce && op != Op::Scan) continue;
        combined.push_back(id);
        before += emitter_.start_reduction(id);
      } else if (stages_[id] == stage && op != Op::Reduce && !emitter_.is_per_column(id)) {
        before += emitter_.statement(id) + emitter_.inspection(id);
      }
    }
    const bool scans = !combined.empty() && body_[combined.back()].op == Op::Scan;
    if (stage == last_stage_ && !stores_once_)
      inside += (scans ? "if (first + team.member == i1) " : "") + emitter_.store_result();
    if (inside.empty()) return before;
    if (combined.empty()) return before + loop(inside);
    if (!scans) return before + reduction(combined, loop(inside), "slicing.count");
    if (config_.has_slices)
      before += text("if (slicing.count > 1) {{\n{}}}\n", reduction(combined, loop(totals), "slice.number"));
    return before + text(
                        "for (u32 first = {0}; first < {1}; first += {2}) {{\n"
                        "const u32 i1 = op_min(first + team.member, {1} - 1);\n{3}}}\n",
                        begin(), end(), step_, inside);
  }

  std::string reduction(const std::vector<int>& ids, const std::string& over_columns, std::string_view slices) {
    std::string finish;
    for (const int id : ids) finish += emitter_.finish_reduction(id);
    if (!config_.has_slices) return over_columns + finish;
    std::string gather;
    std::string keep;
    for (const int id : ids) {
      gather += emitter_.add_partial(id, partials_);
      keep += emitter_.keep_partial(id, partials_++);
    }
    return text(
        "if (slicing.count == 1 || slicing.pass == {0}) {{\n{1}}} else {{\n"
        "LW_UNROLL_SOME for (u32 j = team.member; j < {2}; j += {3}) {{\n{4}}}\n}}\n{5}"
        "if (slicing.count > 1 && slicing.pass == {0}) {{\nif (team.member == 0) {{\n{6}}}\nreturn;\n}}\n",
        passes_++, over_columns, slices, step_, gather, finish, keep);
  }

  std::string begin() const { return config_.has_slices ? "slice.begin" : "0"; }

  std::string end() const {
    if (const std::optional<int> length = emitter_.kernel().row_length())
      return text("u32(op_min<i64>(op_max<i64>({}, 0), {}))", emitter_.name(*length), runs_);
    return config_.has_slices ? "slice.end" : runs_;
  }

  std::string loop(const std::string& inside) const {
    const ir::Expr& columns = emitter_.kernel().columns;
    if (kept_ > 0) {
      return text("LW_FOR(u, {}) {{\nconst u32 i1 = team.member + u * {};\nif ({}) {{\n{}}}\n}}\n", kept_, step_,
                  columns == int64_t{kept_} * step_ ? "true" : "i1 < " + runs_, inside);
    }
    const bool is_window_row = config_.lanes.variable == kColumn && config_.lanes.count > 4;
    if (is_window_row && step_ == 1) return text("LW_ROLLED for (u32 i1 = 0; i1 < {}; ++i1) {{\n{}}}\n", runs_, inside);
    if (step_ == 1 && columns.constant().value_or(kShortRow + 1) <= kShortRow)
      return text("LW_FOR(i1, {}) {{\n{}}}\n", runs_, inside);
    return text("LW_UNROLL_SOME for (u32 i1 = {} + team.member; i1 < {}; i1 += {}) {{\n{}}}\n", begin(), end(), step_,
                inside);
  }

  const LoopConfig config_;
  const bool for_host_;
  const bool is_prologue_;
  const int step_;
  Emitter emitter_;
  const ir::Body& body_;
  const std::vector<int> stages_;
  const int last_stage_;
  const bool stores_once_;
  const std::string runs_;
  const std::string rows_;
  int kept_ = 0;
  int passes_ = 0;
  int partials_ = 0;
};

// The stages that store partial results.
uint32_t count_early_passes(const plan::Plan& plan, const plan::Kernel& kernel) {
  const std::vector<int> stages = find_stages(plan, kernel);
  return static_cast<uint32_t>(stages.back() - 1) + (kernel.has(Op::Scan) ? 1 : 0);
}

}  // namespace

Source generate_loop(const plan::Plan& plan, const plan::Kernel& kernel, const LoopConfig& config, bool for_host) {
  return kernel.works_on_rows() && config.strip == 1 ? RowWriter(plan, kernel, config, for_host).write()
                                                     : generate_map(plan, kernel, config, for_host);
}

Source generate_prologue(const plan::Plan& plan, const plan::Kernel& rows, int threads) {
  // The GEMM's weights have most of the registers.
  constexpr int64_t kMostKept = 16;
  const bool keeps_columns = rows.columns.constant_term() <= kMostKept * threads;
  return RowWriter(plan, rows, {{kColumn, 4}, threads, 1, true, keeps_columns}, false).write_prologue();
}

Source generate_map_prologue(const plan::Plan& plan, const plan::Kernel& map, int lanes) {
  Emitter emitter(plan, map, {kColumn, lanes}, false);
  const std::string work = all_statements(emitter);
  return emitter.finish(text("LW_DEVICE void prologue(const PrologueArgs& a, {0} (&values)[{1}], u32 i1) {{\n{2}{3}"
                             "LW_FOR(l, {1}) values[l] = {4};\n}}\n",
                             emitter.result_type(), lanes, emitter.watch(), work, emitter.result()),
                        "scalar.cuh", "PrologueArgs");
}

std::vector<LoopPass> passes_of(const plan::Plan& plan, const plan::Kernel& kernel, const LoopConfig& config,
                                std::span<const int64_t> sizes, int64_t slices) {
  if (const std::optional<plan::WindowGrid> grid = config.strip > 1 ? find_windows(kernel) : std::nullopt) {
    const plan::Kernel map{.rows = 1, .columns = grid->strips(kernel, config.strip)};
    return passes_of(plan, map, {config.lanes, config.threads, 1}, sizes);
  }
  const bool is_map = !kernel.works_on_rows();
  const auto [rows, runs] = is_map && config.rows > 1 ? extents_of(as_walked(plan, kernel, config), config.lanes, sizes)
                                                      : extents_of(kernel, config.lanes, sizes);
  if (rows == 0 || (runs == 0 && !kernel.stores_once_a_row())) return {};
  int64_t blocks = divide_up(rows, config.rows);
  if (is_map) {
    blocks = config.rows == 1 ? divide_up(runs, int64_t{config.threads} * config.unroll)
                              : divide_up(runs, config.threads) * divide_up(rows, int64_t{config.rows} * config.unroll);
  }
  kernels::Slicing slicing{0, 1, 1, static_cast<uint32_t>(runs), static_cast<uint32_t>(blocks)};
  slices = config.has_slices ? std::min(slices, most_slices(plan, kernel, sizes)) : 1;
  if (slices <= 1 || runs <= config.threads) return {{slicing, blocks}};

  slicing.length = static_cast<uint32_t>(divide_up(divide_up(runs, slices), config.threads) * config.threads);
  slicing.running = slicing.count = static_cast<uint32_t>(divide_up(runs, slicing.length));
  std::vector<LoopPass> passes;
  for (const uint32_t last = count_early_passes(plan, kernel); slicing.pass <= last; ++slicing.pass) {
    if (slicing.pass == last && kernel.stores_once_a_row()) slicing.running = 1;
    passes.push_back({slicing, blocks * slicing.running});
  }
  return passes;
}

int64_t slices_to_fill(int multiprocessors, const plan::Kernel& kernel, const LoopConfig& config,
                       std::span<const int64_t> sizes) {
  constexpr int64_t kThreadsOfAMultiprocessor = 2048;
  // A further launch takes as long as so many turns of a thread's loop.
  constexpr int64_t kTurnsWorthALaunch = 16;
  constexpr int64_t kFewestTurns = 4;
  const auto [rows, runs] = extents_of(kernel, config.lanes, sizes);
  const int64_t turns = runs / config.threads;
  if (!config.has_slices || rows == 0 || turns <= kTurnsWorthALaunch) return 1;
  const int64_t threads = divide_up(rows, config.rows) * config.rows * config.threads;
  return std::clamp<int64_t>(multiprocessors * kThreadsOfAMultiprocessor / threads, 1, turns / kFewestTurns);
}

}  // namespace lw::codegen
