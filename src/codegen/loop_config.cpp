#include "codegen/loop_config.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "plan/access_order.h"
#include "plan/layout.h"
#include "plan/windows.h"

namespace lw::codegen {
namespace {

using plan::kColumn;
using plan::kRow;

constexpr int kMapThreads = 256;
constexpr int kWarp = 32;

int lane_count(const ir::Expr& extent) {
  if (exact_div(extent, 4)) return 4;
  return exact_div(extent, 2) ? 2 : 1;
}

// Eight lanes make the widest access, of 16 bytes.
bool moves_halves(const plan::Plan& plan, const plan::Kernel& kernel) {
  const auto holds_halves = [&](plan::BufferId id) { return is_half(plan.buffers[id].dtype); };
  return !kernel.scratch && holds_halves(kernel.output) && std::ranges::any_of(kernel.reads, holds_halves);
}

int power_of_two(double least, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::ceil(std::clamp<double>(least, 1, most)))));
}

LoopConfig flat_map(int lanes, int unroll) { return {{kColumn, lanes}, kMapThreads, 1, true, false, false, unroll}; }

// Tiles of 32 rows, so that each column is read in whole lines.
LoopConfig tiled_map(int lanes) {
  const int threads = lanes == 4 ? 16 : kWarp;
  return {{kColumn, lanes}, threads, kMapThreads / threads, true, false, false, kWarp * threads / kMapThreads};
}

class RowConfigs {
 public:
  RowConfigs(const plan::Plan& plan, const plan::Kernel& kernel)
      : plan_(plan),
        kernel_(kernel),
        columns_(kernel.columns.constant()),
        scans_(kernel.has(ir::Op::Scan)),
        is_contiguous_(has_contiguous_rows(plan, kernel)),
        along_rows_{kRow, lane_count(kernel.rows)},
        along_columns_{kColumn, lane_count(kernel.columns)} {}

  std::vector<LoopConfig> first() const {
    if (!columns_) return {for_short_rows(), for_long_rows()};
    if (!is_contiguous_ && *columns_ <= kShortRow) return {one_thread(along_rows_)};
    if (is_contiguous_ && !scans_) return {side_by_side(power_of_two(static_cast<double>(runs()) / 4, 512))};
    return {kernel_.scratch ? for_long_rows() : for_short_rows()};
  }

  std::vector<LoopConfig> others() const {
    std::vector<LoopConfig> configs;
    const int threads = first().back().threads;
    if (is_contiguous_) {
      if (threads > 1) configs.push_back(side_by_side(std::max(threads / 4, 1)));
      // Starting a block takes longer than so few elements do.
      if (threads == 1) configs.push_back({along_columns_, 1, 512, true, !scans_});
      if (threads < runs()) configs.push_back(side_by_side(std::min(threads * 2, 1024)));
    } else if (runs() > kShortRow / 4) {
      for (const auto& [rows, members] : {std::pair(4, 128), {8, 32}, {16, 32}, {kWarp, 8}})
        configs.push_back(interleaved(rows, members));
    }
    const bool is_wide = columns_ && !scans_ && moves_halves(plan_, kernel_);
    if (is_wide && is_contiguous_ && *columns_ % 8 == 0 && *columns_ > kShortRow && *columns_ <= 8192) {
      const int team = power_of_two(static_cast<double>(*columns_) / 24, 512);
      configs.push_back({{kColumn, 8}, team, std::max(128 / team, 1), true, true});
    }
    if (is_wide && !is_contiguous_ && *columns_ <= 4096 && exact_div(kernel_.rows, 8))
      configs.push_back(one_thread({kRow, 8}));
    add_strips(is_wide, configs);
    if (columns_.value_or(INT64_MAX) > (is_contiguous_ ? kShortRow : 4096)) return configs;
    configs.push_back(one_thread(along_rows_));
    configs.push_back(one_thread({kRow, 1}));
    // With a window's width for lanes, the divisions that find a tap are gone.
    const std::optional<int64_t> width = column_axes(plan_, kernel_).back().constant();
    if (*columns_ > kShortRow && width.value_or(INT64_MAX) <= kShortRow && !scans_)
      configs.push_back(one_thread({kColumn, static_cast<int>(*width)}));
    return configs;
  }

 private:
  void add_strips(bool is_wide, std::vector<LoopConfig>& configs) const {
    const std::optional<plan::WindowGrid> grid = plan::find_windows(kernel_);
    if (!grid) return;
    const auto add = [&](int longest, int lanes) {
      const auto strip = static_cast<int>(divide_up(grid->width, divide_up(grid->width, longest)));
      configs.push_back({.lanes = {kColumn, lanes}, .threads = 128, .rows = 1, .strip = strip});
    };
    const int lanes = lane_count(grid->channels);
    add(4, lanes);
    // Longer code takes too long to compile.
    if (columns_ > kShortRow) return;
    add(8, lanes);
    if (is_wide && grid->channels % 8 == 0) add(4, 8);
  }

  int64_t runs() const { return columns_ ? *columns_ / along_columns_.count : INT64_MAX; }

  LoopConfig for_short_rows() const {
    return is_contiguous_ ? side_by_side(power_of_two(static_cast<double>(runs()), kWarp)) : interleaved(8, kWarp);
  }

  LoopConfig for_long_rows() const {
    if (is_contiguous_) return sliced(side_by_side(scans_ ? 256 : 512));
    const auto one_request = [&](const ir::Atom& size) {
      return std::ranges::count(plan_.batching.sizes, size.id) > 0 ? std::optional<ir::Expr>(1) : std::nullopt;
    };
    const Lanes lanes = interleaved(1, 1).lanes;
    const double row_runs =
        plan::estimate(substitute(kernel_.rows, one_request)) / (lanes.variable == kRow ? lanes.count : 1);
    // Neighbouring rows fill a line of the cache.
    const int rows = power_of_two(row_runs, kWarp / lanes.count);
    return sliced(interleaved(rows, 512 / rows));
  }

  LoopConfig sliced(LoopConfig config) const {
    config.has_slices = kernel_.scratch && !config.keeps_columns;
    return config;
  }

  LoopConfig side_by_side(int threads) const {
    const int64_t most_kept = along_columns_.count == 4 ? 8 : 16;
    const LoopConfig config{along_columns_, threads, std::max(128 / threads, 1), true,
                            !scans_ && runs() <= most_kept * threads};
    return columns_ ? sliced(config) : config;
  }

  LoopConfig interleaved(int rows, int threads) const {
    const Lanes lanes = has_adjacent_columns(plan_, kernel_)
                            ? Lanes{kColumn, lane_count(column_axes(plan_, kernel_).back())}
                            : along_rows_;
    const LoopConfig config{lanes, threads, rows, false};
    return columns_ ? sliced(config) : config;
  }

  LoopConfig one_thread(Lanes lanes) const {
    return {.lanes = lanes, .keeps_columns = !scans_ && columns_.value_or(INT64_MAX) <= 16};
  }

  const plan::Plan& plan_;
  const plan::Kernel& kernel_;
  const std::optional<int64_t> columns_;
  const bool scans_;
  const bool is_contiguous_;
  const Lanes along_rows_;
  const Lanes along_columns_;
};

// Neighbouring rows of one length, as an embedding's features are, share their loop and its indices.
Lanes ragged_lanes(const plan::Kernel& kernel) {
  constexpr int kLanes = 4;
  constexpr int kLane = 2;
  const std::optional<ir::Expr> runs = exact_div(kernel.rows, kLanes);
  if (!runs) return {};
  const ir::Expr row = ir::Expr::variable(kRow, *runs) * kLanes + ir::Expr::variable(kLane, kLanes);
  const plan::Kernel split = kernel.reindexed(*runs, kernel.columns, {row, kernel.index()[kColumn]});
  const std::optional<int> length = split.row_length();
  const auto has_lane = [](const ir::Instruction& in) { return in.uses_variable(kLane); };
  return length && !depends_on(split.body, has_lane)[*length] ? Lanes{kRow, kLanes} : Lanes{};
}

std::vector<LoopConfig> other_map_configs(const plan::Plan& plan, const plan::Kernel& kernel) {
  const int lanes = lane_count(kernel.columns);
  std::vector<LoopConfig> configs{flat_map(lanes, 1), flat_map(1, 4)};
  if (lanes > 1) configs.push_back(flat_map(lanes, 2));
  const auto is_narrow = [&](plan::BufferId id) { return size_of(plan.buffers[id].dtype) < sizeof(float); };
  if (lanes == 1 || std::ranges::any_of(kernel.reads, is_narrow))
    configs.push_back(flat_map(lanes, lanes == 4 ? 4 : 8));
  if (moves_halves(plan, kernel) && exact_div(kernel.columns, 8)) configs.push_back(flat_map(8, 1));
  if (as_transposition(plan, kernel)) configs.push_back(tiled_map(1));
  return configs;
}

}  // namespace

std::string LoopConfig::name() const {
  if (strip > 1) return text("Strips-{}-{}", strip, lanes.count);
  return text("Loop-{}{}{}-{}{}{}", rows, adjacent ? 'x' : 'i', threads, lanes.count, lanes.variable == kRow ? "r" : "",
              unroll > 1 ? text("-{}", unroll) : "");
}

std::vector<LoopConfig> first_loop_configs(const plan::Plan& plan, const plan::Kernel& kernel) {
  if (kernel.row_length()) return {{.lanes = ragged_lanes(kernel), .threads = 4, .rows = kWarp, .adjacent = false}};
  if (kernel.works_on_rows()) return RowConfigs(plan, kernel).first();
  const std::optional<plan::Kernel> matrix = as_transposition(plan, kernel);
  return {matrix ? tiled_map(lane_count(matrix->columns)) : flat_map(lane_count(kernel.columns), 1)};
}

size_t first_loop_choice(std::span<const LoopConfig> configs, int64_t columns) {
  return columns > (configs[0].adjacent ? 2048 : 512) ? configs.size() - 1 : 0;
}

std::vector<LoopConfig> loop_configs(const plan::Plan& plan, const plan::Kernel& kernel) {
  std::vector<LoopConfig> configs = first_loop_configs(plan, kernel);
  if (kernel.row_length()) return configs;
  for (const LoopConfig& other :
       kernel.works_on_rows() ? RowConfigs(plan, kernel).others() : other_map_configs(plan, kernel)) {
    const auto has_its_name = [&](const LoopConfig& known) { return known.name() == other.name(); };
    if (std::ranges::none_of(configs, has_its_name)) configs.push_back(other);
  }
  return configs;
}

}  // namespace lw::codegen
