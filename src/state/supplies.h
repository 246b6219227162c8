// The inputs that follow from a session's lengths, as tensors for a model's own plans and as formulas for paged ones.
#pragma once

#include "ir/builder.h"
#include "state/layout.h"

namespace lw::state {

template <typename Size>
struct Lengths {
  Size past{};      // in the cache
  Size fresh{};     // in the request
  Size encoded{};   // by the encoder
  Size position{};  // of the first fresh token. It is more than `past` where a model drops old ones
};

Tensor supplied_tensor(Supply supply, const TensorInfo& declared, const Lengths<int64_t>& lengths);
ir::Value supplied_value(ir::Builder& b, Supply supply, const TensorInfo& declared, const Lengths<ir::Expr>& lengths);

}  // namespace lw::state
