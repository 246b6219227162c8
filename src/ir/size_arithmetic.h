// A BodyBuilder folds integer arithmetic only where no sizes at all could make it wrap. That leaves out most products
// of sizes, above all in int32, in which tf2onnx writes shapes. This folds those that the graph shows to be small
// enough.
#pragma once

#include "ir/builder.h"

namespace lw::ir {

// `x` as a tensor of known integers where that is possible, and otherwise `x` itself.
Value fold_sizes(Builder& b, Value x);

}  // namespace lw::ir
