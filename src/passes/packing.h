// Lets requests of different lengths share a batch, with no padding between them.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace lw::passes {

// An axis that holds the tokens of all sequences, one sequence after another. A model has one for each size that it
// derives from its length, as by a stride.
struct RaggedAxis {
  ir::Expr length;    // of one sequence; its only size is the length of that sequence's inputs
  int64_t spare = 0;  // further tokens after each sequence, which keep a convolution's windows off the next

  bool operator==(const RaggedAxis&) const = default;
};

// An input of int32 that describes a ragged axis. Surplus tokens and sequences repeat real ones, except in the bounds.
struct PackingTable {
  enum class Kind : uint8_t {
    Tokens,     // [2, tokens]: each token's sequence, and its position in that
    Sequences,  // [3, sequences]: each sequence's first token, its length, and the real sequence that it stands for
    Bounds,     // [sequences + 1]: the first tokens again, where surplus sequences are empty; then the end of the last
  };
  Kind kind = Kind::Tokens;
  size_t axis = 0;

  bool operator==(const PackingTable&) const = default;
};

// Which requests a packed graph serves, in terms of their sizes, and what it must be told of a batch.
struct PackingTerms {
  ir::Expr length;
  ir::Dims guards;               // none may be 0
  std::vector<RaggedAxis> axes;  // the first is that of the inputs
  std::vector<PackingTable> tables;
  bool pads_pairs = false;  // some work grows with the sequences times the square of the longest
};

struct SequenceGraph {
  ir::Graph graph;
  PackingTerms terms;
};

// The graph with `row_sizes` at 1 and all its other sizes equal, which is one length and its only size. Where a formula
// branches on that, it takes the branch of a usual length.
SequenceGraph for_one_sequence(const ir::Graph& graph, const std::vector<int>& row_sizes);

// Nothing if a primitive cannot be packed, as a sort along the sequence cannot.
//
// The result's sizes are the number of sequences and then, for each ragged axis, the tokens of all sequences together
// and the length of the longest, in blocks. Each may be larger than a batch needs. Its inputs are the model's, each
// with one sequence's part after another's, and then the tables. Outputs lie as inputs do.
std::optional<SequenceGraph> pack_sequences(const SequenceGraph& one_sequence);

}  // namespace lw::passes
