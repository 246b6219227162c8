// What the cases are built from.
#pragma once

#include "engine/cases.h"

namespace lw::test {

using Values = std::vector<ir::Value>;
using Scalars = std::span<const ir::Scalar>;

ir::Value relu(ir::Builder& b, ir::Value x);
ir::Value gelu(ir::Builder& b, ir::Value x);
ir::Value linear(ir::Builder& b, ir::Value x, int64_t width);
ir::Value conv(ir::Builder& b, ir::Value x, int64_t filters, const ir::Window& window, int64_t groups = 1);
ir::Window square(int64_t size, int64_t stride);

// Channels-first axes over channels-last memory, as between two convolutions.
ir::Value images(ir::Builder& b, int64_t channels);

ir::Value layer_norm(ir::Builder& b, ir::Value x);
ir::Value heads_of(ir::Builder& b, ir::Value x, int64_t features);
ir::Value scores_of(ir::Builder& b, ir::Value q, ir::Value k);

}  // namespace lw::test
