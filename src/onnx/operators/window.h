// The attributes that convolution and pooling share.
#pragma once

#include "onnx/call.h"
#include "onnx/operators/common.h"

namespace lw::onnx {

enum class AutoPad : uint8_t { Explicit, Valid, SameUpper, SameLower };

AutoPad read_auto_pad(Call& call);

// ONNX Runtime reads an empty list as one that is left out.
Shape integers_or(Call& call, std::string_view name, Shape fallback);

// Of a convolution of x by `weights`.
Shape kernel_sizes(Builder& b, Call& call, Value x, Value weights);

// Strides, dilations and explicit pads.
ir::Window read_window(Call& call, const std::vector<int64_t>& sizes);

// The same with auto_pad applied to an input of `shape`. A stride that is longer than the window can leave the input's
// end unread: a pool's padding is then negative, and a convolution's is 0.
enum class Windowed : uint8_t { Convolution, Pool };
ir::Window read_padded_window(Call& call, const std::vector<int64_t>& sizes, const Dims& shape,
                              Windowed kind = Windowed::Convolution);

// Splits `total` between the two ends of `axis`. The odd element goes to the end for SameUpper, else to the start.
void spread_padding(ir::Window& window, size_t axis, const Expr& total, AutoPad mode);

// AveragePool of x, by the node's attributes. With `counts_overhang`, count_include_pad also counts what ceil_mode lets
// a window hang over the padding.
Value average_pool(Builder& b, Call& call, Value x, bool counts_overhang = false);

// From a window's first element to its last, inclusive.
inline int64_t reach_of(const ir::Window& window, size_t axis) {
  return (window.sizes[axis] - 1) * window.dilations[axis] + 1;
}

}  // namespace lw::onnx
