// Where the values of one sequence's graph lie in the packed graph that is being built, and how formulas read them.
//
// A value with an axis of tokens gets those of all sequences on it, so row-wise work sees one long list. Any other gets
// a new first axis of sequences. Formulas read positions and lengths from the tables, and stay within their sequence.
// What no kernel can do on such a list is done padded: each sequence has a row, as long as the longest.
#pragma once

#include "passes/ragged_axes.h"

namespace lw::passes {

struct CannotPack : std::exception {};

inline void need(bool condition) {
  if (!condition) throw CannotPack();
}

struct Packed {
  enum class Each : uint8_t {
    Batch,  // the same for all sequences
    Sequence,
    Token,
    Pair,  // of tokens, as a mask is. Unless it is padded, it is computed where it is read.
  };
  Each each = Each::Batch;
  int axis = 0;  // of the tokens
  RaggedAxes::Id ragged = 0;
  ir::Value value = 0;
  std::optional<ir::Value> padded;  // where it was computed so. It holds nothing of use for a surplus sequence.
};

// Where an element lies in its batch.
struct Place {
  struct Token {
    RaggedAxes::Id ragged = 0;
    ir::Expr position;  // in the sequence
    ir::Expr in_batch;
  };
  ir::Expr sequence;
  std::vector<Token> tokens;  // its own
  bool is_padded = false;
};

// A `value` is one of the sequence's graph. What these give is in the packed one. They throw CannotPack.
class PackedValues {
 protected:
  explicit PackedValues(const ir::Graph& graph) : graph_(graph), axes_(b_), packed_(graph.size()) {}

  RaggedAxes::Id axis_of(const ir::Expr& size);

  Packed classify(const ir::Node& node);

  ir::Dims shape_of(ir::Value value) const;

  bool has_tokens_on(ir::Value value, int axis) const;

  std::vector<ir::Value> values_of(std::span<const ir::Value> operands) const;

  // Turns the index of a packed element into the one that it has in its own sequence.
  Place locate(ir::MapBuilder& m, ir::Dims& index, const std::vector<int>& token_axes, RaggedAxes::Id ragged);

  // A map in the layout of `value`. `element` gets the index that an element has in its own sequence.
  ir::Value map_like(ir::Value value,
                     const std::function<ir::Scalar(ir::MapBuilder&, const Place&, const ir::Dims&)>& element);

  ir::Scalar load(ir::MapBuilder& m, const Place& place, ir::Value value, ir::Dims at,
                  std::optional<ir::Scalar> mask = {});

  // The sequence's lengths become further variables of the body.
  ir::Scalar compute(ir::MapBuilder& m, const Place& place, ir::Body body, std::span<const ir::Value> operands,
                     ir::Dims index, std::optional<ir::Scalar> mask = {});

  // Whether each sequence's part lies in one piece, as it does in a port. With channels first it does not.
  bool is_contiguous(ir::Value value) const;

  // A row for each token, though a sequence's rows hold its elements in their own order.
  ir::Dims port_shape(ir::Value value) const;

  ir::Value from_port(ir::Value value);

  ir::Value to_port(ir::Value value);

  ir::Dims padded_shape(ir::Value value);

  // Past a sequence's end, and all through a surplus one, it has `padding`.
  ir::Value padded_with(ir::Value value, ir::Number padding);

  // The value in its usual layout, of which a pair has none.
  ir::Value from_padded(ir::Value value, ir::Value padded);

  static constexpr int kMostInlinedPairs = 200;

  const ir::Graph& graph_;
  ir::Builder b_;
  RaggedAxes axes_;
  std::vector<Packed> packed_;  // by value
  int fuel_ = 0;
  bool pads_pairs_ = false;

 private:
  // Kernels are tuned on tables of zeros, with which no formula of a length can be trusted.
  static void clamp_data_indices(ir::MapBuilder& m, ir::Dims& at, const ir::Dims& shape);

  ir::Scalar load_padded(ir::MapBuilder& m, const Place& place, ir::Value value, const ir::Dims& own,
                         std::optional<ir::Scalar> mask);

  ir::Dims own_shape(ir::MapBuilder& m, const Place& place, ir::Value value);
};

}  // namespace lw::passes
