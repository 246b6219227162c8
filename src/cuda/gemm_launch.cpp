#include "cuda/gemm_launch.h"

#include <algorithm>

#include "cuda/tensor_map.h"

namespace lw::cuda {
namespace {

using codegen::GemmConfig;
using codegen::GemmKind;

// Taps that share a load are also computed at the pixels where no window starts.
int64_t row_width(const BoundGemm& p, const GemmConfig& config) {
  return p.shape[2] + config.loaded_rows() - config.rows;
}

int64_t tiles_down(const BoundGemm& p, const GemmConfig& config) {
  return divide_up(p.conv ? p.shape[0] * p.shape[1] * row_width(p, config) : p.m, config.rows);
}

int64_t steps_for(const BoundGemm& p, int64_t k, const GemmConfig& config) {
  return divide_up(k * static_cast<int64_t>(size_of(p.left.dtype)), config.row_bytes);
}

kernels::GemmParameters parameters_of(const plan::Plan& plan, const BoundGemm& p, const GemmConfig& config) {
  kernels::GemmParameters parameters{.m = static_cast<unsigned>(p.m),
                                     .n = static_cast<unsigned>(p.n),
                                     .k = static_cast<unsigned>(p.k),
                                     .heads = make_divisor(p.conv ? 1 : p.shape[1]),
                                     .tiles_m = make_divisor(tiles_down(p, config)),
                                     .tiles_n = make_divisor(divide_up(p.n, config.columns))};
  parameters.right_is_weights = plan.buffers[p.right.buffer].kind == plan::BufferKind::Constant ? 1 : 0;
  if (!p.conv) return parameters;
  parameters.channels = make_divisor(p.right.shape[3]);
  const std::array width_first{&parameters.x, &parameters.y, &parameters.z};
  for (size_t i = 0; i < p.axes.size(); ++i) {
    const BoundAxis& axis = p.axes[p.axes.size() - 1 - i];
    *width_first.at(i) = {static_cast<unsigned>(axis.size), make_divisor(axis.results),
                          make_divisor(axis.taps),          static_cast<int>(axis.stride),
                          static_cast<int>(axis.dilation),  static_cast<int>(axis.pad_before)};
  }
  return parameters;
}

kernels::GemmParameters with_operands(kernels::GemmParameters parameters, const BoundView& left, const BoundView& right,
                                      const std::optional<plan::Quantization>& packed, const plan::Frame& frame) {
  parameters.left = left.operand(frame);
  parameters.right = right.operand(frame);
  if (packed) parameters.scales = frame.buffers[packed->scales];
  if (packed && packed->zeros) parameters.zeros = frame.buffers[*packed->zeros];
  return parameters;
}

Launcher launch_tiled(const Environment& environment, const BoundGemm& p, const GemmChoice& choice,
                      const SharedForm& form, const Sizes& sizes) {
  const auto& [config, splits] = choice;
  kernels::GemmParameters sized = parameters_of(environment.plan, p, config);
  sized.splits = make_divisor(splits);
  BoundView right = p.right;
  if (p.conv) right.strides = {p.n * p.k, 0, p.k};  // each group's filters as one matrix
  const bool has_partials = splits > 1 && !environment.target.has_clusters();
  const Grid grid{count_tiles(p, config) * splits, config.threads(),
                  config.shared_bytes(divide_up(count_steps(p, config), splits)),
                  has_partials ? 1 : static_cast<unsigned>(splits)};
  const auto launch = [sized, left = p.left, right, packed = p.quantization, has_partials,
                       kernel = bind_form(form, sizes, grid)](const Launch& where) {
    kernels::GemmParameters parameters = with_operands(sized, left, right, packed, where.frame);
    parameters.partials = where.workspace;
    kernel(where, &parameters);
    parameters.joins_partials = 1;
    if (has_partials) kernel(where, &parameters);
  };
  return {choice.name(), launch, has_partials ? grid.blocks * config.rows * config.columns * sizeof(float) : 0};
}

Launcher launch_streaming(const Environment& environment, const BoundGemm& p, const GemmChoice& choice,
                          const SharedForm& form, const Sizes& sizes) {
  const GemmConfig& config = choice.config;
  const int64_t tiles = count_tiles(p, config);
  const int64_t blocks = divide_up(tiles, divide_up(tiles, environment.gpu.multiprocessors * choice.blocks));
  const kernels::GemmParameters sized = parameters_of(environment.plan, p, config);
  const auto launch =
      [sized, left = p.left, right = p.right, packed = p.quantization,
       kernel = bind_form(form, sizes, {blocks, config.threads(), config.shared_bytes(0)})](const Launch& where) {
        kernels::GemmParameters parameters = with_operands(sized, left, right, packed, where.frame);
        kernel(where, &parameters);
      };
  return {.name = choice.name(), .launch = launch, .has_prologue = config.prologue_bytes > 0};
}

Launcher launch_persistent(const Environment& environment, const BoundGemm& p, const GemmChoice& choice,
                           const SharedForm& form, const Sizes& sizes) {
  const GemmConfig& config = choice.config;
  const int64_t cluster = choice.blocks;
  kernels::PersistentGemmParameters sized{.gemm = parameters_of(environment.plan, p, config)};
  sized.gemm.tiles_m = make_divisor(divide_up(tiles_down(p, config), cluster));
  sized.cluster = static_cast<unsigned>(cluster);
  sized.tiles = static_cast<unsigned>(p.matrices) * sized.gemm.tiles_m.value * sized.gemm.tiles_n.value;
  sized.steps = static_cast<unsigned>(count_steps(p, config));
  sized.steps_in_a_tap = make_divisor(steps_for(p, p.right.shape[3], config));
  sized.row_width = make_divisor(row_width(p, config));

  BoundView right = p.right;
  std::optional<Windows> windows;
  if (p.conv) {
    windows.emplace(p, config.taps > 1);
    right.shape = {p.matrices, p.right.shape[1] * p.right.shape[2], p.n, p.right.shape[3]};
    right.strides = {p.n * p.k, p.right.shape[3], p.k, 1};
  }
  const Grid grid{
      std::min<int64_t>(sized.tiles, std::max<int64_t>(environment.gpu.multiprocessors / cluster, 1) * config.blocks) *
          cluster,
      config.threads(), config.shared_bytes(0), sized.cluster};
  const auto launch = [=, left = p.left, images = p.images(),
                       kernel = bind_form(form, sizes, grid)](const Launch& where) {
    kernels::PersistentGemmParameters parameters = sized;
    parameters.gemm = with_operands(sized.gemm, left, right, std::nullopt, where.frame);
    parameters.left = windows ? map_windows(images, *windows, where.frame, config.loaded_rows(), config.row_bytes)
                              : map_boxes(left, where.frame, config.rows, config.row_bytes);
    parameters.right = map_boxes(right, where.frame, config.columns / static_cast<int>(cluster), config.row_bytes);
    kernel(where, &parameters);
  };
  return {choice.name(), launch};
}

}  // namespace

int64_t count_tiles(const BoundGemm& p, const GemmConfig& config) {
  return p.matrices * tiles_down(p, config) * divide_up(p.n, config.columns);
}

int64_t count_steps(const BoundGemm& p, const GemmConfig& config) {
  if (config.kind != GemmKind::Persistent) return steps_for(p, p.k, config);
  return steps_for(p, p.right.shape[3], config) * (p.k / p.right.shape[3] / config.taps);
}

bool suits_tma(const BoundGemm& p, const GemmConfig& config) {
  if (!suits_tma(p.left) || element_count(p.right.shape) == 0) return false;
  if (!p.conv) return suits_tma(p.right);
  const auto is_broadcast = [&](int axis) { return p.left.strides[axis] == 0 && p.left.shape[axis] > 1; };
  return !is_broadcast(0) && !is_broadcast(1) && Windows(p, config.taps > 1).suit_tma &&
         tiles_down(p, config) * config.rows <= ir::kLargestCount;
}

double estimate_cycles(const BoundGemm& p, const GemmChoice& choice, int multiprocessors) {
  constexpr double kBytesFromL2 = 36;  // in a cycle, when all multiprocessors load
  constexpr double kBytesIntoOne = 64;
  constexpr double kResultsFinished = 8;
  const GemmConfig& config = choice.config;
  const int64_t tiles = p.matrices * divide_up(tiles_down(p, config), choice.blocks) * divide_up(p.n, config.columns);
  const int64_t clusters = std::max<int64_t>(multiprocessors / choice.blocks, 1) * config.blocks;
  const double busy = std::min(static_cast<double>(tiles) / static_cast<double>(clusters), 1.0);

  // An instruction of fewer than 64 columns waits for its left operand.
  const double products = config.rows / 64.0 * config.warps_n * std::max(config.columns / config.warps_n, 64) / 2 *
                          config.taps * config.row_bytes / 32;
  const double left = config.loaded_rows() * config.row_bytes;
  const double right = config.taps * config.columns * config.row_bytes;
  const double loads = std::max((left + right / static_cast<double>(choice.blocks)) * busy / kBytesFromL2,
                                (left + right) / kBytesIntoOne);
  const double main_loop = std::max(products, loads) * static_cast<double>(count_steps(p, config) * config.blocks);
  const double epilogue = config.rows * config.columns / kResultsFinished;
  const auto rounds = static_cast<double>(divide_up(tiles, clusters));
  return config.takes_turns() ? rounds * std::max(main_loop, epilogue) + 1.5 * epilogue
                              : rounds * (main_loop + epilogue);
}

Launcher launch_gemm(const Environment& environment, const BoundGemm& p, const GemmChoice& choice,
                     const SharedForm& form, const Sizes& sizes) {
  constexpr std::array kByKind{launch_tiled, launch_streaming, launch_tiled, launch_persistent};
  return kByKind.at(static_cast<size_t>(choice.config.kind))(environment, p, choice, form, sizes);
}

}  // namespace lw::cuda
