#include "codegen/recurrence_source.h"

#include <algorithm>

namespace lw::codegen {
namespace {

constexpr int kThreads = kRecurrenceThreads;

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

  int64_t pitch() const { return divide_up(width, 4) * 4; }

  // As the kernel lays them out.
  int64_t state_bytes(int64_t span, int64_t units) const {
    return (2 * span * pitch() + divide_up(2 * span * units, 4) * 4) * element_bytes;
  }

  int64_t weight_bytes(int64_t units) const { return gates * units * pitch() * element_bytes; }
};

struct Layout {
  kernels::RecurrenceTeams teams{};
  int64_t shared_bytes = 0;
  double clocks = std::numeric_limits<double>::infinity();  // for a step of all the rows, roughly
};

Layout layout_for(const Problem& p, const Machine& machine, int64_t units, int tile, bool keeps_weights) {
  constexpr double kExchangeClocks = 1200;
  constexpr double kGateClocks = 400;
  constexpr double kBytesInAClock = 128;
  const int64_t members = divide_up(p.width, units);
  const int64_t room = static_cast<int64_t>(machine.shared_bytes) - (keeps_weights ? p.weight_bytes(units) : 0);
  const int64_t tiles = divide_up(p.rows, tile);
  // A team of one waits for nobody, so any number of those may run.
  int64_t count =
      std::min(tiles, std::max<int64_t>(machine.multiprocessors / (members * p.directions), members == 1 ? 1 : 0));
  const int64_t most_tiles = (room - 4 * p.element_bytes) / (2 * tile * (p.pitch() + units) * p.element_bytes);
  if (count == 0 || most_tiles < 1) return {};
  const int64_t rounds = divide_up(tiles, count * most_tiles);
  const int64_t span = divide_up(tiles, count * rounds) * tile;
  count = std::min(count, divide_up(p.rows, span));

  const int64_t items = units * span / tile;
  int group = 32;
  while (group > 8 && (items * group > kThreads || group * 4 >= 2 * p.pitch())) group /= 2;
  const int64_t turns = divide_up(p.pitch(), int64_t{4} * group);
  const auto bytes_read =
      static_cast<double>(items * turns * group * 4 * p.element_bytes * (tile + p.gates * (keeps_weights ? 1 : 4)));
  const double clocks = (members > 1 ? kExchangeClocks + static_cast<double>(span * p.width) / 4 : 0) +
                        static_cast<double>(divide_up(items * group, kThreads)) * kGateClocks +
                        bytes_read / kBytesInAClock;
  const auto narrow = [](int64_t number) { return static_cast<int>(number); };
  // Of two layouts that take about as long, the one that leaves more of the GPU to others is better.
  const double share_of_gpu = static_cast<double>(count * members * p.directions) / machine.multiprocessors;
  return {{narrow(count), narrow(members), narrow(units), narrow(span), tile, group, keeps_weights ? 1 : 0},
          p.state_bytes(span, units) + (keeps_weights ? p.weight_bytes(units) : 0),
          static_cast<double>(rounds) * clocks * (1 + share_of_gpu / 4)};
}

Layout best_layout(const Problem& p, const Machine& machine) {
  Layout best;
  for (int64_t members = 1; members <= std::min<int64_t>(p.width, machine.multiprocessors); ++members) {
    for (const auto& [tile, keeps_weights] : {std::pair(1, true), {4, true}, {1, false}, {4, false}}) {
      const Layout layout = layout_for(p, machine, divide_up(p.width, members), tile, keeps_weights);
      if (layout.clocks < best.clocks) best = layout;
    }
  }
  ensure(best.shared_bytes > 0, "a recurrence's state fits in shared memory");
  return best;
}

}  // namespace

std::string recurrence_text(const ir::Recurrence& recurrence, DType type) {
  std::string functions;
  for (size_t i = 0; i < recurrence.activations.size(); ++i)
    functions +=
        text("static LW_DEVICE T {}(T x) {{ return {}; }}\n", "fgh"[i], formula_of(recurrence.activations.at(i)));
  const std::string clipped =
      recurrence.clip ? text("op_min(op_max(x, -T({0})), T({0}))", literal({.real = *recurrence.clip}, DType::Float32))
                      : "x";
  return text(
      "#include \"recurrence/recurrence.cuh\"\nusing namespace lw;\nstruct Config {{\nusing T = {0};\n"
      "static constexpr Cell kCell = Cell({1});\nstatic constexpr bool kIsPacked = {4};\n"
      "{2}static LW_DEVICE T clipped(T x) {{ return {3}; }}\n}};\n"
      "using Args = Recurrence<{0}, Config>;\n",
      stored_type(type), static_cast<int>(recurrence.cell), functions, clipped, recurrence.is_packed);
}

std::vector<Pass> recurrence_passes(const ir::Recurrence& recurrence, DType type, const Shape& states,
                                    const Machine& machine) {
  const Problem p{states[0], states[1], states[3], recurrence.gates(), static_cast<int64_t>(size_of(type))};
  Layout layout = best_layout(p, machine);
  kernels::RecurrenceTeams& teams = layout.teams;
  if (machine.is_host) teams.tile = teams.group = 1;
  const int64_t count = teams.count * p.directions;
  const Pass steps{{1, 0, teams},    count * teams.members, kThreads, true, static_cast<size_t>(layout.shared_bytes),
                   teams.members > 1};
  if (teams.members == 1) return {steps};
  const int64_t words = 2 * count * teams.span * p.width * p.element_bytes / 4;
  return {thread_for_each(words, 0, words), steps};
}

}  // namespace lw::codegen
