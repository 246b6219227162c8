// Recurrent layers, unrolled. One matmul projects the inputs of all steps, and each step adds that of the state.
#include "onnx/operators/activation.h"
#include "onnx/operators/lengths.h"
#include "onnx/operators/table.h"
#include "onnx/operators/unrolling.h"

namespace lw::onnx {
namespace {

enum Input : uint8_t { kX, kInputWeights, kStateWeights, kBias, kLengths, kInitialHidden, kInitialCell, kPeepholes };

struct State {
  Value hidden = 0;  // [batch, hidden]
  Value cell = 0;    // of an LSTM
};

// One direction of a layer.
class Cell {
 public:
  Cell(Builder& b, Call& call, int64_t gates, int64_t direction, int64_t directions,
       std::vector<std::string_view> activations)
      : b_(b), call_(call), direction_(direction), directions_(directions), activations_(std::move(activations)) {
    width_ = shape_of_rank(b, call.input(kStateWeights), "R", 3, 3)[2];
    if (call.has("hidden_size")) require_equal(b, "the width of R", width_, call.integer("hidden_size"));
    all_gates_ = width_ * gates;
  }

  const Expr& width() const { return width_; }

  // This direction's part of an input of [directions, shape...], or zeros if it is left out.
  Value parameter(Input position, std::string_view what, const Dims& shape) const {
    if (position > kStateWeights && !call_.has_input(position))
      return ir::fill(b_, shape, 0, b_.dtype(call_.input(kX)));
    return own_part(call_.input(position), what, shape);
  }

  Value own_part(Value all, std::string_view what, const Dims& shape) const {
    const Dims expected = joined({{directions_}, shape});
    const auto rank = static_cast<int>(expected.size());
    const Dims given = shape_of_rank(b_, all, what, rank, rank);
    for (int axis = 0; axis < rank; ++axis) require_equal(b_, text("a size of {}", what), given[axis], expected[axis]);
    return b_.map(shape, [&](MapBuilder& m, const Dims& i) { return m.load(all, joined({{direction_}, i})); });
  }

  // x W^T and its bias, for all steps and gates.
  Value project_inputs(Value x) const {
    const Value weights = parameter(kInputWeights, "W", {all_gates_, b_.shape(x)[2]});
    return add(ir::matmul(b_, x, ir::transpose(b_, weights, {1, 0})), ir::slice(b_, bias(), 0, 0, all_gates_));
  }

  // h R^T and its bias, for `count` gates from `first`.
  Value project_state(Value hidden, int64_t first, int64_t count) const {
    const Value weights = parameter(kStateWeights, "R", {all_gates_, width_});
    const Value rows = ir::slice(b_, weights, 0, width_ * first, width_ * count);
    const Value product = ir::matmul(b_, hidden, ir::transpose(b_, rows, {1, 0}));
    return add(product, ir::slice(b_, bias(), 0, all_gates_ + width_ * first, width_ * count));
  }

  Value gate(Value gates, int64_t first, int64_t count = 1) const {
    return ir::slice(b_, gates, b_.rank(gates) - 1, width_ * first, width_ * count);
  }

  Value activation(size_t which, Value x) const { return activate(b_, x, activations_[which]); }

  Value clipped_activation(size_t which, Value x) const {
    if (!call_.has("clip")) return activation(which, x);
    const auto limit = static_cast<float>(call_.real("clip"));
    return activation(which, activate(b_, x, "Clip", {-limit, limit}));
  }

  Value add(Value x, Value y) const { return ir::binary(b_, Op::Add, x, y); }
  Value multiply(Value x, Value y) const { return ir::binary(b_, Op::Mul, x, y); }

  State rnn_step(Value inputs, const State& state) const {
    return {clipped_activation(0, add(inputs, project_state(state.hidden, 0, 1))), state.cell};
  }

  State gru_step(Value inputs, const State& state) const {
    const bool resets_last = call_.flag("linear_before_reset");
    const Value recalled = project_state(state.hidden, 0, resets_last ? 3 : 2);
    const Value update = clipped_activation(0, add(gate(inputs, 0), gate(recalled, 0)));
    const Value reset = clipped_activation(0, add(gate(inputs, 1), gate(recalled, 1)));
    const Value kept =
        resets_last ? multiply(reset, gate(recalled, 2)) : project_state(multiply(reset, state.hidden), 2, 1);
    const Value candidate = clipped_activation(1, add(gate(inputs, 2), kept));
    const auto blend = [](Scalars in) { return (1.0 - in[0]) * in[1] + in[0] * in[2]; };
    return {ir::elementwise(b_, {update, candidate, state.hidden}, blend), state.cell};
  }

  State lstm_step(Value inputs, const State& state) const {
    const Value gates = add(inputs, project_state(state.hidden, 0, 4));
    const auto opening = [&](int64_t which, Value cell) {
      if (!call_.has_input(kPeepholes)) return clipped_activation(0, gate(gates, which));
      const Value peephole = gate(parameter(kPeepholes, "P", {width_ * 3}), which);
      return clipped_activation(0, add(gate(gates, which), multiply(peephole, cell)));
    };
    const Value admit = opening(0, state.cell);
    const Value keep =
        call_.flag("input_forget") ? map_widened(b_, admit, [](Scalar x) { return 1.0 - x; }) : opening(2, state.cell);
    const Value cell = add(multiply(keep, state.cell), multiply(admit, clipped_activation(1, gate(gates, 3))));
    return {multiply(opening(1, cell), activation(2, cell)), cell};
  }

 private:
  Value bias() const { return parameter(kBias, "B", {all_gates_ * 2}); }

  Builder& b_;
  Call& call_;
  int64_t direction_;
  int64_t directions_;
  std::vector<std::string_view> activations_;
  Expr width_;
  Expr all_gates_;
};

struct Layer {
  int64_t gates = 1;
  std::vector<std::string_view> activations;  // of one direction, by default
  State (Cell::*step)(Value, const State&) const = nullptr;
};

std::vector<std::string_view> activations_of(Call& call, const Layer& layer, int64_t direction, int64_t directions) {
  if (!call.has("activations")) return layer.activations;
  const std::vector<std::string_view> all = call.strings("activations");
  const int64_t count = std::ssize(layer.activations);
  // ONNX's default for RNN lists two whatever the direction.
  if (std::ssize(all) != 2 * count) check_count("activations", all.size(), count * directions);
  return {all.begin() + direction * count, all.begin() + (direction + 1) * count};
}

// `within` for the rows whose sequence has this step, and `beyond` for the others.
Value by_length(Builder& b, std::optional<Value> lengths, int64_t step, Value within, Value beyond) {
  if (!lengths || within == beyond) return within;
  return b.map(b.shape(within), [&](MapBuilder& m, const Dims& i) {
    return select(apply(Op::Less, static_cast<double>(step), m.load(*lengths, {i[0]})), m.load(within, i),
                  m.load(beyond, i));
  });
}

// Along a new first axis.
Value stacked(Builder& b, std::vector<Value> parts) {
  for (Value& x : parts) x = ir::reshape(b, x, joined({{1}, b.shape(x)}));
  return ir::concat(b, parts, 0);
}

Value unroll(Builder& b, Call& call, const Layer& layer) {
  const bool is_batch_first = call.flag("layout");
  const auto swapped = [&](Value x) {
    shape_of_rank(b, x, "an input or initial state", 3, 3);
    return is_batch_first ? ir::transpose(b, x, {1, 0, 2}) : x;
  };
  const Value x = swapped(call.input(kX));
  const int64_t steps = b.shape(x)[0] == 0 ? 0 : unrolled_steps(b.shape(x)[0]);
  const std::string_view order = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = order == "bidirectional" ? 2 : 1;
  std::optional<Value> lengths;
  if (call.has_input(kLengths)) {
    lengths = bounded_input(b, call, kLengths, steps);
    require_equal(b, "the number of lengths", shape_of_rank(b, *lengths, "sequence_lens", 1, 1)[0], b.shape(x)[1]);
  }

  std::vector<Value> sequences;
  std::vector<Value> last_hidden;
  std::vector<Value> last_cells;
  for (int64_t direction = 0; direction < directions; ++direction) {
    const Cell cell(b, call, layer.gates, direction, directions, activations_of(call, layer, direction, directions));
    const Dims shape{b.shape(x)[1], cell.width()};
    const Value zeros = ir::fill(b, shape, 0, b.dtype(x));
    const auto initial = [&](Input position) {
      return call.has_input(position) ? cell.own_part(swapped(call.input(position)), "an initial state", shape) : zeros;
    };
    const Value inputs = cell.project_inputs(x);
    State state{initial(kInitialHidden), layer.step == &Cell::lstm_step ? initial(kInitialCell) : zeros};
    std::vector<Value> outputs(steps);
    for (int64_t done = 0; done < steps; ++done) {
      const int64_t step = direction == 1 || order == "reverse" ? steps - 1 - done : done;
      const State next = (cell.*layer.step)(drop_axes(b, ir::slice(b, inputs, 0, step, 1), {0}), state);
      outputs[step] = by_length(b, lengths, step, next.hidden, zeros);
      state = {by_length(b, lengths, step, next.hidden, state.hidden),
               by_length(b, lengths, step, next.cell, state.cell)};
    }
    sequences.push_back(steps == 0 ? ir::fill(b, joined({{0}, shape}), 0, b.dtype(x)) : stacked(b, outputs));
    // As in ONNX Runtime, an empty sequence ends in zeros rather than in its initial state.
    if (steps == 0) state = {zeros, zeros};
    last_hidden.push_back(by_length(b, lengths, 0, state.hidden, zeros));
    last_cells.push_back(by_length(b, lengths, 0, state.cell, zeros));
  }
  call.set_output(1, swapped(stacked(b, last_hidden)));
  call.set_output(2, swapped(stacked(b, last_cells)));
  return ir::transpose(b, stacked(b, sequences), is_batch_first ? std::vector{2, 1, 0, 3} : std::vector{1, 0, 2, 3});
}

Value lower_rnn(Builder& b, Call& call) { return unroll(b, call, {1, {"Tanh"}, &Cell::rnn_step}); }
Value lower_gru(Builder& b, Call& call) { return unroll(b, call, {3, {"Sigmoid", "Tanh"}, &Cell::gru_step}); }
Value lower_lstm(Builder& b, Call& call) { return unroll(b, call, {4, {"Sigmoid", "Tanh", "Tanh"}, &Cell::lstm_step}); }

constexpr Operator kRecurrentOperators[] = {
    {"GRU", lower_gru},
    {"LSTM", lower_lstm},
    {"RNN", lower_rnn},
};

}  // namespace

Family recurrent_operators() { return kRecurrentOperators; }

}  // namespace lw::onnx
