// Lets requests of different lengths share a batch, with no padding between them.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace lw::passes {

// Which requests a packed graph serves, in terms of their sizes.
struct PackingTerms {
  ir::Expr length;
  ir::Dims guards;  // none may be 0
};

struct OneSequence {
  ir::Graph graph;  // its only size is the length
  PackingTerms terms;
};

// The graph with `row_sizes` at 1 and all its other sizes equal, which is one length. Where a formula branches on that,
// it takes the branch of a usual length.
OneSequence for_one_sequence(const ir::Graph& graph, const std::vector<int>& row_sizes);

// Nothing if a primitive cannot be packed, as a convolution along the sequence cannot.
//
// The result's sizes are the tokens of all sequences together, the number of sequences, and the length of the longest.
// Each may be larger than a batch needs. Its inputs are the model's, each with one sequence's part after another's,
// then these tables of int32:
//   [2, tokens]      each token's sequence, and its position in that
//   [2, sequences]   each sequence's first token, and its length
//   [sequences + 1]  the first tokens again, where surplus sequences are empty; then the end of the last
// In the first two, surplus tokens and sequences repeat real ones. Outputs lie as inputs do.
std::optional<ir::Graph> pack_sequences(const ir::Graph& one_sequence);

}  // namespace lw::passes
