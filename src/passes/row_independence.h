// Proves that a model treats each entry of its first axis as it would treat that entry alone.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace lw::passes {

// Where rows are independent, a request may be split along the first axis, and requests may be joined along it. The
// proof holds for requests whose inputs with rows all have the same number of them, which is at least 1. Every output
// then has as many, on its first axis.
struct RowIndependence {
  std::vector<bool> inputs_with_rows;  // by input; the others are shared by all rows. Empty without a proof.
  std::vector<int> sizes;              // the ids of the free sizes that count the rows
  std::string obstacle;                // why there is no proof, for people

  bool holds() const { return !inputs_with_rows.empty(); }
};

// The graph has no dead nodes.
RowIndependence prove_rows_independent(const ir::Graph& graph);

}  // namespace lw::passes
