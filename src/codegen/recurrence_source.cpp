#include "codegen/recurrence_source.h"

#include <algorithm>
#include <tuple>

namespace lw::codegen {
namespace {

constexpr int kThreads = kRecurrenceThreads;
constexpr int kTensorCoreTile = 8;

std::string formula_of(const ir::Activation& activation) {
  using Kind = ir::Activation::Kind;
  const std::string alpha = literal({.real = activation.alpha}, DType::Float32);
  const std::string beta = literal({.real = activation.beta}, DType::Float32);
  switch (activation.kind) {
    case Kind::Sigmoid: return "op_sigmoid(x)";
    case Kind::Tanh: return "op_tanh(x)";
    case Kind::Relu: return "op_max(x, T(0))";
    case Kind::Affine: return text("x * {} + {}", alpha, beta);
    case Kind::LeakyRelu: return text("x < 0 ? x * {} : x", alpha);
    case Kind::ThresholdedRelu: return text("x > {} ? x : T(0)", alpha);
    case Kind::ScaledTanh: return text("op_tanh(x * {}) * {}", beta, alpha);
    case Kind::HardSigmoid: return text("op_min(op_max(x * {} + {}, T(0)), T(1))", alpha, beta);
    case Kind::Elu: return text("x < 0 ? op_expm1(x) * {} : x", alpha);
    case Kind::Softsign: return "x / (1 + op_abs(x))";
    case Kind::Softplus: break;
  }
  return "op_max(x, T(0)) + op_log1p(op_exp(-op_abs(x)))";
}

struct Problem {
  int64_t rows;
  int64_t directions;
  int64_t width;
  int64_t gates;
  int64_t element_bytes;
};

DType type_of(const plan::Plan& plan, const plan::Routine& routine) { return plan.buffers[routine.operands[0]].dtype; }

Problem problem_of(const plan::Plan& plan, const plan::Routine& routine, std::span<const int64_t> sizes) {
  const Shape states = evaluate(routine.shapes[1], sizes);
  return {states[0], states[1], states[3], std::get<ir::Recurrence>(routine.kind).gates(),
          static_cast<int64_t>(size_of(type_of(plan, routine)))};
}

struct Layout {
  kernels::RecurrenceTeams teams{};
  double clocks = std::numeric_limits<double>::infinity();  // for a step of all the rows, roughly

  auto rank() const { return std::tuple(clocks, teams.members, teams.keeps_weights, teams.tile); }
};

// As the kernel lays them out.
int64_t shared_bytes_of(const Problem& p, const kernels::RecurrenceTeams& teams) {
  const int64_t span = teams.span;
  const int64_t states = 2 * span * teams.pitch + divide_up(2 * span * teams.units, 4) * 4;
  const int64_t weights = teams.keeps_weights != 0 ? p.gates * teams.units * teams.pitch : 0;
  const int64_t tiles = std::max<int64_t>(divide_up(p.gates * teams.units, 16) * divide_up(span, 16), kThreads / 32);
  return (states + weights + (teams.tile == kTensorCoreTile ? tiles * 16 * 20 : 0)) * p.element_bytes;
}

// Of a thread's `turns` through K. Its sums and states need registers too.
int64_t turns_to_hold(const Problem& p, int tile, int64_t turns) {
  constexpr int64_t kMostForAll = 100;
  constexpr int64_t kMostForSome = 64;
  const int64_t each = p.gates * p.element_bytes;
  return tile == 1 && turns * each <= kMostForAll ? turns : std::min(turns, kMostForSome / each);
}

// Sets the group, and what it holds. Shared memory bounds the products, or else arithmetic does.
double clocks_to_multiply(const Problem& p, bool may_hold, kernels::RecurrenceTeams& teams) {
  constexpr double kGateClocks = 400;
  constexpr double kBytesInAClock = 128;
  constexpr double kTileStepClocks = 10;
  const bool has_tensor_cores = teams.tile == kTensorCoreTile;
  const int64_t items = int64_t{teams.units} * teams.span / (has_tensor_cores ? 1 : teams.tile);
  int group = has_tensor_cores ? 1 : 32;
  const bool holds = may_hold && !has_tensor_cores && items * teams.tile <= kThreads;
  while (group > (holds ? teams.tile : 8) && (items * group > kThreads || group * 4 >= 2 * teams.pitch)) group /= 2;
  teams.group = group;
  const double gates = static_cast<double>(divide_up(items * group, kThreads)) * kGateClocks;
  if (has_tensor_cores) {
    const int64_t steps = divide_up(p.gates * teams.units, 16) * (teams.span / teams.tile) * divide_up(p.width, 16);
    return gates + kGateClocks + static_cast<double>(steps) * kTileStepClocks;
  }
  const int64_t turns = divide_up(teams.pitch, int64_t{4} * group);
  teams.held = holds ? static_cast<int>(turns_to_hold(p, teams.tile, turns)) : 0;
  const int64_t loads = turns * teams.tile + (turns - teams.held) * p.gates * (teams.keeps_weights != 0 ? 1 : 4);
  return gates + static_cast<double>(items * group * 4 * p.element_bytes * loads) / kBytesInAClock;
}

Layout layout_for(const Problem& p, const Machine& machine, int64_t units, int tile, bool keeps_weights,
                  bool may_hold) {
  constexpr double kExchangeClocks = 1200;
  const auto narrow = [](int64_t number) { return static_cast<int>(number); };
  const int64_t members = divide_up(p.width, units);
  // Tensor cores read two rows at once, which must lie in different banks.
  const int64_t pitch = tile == kTensorCoreTile ? divide_up(p.width + 16, 32) * 32 - 16 : divide_up(p.width, 4) * 4;
  kernels::RecurrenceTeams teams{0, narrow(members), narrow(units),        tile, tile,
                                 1, narrow(pitch),   keeps_weights ? 1 : 0};
  const auto fits = [&] { return shared_bytes_of(p, teams) <= static_cast<int64_t>(machine.shared_bytes); };
  const int64_t tiles = divide_up(p.rows, tile);
  // A team of one waits for nobody, so any number of those may run.
  const int64_t count =
      std::min(tiles, std::max<int64_t>(machine.multiprocessors / (members * p.directions), members == 1 ? 1 : 0));
  if (count == 0 || !fits()) return {};
  while (teams.span < divide_up(tiles, count) * tile && fits()) teams.span += tile;
  if (!fits()) teams.span -= tile;
  const int64_t rounds = divide_up(p.rows, count * teams.span);
  teams.span = narrow(divide_up(tiles, count * rounds) * tile);
  teams.count = narrow(std::min(count, divide_up(p.rows, teams.span)));

  const double exchange = members > 1 ? kExchangeClocks + static_cast<double>(teams.span * p.width) / 4 : 0;
  const double clocks = exchange + clocks_to_multiply(p, may_hold, teams);
  // Of two layouts that take about as long, the one that leaves more of the GPU to others is better.
  const double share_of_gpu = static_cast<double>(teams.count * members * p.directions) / machine.multiprocessors;
  return {teams, static_cast<double>(rounds) * clocks * (1 + share_of_gpu / 4)};
}

// Those that fit.
std::vector<Layout> layouts_for(const Problem& p, const Machine& machine, bool may_hold) {
  std::vector<Layout> layouts;
  for (int64_t members = 1; members <= std::min<int64_t>(p.width, machine.multiprocessors); ++members) {
    for (const auto& [tile, keeps_weights] :
         {std::pair(1, false), {4, false}, {1, true}, {4, true}, {kTensorCoreTile, true}}) {
      if (tile == kTensorCoreTile && (!machine.has_fast_tf32 || p.element_bytes != 4)) continue;
      const Layout layout = layout_for(p, machine, divide_up(p.width, members), tile, keeps_weights, may_hold);
      if (layout.teams.count > 0) layouts.push_back(layout);
    }
  }
  ensure(!layouts.empty(), "a recurrence's state fits in shared memory");
  return layouts;
}

}  // namespace

std::string recurrence_text(const plan::Plan& plan, const plan::Routine& routine,
                            const std::optional<kernels::RecurrenceTeams>& teams) {
  const auto& recurrence = std::get<ir::Recurrence>(routine.kind);
  std::string functions;
  for (size_t i = 0; i < recurrence.activations.size(); ++i)
    functions +=
        text("static LW_DEVICE T {}(T x) {{ return {}; }}\n", "fgh"[i], formula_of(recurrence.activations.at(i)));
  const std::string clipped =
      recurrence.clip ? text("op_min(op_max(x, -T({0})), T({0}))", literal({.real = *recurrence.clip}, DType::Float32))
                      : "x";
  const kernels::RecurrenceTeams t = teams.value_or(kernels::RecurrenceTeams{});
  const std::string layout = text(
      "static constexpr i32 kWidth = {}, kThreads = {};\nstatic constexpr kernels::RecurrenceTeams kTeams{{{}}};\n",
      teams ? routine.shape[3].constant_term() : 0, kThreads,
      join(std::array{0, t.members, t.units, t.span, t.tile, t.group, t.pitch, t.keeps_weights, t.held}));
  return text(
      "#include \"recurrence/recurrence.cuh\"\nusing namespace lw;\nstruct Config {{\nusing T = {0};\n"
      "static constexpr Cell kCell = Cell({1});\nstatic constexpr bool kIsPacked = {4}, kRounds = {5};\n"
      "{6}{2}static LW_DEVICE T clipped(T x) {{ return {3}; }}\n}};\n"
      "using Args = Recurrence<{0}, Config>;\n",
      stored_type(type_of(plan, routine)), static_cast<int>(recurrence.cell), functions, clipped, recurrence.is_packed,
      is_half(gemm_type(DType::Float32, plan.precision)), layout);
}

kernels::RecurrenceTeams usual_teams(const plan::Plan& plan, const plan::Routine& routine,
                                     std::span<const int64_t> sizes, const Machine& machine) {
  const std::vector<Layout> layouts = layouts_for(problem_of(plan, routine, sizes), machine, false);
  kernels::RecurrenceTeams teams = std::ranges::min(layouts, {}, &Layout::rank).teams;
  if (machine.is_host) teams.tile = teams.group = 1;
  return teams;
}

std::vector<kernels::RecurrenceTeams> teams_to_tune(const plan::Plan& plan, const plan::Routine& routine,
                                                    std::span<const int64_t> sizes, const Machine& machine) {
  constexpr size_t kMostForms = 6;
  constexpr double kWidestMargin = 1.7;
  std::vector<Layout> layouts = layouts_for(problem_of(plan, routine, sizes), machine, true);
  std::ranges::sort(layouts, {}, &Layout::rank);
  std::vector<kernels::RecurrenceTeams> chosen;
  for (const auto& [teams, clocks] : layouts) {
    const auto is_alike = [&teams = teams](const kernels::RecurrenceTeams& other) {
      return other.tile == teams.tile && 2 * other.members < 3 * teams.members && 2 * teams.members < 3 * other.members;
    };
    if (chosen.size() == kMostForms || clocks > kWidestMargin * layouts[0].clocks) break;
    if (std::ranges::none_of(chosen, is_alike)) chosen.push_back(teams);
  }
  return chosen;
}

std::vector<Pass> recurrence_passes(const plan::Plan& plan, const plan::Routine& routine,
                                    std::span<const int64_t> sizes, const kernels::RecurrenceTeams& teams) {
  const Problem p = problem_of(plan, routine, sizes);
  const int64_t count = teams.count * p.directions;
  const Pass steps{
      {1, 0, teams},    count * teams.members, kThreads, true, static_cast<size_t>(shared_bytes_of(p, teams)),
      teams.members > 1};
  if (teams.members == 1) return {steps};
  const int64_t words = 2 * count * teams.span * p.width * p.element_bytes / 4;
  return {thread_for_each(words, 0, words), steps};
}

}  // namespace lw::codegen
