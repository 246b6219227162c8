// Steps of multi-head attention. They use the primitives that an exported model would, so one pass fuses both.
#pragma once

#include "onnx/operators/common.h"

namespace lw::onnx {

// [batch, tokens, heads * features] to [batch, heads, tokens, features], and back.
Value split_heads(Builder& b, Value x, int64_t heads);
Value merge_heads(Builder& b, Value x);

// q k^T * scale, which by default is 1 / sqrt(features). Several heads of q may share one of k.
Value attention_scores(Builder& b, Value q, Value k, std::optional<double> scale);

// weights v, likewise.
Value weigh_values(Builder& b, Value weights, Value v);

}  // namespace lw::onnx
