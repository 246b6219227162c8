// The primitives that are no formula of their indices. Each has a kernel of its own, and reads its operands row-major.
//
// The first axis of their operands and results counts rows, which know nothing of each other. Only the last operands,
// where a routine has shared ones, are the same for all rows. Positions are int32.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "ir/op.h"

namespace lw::ir {

// [rows, n] gives [rows, k]: the positions of the first k elements in order, where k is at most n. Equal elements keep
// their order, and NaN counts as larger than any number.
struct Sort {
  bool descending = false;
  bool operator==(const Sort&) const = default;
};

// Data [rows, m, width], with updates [rows, n, width] applied one after the other at targets [rows, n]. A target is
// below m, and a negative one drops its update. An update replaces what is there, unless there is a `combine`. A
// fourth operand is then the ascending Sort of the targets, unless updates may be combined in any order.
struct Scatter {
  std::optional<Op> combine;  // Add, Mul, Min or Max
  bool is_ordered = true;
  bool operator==(const Scatter&) const = default;
};

// Greedy non-maximum suppression of float32 boxes [rows, n, 4], each its low corner and then its high one. Each list
// of candidates [rows, lists, c] holds positions of boxes, and from its first -1 on nothing else. A candidate is kept
// unless its intersection over union with a kept one passes the row's threshold [rows]. The result [rows, lists, k] is
// the first k that are kept, then -1.
struct Suppress {
  bool operator==(const Suppress&) const = default;
};

// As ONNX's recurrent layers define them.
struct Activation {
  enum class Kind : uint8_t {
    Sigmoid,
    Tanh,
    Relu,
    Affine,
    LeakyRelu,
    ThresholdedRelu,
    ScaledTanh,
    HardSigmoid,
    Elu,
    Softsign,
    Softplus
  };

  Kind kind = Kind::Tanh;
  float alpha = 0;
  float beta = 0;

  bool operator==(const Activation&) const = default;
};

// A coupled LSTM forgets as much as it admits. A GRU resets its state after multiplying it, or else first.
enum class Cell : uint8_t { Plain, Lstm, CoupledLstm, Gru, GruResetFirst };

// The steps of an RNN, an LSTM or a GRU, in float32 or float64, with the gates in ONNX's order. It takes:
//   the inputs' share of each gate, with the biases   [rows, steps, directions, gates * width]
//   the initial hidden state, then an LSTM's cell     [rows, directions, states, width]
//   int32 lengths, of at most `steps`                 [rows]
//   shared: the recurrent weights, filled with zeros  [directions, gates * width, width rounded up to 4]
//   shared: peepholes, or a Gru's recurrent biases    [directions, 3, width]
// It gives [rows, steps + states, directions, width]: each step's hidden state, or zeros past the row's length, and
// then the last states, which are zeros for a row of no steps.
//
// Packed, the rows' steps lie one after another in a single row of the first operand. In place of the lengths it takes
// [rows, 3]: a row's first step, its count of steps, and its length. It gives [1, steps + rows * states, directions,
// width], with all the last states at the end. A step that belongs to no row gets no result.
struct Recurrence {
  static constexpr int64_t kMostStateBytes = 16000;  // of a row, so that four fit in any GPU's shared memory

  Cell cell = Cell::Plain;
  std::array<Activation, 3> activations;
  std::optional<float> clip;
  int64_t first_reversed = 1;  // the directions from this one on run from the last step
  bool is_packed = false;

  bool is_lstm() const { return cell == Cell::Lstm || cell == Cell::CoupledLstm; }
  int64_t states() const { return is_lstm() ? 2 : 1; }
  int64_t gates() const { return cell == Cell::Plain ? 1 : 2 + states(); }

  bool operator==(const Recurrence&) const = default;
};

// A fast Fourier transform in float32. It takes [rows, samples, 1 or 2], real or complex, and the shared powers
// [length, 2] of a root of unity, whose sign gives the direction. Missing samples are zeros. It gives the first bins,
// as [rows, bins, 2].
struct Fourier {
  // The factors that the kernel takes a length apart into; none if it does not serve that length.
  static std::vector<int64_t> radices_of(int64_t length) {
    constexpr int64_t kLongest = 4096;  // twice in shared memory
    std::vector<int64_t> radices;
    if (length < 2 || length > kLongest) return radices;
    // An odd radix first spreads its results over the banks.
    for (const int64_t radix : {13, 11, 7, 5, 3, 4, 2}) {
      for (; length % radix == 0; length /= radix) radices.push_back(radix);
    }
    return length == 1 ? radices : std::vector<int64_t>();
  }

  bool operator==(const Fourier&) const = default;
};

// [rows, m, k] by [rows, n, k] gives [rows, m, n], in float64.
struct DoubleMatMul {
  bool operator==(const DoubleMatMul&) const = default;
};

}  // namespace lw::ir
