// Tensor operations in which data decides what goes where, composed from the routines of graph.h.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace lw::ir {

// x's shape with k along `axis`: the int32 positions of the first k elements in order. k is at most the axis's size.
Value top_positions(Builder& b, Value x, int axis, const Expr& k, bool descending);

// The element of `positions` at `index`, as an index into an axis of `extent`. It is clamped and never reported.
Expr position_at(MapBuilder& m, Value positions, const Dims& index, const Expr& extent);

// As Scatter defines it.
Value scatter(Builder& b, Value data, Value targets, Value updates, std::optional<Op> combine = {});

// Suppresses among boxes [rows, n, 4], as Suppress takes them, for each list of float32 scores [rows, lists, n].
// Gives [rows, lists, most]: the positions of the boxes that are kept, best first, then -1. A box needs a score above
// `least_score`, if there is one. Both thresholds are float32 of rank 0.
Value suppress(Builder& b, Value boxes, Value scores, const Expr& most, Value most_overlap,
               std::optional<Value> least_score);

struct Selection {
  Value positions;  // int32: of the true elements in order, then any others
  Value count;      // int64 of rank 0: how many are true
};

// `flags` is a vector of bool.
Selection select_true(Builder& b, Value flags);

}  // namespace lw::ir
