// A Loop whose rounds each reduce a stretch of gathered rows, as PyTorch exports EmbeddingBag.
#pragma once

#include "onnx/lowerer.h"

namespace lw::onnx {

// All the rounds at once, or nothing if the loop is of another kind.
std::optional<ir::Value> lower_bag_loop(ir::Builder& b, const Node& loop, const Scope& scope);

}  // namespace lw::onnx
