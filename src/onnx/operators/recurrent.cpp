// Recurrent layers. One matmul projects the inputs of all steps, and an ir::Recurrence does the rest.
#include <algorithm>

#include "onnx/operators/lengths.h"
#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

using Kind = ir::Activation::Kind;

enum Input : uint8_t { kX, kInputWeights, kStateWeights, kBias, kLengths, kInitialHidden, kInitialCell, kPeepholes };

struct NamedActivation {
  std::string_view name;
  ir::Activation with_defaults;
  int parameters = 0;
};

constexpr std::array<NamedActivation, 11> kActivations{{
    {"affine", {Kind::Affine}, 2},
    {"elu", {Kind::Elu, 1}, 1},
    {"hardsigmoid", {Kind::HardSigmoid, 0.2F, 0.5F}, 2},
    {"leakyrelu", {Kind::LeakyRelu, 0.01F}, 1},
    {"relu", {Kind::Relu}},
    {"scaledtanh", {Kind::ScaledTanh}, 2},
    {"sigmoid", {Kind::Sigmoid}},
    {"softplus", {Kind::Softplus}},
    {"softsign", {Kind::Softsign}},
    {"tanh", {Kind::Tanh}},
    {"thresholdedrelu", {Kind::ThresholdedRelu, 1}, 1},
}};

// Of all directions. Each takes its parameters from the front of what is left of the two lists.
std::vector<ir::Activation> read_activations(Call& call) {
  std::vector<float> alphas = call.has("activation_alpha") ? call.reals("activation_alpha") : std::vector<float>();
  std::vector<float> betas = call.has("activation_beta") ? call.reals("activation_beta") : std::vector<float>();
  const auto take = [](std::vector<float>& list, float& parameter) {
    if (list.empty()) return;
    parameter = list.front();
    list.erase(list.begin());
  };
  std::vector<ir::Activation> activations;
  for (const std::string_view name : call.strings("activations")) {
    const auto is_it = [&](const NamedActivation& known) {
      return std::ranges::equal(known.name, name, {}, {}, [](unsigned char letter) { return std::tolower(letter); });
    };
    const auto* const known = std::ranges::find_if(kActivations, is_it);
    if (known == kActivations.end()) fail(ErrorKind::Unsupported, "the activation {} is not supported", quote(name));
    ir::Activation& activation = activations.emplace_back(known->with_defaults);
    if (known->parameters > 0) take(alphas, activation.alpha);
    if (known->parameters > 1) take(betas, activation.beta);
  }
  return activations;
}

class Layer {
 public:
  Layer(Builder& b, Call& call, ir::Cell cell)
      : b_(b),
        call_(call),
        is_batch_first_(call.flag("layout")),
        x_(batch_first(call.input(kX))),
        rows_(b.shape(x_)[0]),
        steps_(b.shape(x_)[1]),
        width_(shape_of_rank(b, call.input(kStateWeights), "R", 3, 3)[2]),
        dtype_(widened(b.dtype(x_))),
        recurrence_{cell} {
    if (call.has("hidden_size")) require_equal(b, "the width of R", width_, call.integer("hidden_size"));
    const int64_t widest = ir::Recurrence::kMostStateBytes / static_cast<int64_t>(size_of(dtype_));
    if (!is_float(dtype_) || width_.constant().value_or(INT64_MAX) > widest)
      fail(ErrorKind::Unsupported, "it must have a fixed number of floats for its state, up to {}", widest);
    const std::string_view order = call.choice("direction", {"forward", "reverse", "bidirectional"});
    directions_ = order == "bidirectional" ? 2 : 1;
    recurrence_.first_reversed = order == "reverse" ? 0 : 1;
    if (call.has("clip")) recurrence_.clip = static_cast<float>(call.real("clip"));
    all_gates_ = width_ * recurrence_.gates();
  }

  Value lower() const {
    const std::vector<Value> operands{projected_inputs(), initial_states(), lengths(), state_weights(), vectors()};
    const Value all = cast(b_, in_both_directions(operands), b_.dtype(x_));
    for (int64_t state = 0; state < recurrence_.states(); ++state) {
      const Value last = drop_axes(b_, ir::slice(b_, all, 1, steps_ + state, 1), {1});
      call_.set_output(1 + state, batch_first(last));
    }
    const Value sequences = ir::slice(b_, all, 1, 0, steps_);
    return is_batch_first_ ? sequences : ir::transpose(b_, sequences, {1, 2, 0, 3});
  }

 private:
  // Or back.
  Value batch_first(Value x) const {
    shape_of_rank(b_, x, "an input or initial state", 3, 3);
    return is_batch_first_ ? x : ir::transpose(b_, x, {1, 0, 2});
  }

  Value with_shape(Value given, std::string_view what, const Dims& shape) const {
    const auto rank = static_cast<int>(shape.size());
    const Dims own = shape_of_rank(b_, given, what, rank, rank);
    for (int axis = 0; axis < rank; ++axis) require_equal(b_, text("a size of {}", what), own[axis], shape[axis]);
    if (b_.dtype(given) != b_.dtype(x_))
      fail(ErrorKind::InvalidModel, "{} is {}, and X is {}", what, name_of(b_.dtype(given)), name_of(b_.dtype(x_)));
    return b_.map(shape, [&](MapBuilder& m, const Dims& i) { return m.load(given, i); });
  }

  // An input of [directions, shape...], or zeros if it is left out.
  Value parameter(Input position, std::string_view what, const Dims& shape) const {
    const Dims whole = joined({{directions_}, shape});
    if (position > kStateWeights && !call_.has_input(position)) return ir::fill(b_, whole, 0, b_.dtype(x_));
    return with_shape(call_.input(position), what, whole);
  }

  Value biases() const { return cast(b_, parameter(kBias, "B", {all_gates_ * 2}), dtype_); }

  Value projected_inputs() const {
    const Expr features = b_.shape(x_)[2];
    const Value weights =
        reshape(b_, parameter(kInputWeights, "W", {all_gates_, features}), {all_gates_ * directions_, features});
    const Dims shape{rows_, steps_, directions_, all_gates_};
    const Value sums = reshape(b_, ir::matmul(b_, x_, ir::transpose(b_, weights, {1, 0})), shape);
    const Value both = biases();
    // A Gru resets its last gate's recurrent bias along with the state.
    const Expr summed = recurrence_.cell == ir::Cell::Gru ? width_ * 2 : all_gates_;
    const Value bias = b_.map({directions_, all_gates_}, [&](MapBuilder& m, const Dims& i) {
      return m.load(both, i) + m.load(both, {i[0], all_gates_ + i[1]}, m.condition(less(i[1], summed)));
    });
    return binary(b_, Op::Add, cast(b_, sums, dtype_), bias);
  }

  Value initial_states() const {
    const Dims shape{rows_, directions_, width_};
    std::vector<Value> states;
    for (int64_t state = 0; state < recurrence_.states(); ++state) {
      const size_t position = kInitialHidden + state;
      const Value given = call_.has_input(position)
                              ? with_shape(batch_first(call_.input(position)), "an initial state", shape)
                              : ir::fill(b_, shape, 0, dtype_);
      states.push_back(reshape(b_, cast(b_, given, dtype_), {rows_, directions_, 1, width_}));
    }
    return ir::concat(b_, states, 2);
  }

  Value lengths() const {
    if (!call_.has_input(kLengths))
      return b_.map({rows_}, [&](MapBuilder& m, const Dims& /*i*/) { return m.index(steps_, DType::Int32); });
    const Value given = bounded_input(b_, call_, kLengths, steps_);
    require_equal(b_, "the number of lengths", shape_of_rank(b_, given, "sequence_lens", 1, 1)[0], rows_);
    return cast(b_, ir::slice(b_, given, 0, 0, rows_), DType::Int32);
  }

  Value state_weights() const {
    const Value weights = cast(b_, parameter(kStateWeights, "R", {all_gates_, width_}), dtype_);
    return ir::pad(b_, weights, Dims(3), {0, 0, mod(-width_, 4)}, ir::fill(b_, {}, 0, dtype_));
  }

  Value vectors() const {
    const Dims shape{directions_, 3, width_};
    if (recurrence_.is_lstm()) return reshape(b_, cast(b_, parameter(kPeepholes, "P", {width_ * 3}), dtype_), shape);
    if (recurrence_.cell != ir::Cell::Gru) return ir::fill(b_, shape, 0, dtype_);
    return reshape(b_, ir::slice(b_, biases(), 1, all_gates_, all_gates_), shape);
  }

  ir::Recurrence in_direction(int64_t direction) const {
    ir::Recurrence own = recurrence_;
    if (own.cell != ir::Cell::Plain) own.activations[0] = {Kind::Sigmoid};
    if (!call_.has("activations")) return own;
    const std::vector<ir::Activation> all = read_activations(call_);
    const int64_t count = std::max<int64_t>(own.gates() - 1, 1);
    // ONNX's default for RNN lists two whatever the direction.
    if (std::ssize(all) != 2 * count) check_count("activations", all.size(), count * directions_);
    std::copy_n(all.begin() + direction * count, count, own.activations.begin());
    return own;
  }

  Value in_both_directions(const std::vector<Value>& operands) const {
    const Dims shape{rows_, steps_ + recurrence_.states(), directions_, width_};
    if (in_direction(0) == in_direction(directions_ - 1)) return b_.add(in_direction(0), operands, dtype_, shape);
    std::vector<Value> results;
    for (const int64_t direction : {0, 1}) {
      std::vector<Value> own = operands;
      for (const auto& [operand, axis] : {std::pair(0, 2), {1, 1}, {3, 0}, {4, 0}})
        own[operand] = ir::slice(b_, own[operand], axis, direction, 1);
      ir::Recurrence recurrence = in_direction(direction);
      recurrence.first_reversed = 1 - direction;
      results.push_back(b_.add(recurrence, own, dtype_, with(shape, 2, 1)));
    }
    return ir::concat(b_, results, 2);
  }

  Builder& b_;
  Call& call_;
  bool is_batch_first_;
  Value x_;
  Expr rows_;
  Expr steps_;
  Expr width_;
  DType dtype_;
  ir::Recurrence recurrence_;
  int64_t directions_ = 1;
  Expr all_gates_;
};

Value lower_rnn(Builder& b, Call& call) { return Layer(b, call, ir::Cell::Plain).lower(); }

Value lower_gru(Builder& b, Call& call) {
  return Layer(b, call, call.flag("linear_before_reset") ? ir::Cell::Gru : ir::Cell::GruResetFirst).lower();
}

Value lower_lstm(Builder& b, Call& call) {
  return Layer(b, call, call.flag("input_forget") ? ir::Cell::CoupledLstm : ir::Cell::Lstm).lower();
}

constexpr Operator kRecurrentOperators[] = {
    {"GRU", lower_gru},
    {"LSTM", lower_lstm},
    {"RNN", lower_rnn},
};

}  // namespace

Family recurrent_operators() { return kRecurrentOperators; }

}  // namespace lw::onnx
