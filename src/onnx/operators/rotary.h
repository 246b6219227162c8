#pragma once

#include "onnx/call.h"
#include "onnx/operators/common.h"

namespace lw::onnx {

// Each is [batch, tokens, pairs].
struct Angles {
  Value cosines;
  Value sines;
};

// Turns the first features of x [batch, heads, tokens, features], in pairs: neighbours, or one from each half.
Value rotate(Builder& b, Value x, const Angles& angles, bool is_interleaved);

// The rows at `positions` of the inputs `cosines` and the next. `source` names the positions in an error.
Angles cached_angles(Builder& b, Call& call, size_t cosines, Value positions, const std::string& source);

// int64 [batch, tokens], counting up from `first`, which is one number or one for each entry of the batch.
Value positions_from(Builder& b, Value first, const Expr& batch, const Expr& tokens);

}  // namespace lw::onnx
