// ir::Recurrence, a step at a time and in float64.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "reference/routine_operands.h"

namespace lw::reference {
namespace {

using Vector = std::vector<double>;

double activate(const ir::Activation& activation, double x) {
  using Kind = ir::Activation::Kind;
  const double alpha = activation.alpha;
  const double beta = activation.beta;
  switch (activation.kind) {
    case Kind::Sigmoid: return 1 / (1 + std::exp(-x));
    case Kind::Tanh: return std::tanh(x);
    case Kind::Relu: return std::max(x, 0.0);
    case Kind::Affine: return alpha * x + beta;
    case Kind::LeakyRelu: return x < 0 ? alpha * x : x;
    case Kind::ThresholdedRelu: return x > alpha ? x : 0;
    case Kind::ScaledTanh: return alpha * std::tanh(beta * x);
    case Kind::HardSigmoid: return std::clamp(alpha * x + beta, 0.0, 1.0);
    case Kind::Elu: return x < 0 ? alpha * std::expm1(x) : x;
    case Kind::Softsign: return x / (1 + std::abs(x));
    case Kind::Softplus: break;
  }
  return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
}

class Direction {
 public:
  Direction(const ir::Recurrence& layer, const Operands& in, int64_t number)
      : layer_(layer),
        width_(in.shape[3]),
        pitch_(in.shapes[3][2]),
        weights_(in.reals(3, number * layer.gates() * width_ * pitch_, layer.gates() * width_ * pitch_)),
        vectors_(in.reals(4, number * 3 * width_, 3 * width_)) {}

  // `state` is the hidden one, and then an LSTM's cell.
  void advance(Vector& state, const Vector& inputs) const {
    const Vector hidden(state.begin(), state.begin() + width_);
    const auto sum = [&](int64_t gate, int64_t unit) {
      return inputs[gate * width_ + unit] + recall(gate, unit, hidden);
    };
    Vector reset = hidden;
    for (int64_t unit = 0; layer_.cell == ir::Cell::GruResetFirst && unit < width_; ++unit)
      reset[unit] *= clipped(0, sum(1, unit));

    for (int64_t unit = 0; unit < width_; ++unit) {
      if (layer_.cell == ir::Cell::Plain) {
        state[unit] = clipped(0, sum(0, unit));
      } else if (layer_.is_lstm()) {
        double& cell = state[width_ + unit];
        const auto open = [&](int64_t gate) {
          const double peephole = vectors_[gate * width_ + unit];
          return clipped(0, sum(gate, unit) + (peephole == 0 ? 0 : peephole * cell));
        };
        const double admit = open(0);
        cell = (layer_.cell == ir::Cell::CoupledLstm ? 1 - admit : open(2)) * cell + admit * clipped(1, sum(3, unit));
        state[unit] = open(1) * activate(layer_.activations[2], cell);
      } else {
        const double keep = clipped(0, sum(0, unit));
        const double kept = layer_.cell == ir::Cell::Gru
                                ? clipped(0, sum(1, unit)) * (recall(2, unit, hidden) + vectors_[2 * width_ + unit])
                                : recall(2, unit, reset);
        state[unit] = (1 - keep) * clipped(1, inputs[2 * width_ + unit] + kept) + keep * hidden[unit];
      }
    }
  }

 private:
  double recall(int64_t gate, int64_t unit, const Vector& hidden) const {
    return std::transform_reduce(hidden.begin(), hidden.end(), weights_.begin() + (gate * width_ + unit) * pitch_, 0.0);
  }

  double clipped(size_t activation, double x) const {
    if (layer_.clip) x = std::min<double>(std::max<double>(x, -*layer_.clip), *layer_.clip);
    return activate(layer_.activations.at(activation), x);
  }

  const ir::Recurrence& layer_;
  int64_t width_;
  int64_t pitch_;
  Vector weights_;
  Vector vectors_;
};

}  // namespace

void run(const ir::Recurrence& recurrence, const Operands& in) {
  const int64_t steps = in.shapes[0][1];
  const int64_t directions = in.shape[2];
  const int64_t width = in.shape[3];
  const int64_t all_gates = recurrence.gates() * width;
  const int64_t all_states = recurrence.states() * width;
  std::memset(in.output, 0, element_count(in.shape) * size_of(in.type));
  for (int64_t number = 0; number < directions; ++number) {
    const Direction direction(recurrence, in, number);
    for (int64_t row = 0; row < in.shapes[1][0]; ++row) {
      const bool is_packed = recurrence.is_packed;
      const int64_t length = in.positions(2)[is_packed ? 3 * row + 2 : row];
      const int64_t first_input = is_packed ? in.positions(2)[3 * row] : row * steps;
      const int64_t first_result = is_packed ? first_input : row * in.shape[1];
      const int64_t last_states = steps + (is_packed ? row * recurrence.states() : first_result);
      Vector state = in.reals(1, (row * directions + number) * all_states, all_states);
      const auto store = [&](int64_t entry, int64_t part) {
        in.store(std::span(state).subspan(part * width, width), (entry * directions + number) * width);
      };
      for (int64_t done = 0; done < length; ++done) {
        const int64_t step = number < recurrence.first_reversed ? done : length - 1 - done;
        direction.advance(state, in.reals(0, ((first_input + step) * directions + number) * all_gates, all_gates));
        store(first_result + step, 0);
      }
      for (int64_t part = 0; length > 0 && part < recurrence.states(); ++part) store(last_states + part, part);
    }
  }
}

}  // namespace lw::reference
