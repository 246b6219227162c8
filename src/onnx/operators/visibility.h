// Which keys a query sees, for the operators that are a whole attention.
#pragma once

#include "onnx/operators/common.h"

namespace lw::onnx {

struct Visibility {
  std::optional<Value> mask;        // bool, or a term; in the shape of the scores
  std::optional<Value> key_counts;  // int64 [batch]
  std::optional<Expr> past;  // the keys before the first query; without it, the queries are the last counted keys
  int64_t behind = -1;       // how far a query sees; -1 for no limit
  int64_t ahead = -1;

  bool can_hide_every_key() const { return mask || key_counts || behind >= 0; }
};

// Adds -inf to the scores of hidden keys, so a NaN stays one. With `marks_nan`, that of a visible key becomes +inf: the
// softmax is NaN all the same, and the rows that see no key are then those with no score above -inf.
Value hide_keys(Builder& b, Value scores, const Visibility& visibility, bool marks_nan);

// Softmax over the keys, and zeros for a query that sees none. fuse_attention knows this form.
Value attention_weights(Builder& b, Value scores, const Visibility& visibility, DType precision);

// cap * tanh(score / cap), where the cap is positive.
Value soft_capped(Builder& b, Value scores, double cap);

}  // namespace lw::onnx
