// How TMA is to read an operand. It rounds float32 to TF32 on the way.
#pragma once

#include "cuda/operands.h"

namespace lw::cuda {

// Whether it can read the view in boxes: it has elements, and no row stands for several.
bool suits_tma(const BoundView& view);

// Boxes of `rows` along axis 2 by `row_bytes`. Another axis whose stride is 0 has one entry.
kernels::TensorMap map_boxes(const BoundView& view, const plan::Frame& frame, int rows, int row_bytes);

// The windows of a convolution whose corners TMA visits. With `shares_taps`, each pixel of a padded line is one.
struct Windows {
  Windows(const BoundGemm& convolution, bool shares_taps);

  bool suit_tma = true;
  std::vector<int> lower;  // width first, as the rest
  std::vector<int> upper;
  std::vector<unsigned> steps{1};  // also along the channels and the images
};

kernels::TensorMap map_windows(const BoundView& images, const Windows& windows, const plan::Frame& frame, int rows,
                               int row_bytes);

}  // namespace lw::cuda
