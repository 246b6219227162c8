#include "cuda/tensor_map.h"

#include <algorithm>
#include <bit>

#include "cuda/driver.h"

namespace lw::cuda {
namespace {

// Innermost first.
struct Layout {
  Layout(const BoundView& view, int row_bytes)
      : type(view.dtype == DType::Float32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
             : is_half(view.dtype)        ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                          : CU_TENSOR_MAP_DATA_TYPE_UINT8),
        swizzle(row_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                : row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                  : CU_TENSOR_MAP_SWIZZLE_32B),
        row_elements(row_bytes / size_of(view.dtype)),
        sizes{static_cast<cuuint64_t>(view.shape.back())} {
    for (size_t axis = view.shape.size() - 1; axis-- > 0;) {
      const auto stride = static_cast<cuuint64_t>(view.strides[axis]) * size_of(view.dtype);
      sizes.push_back(stride == 0 ? 1 : view.shape[axis]);
      strides.push_back(std::max<cuuint64_t>(stride, 16));
    }
  }

  CUtensorMapDataType type;
  CUtensorMapSwizzle swizzle;
  cuuint32_t row_elements;
  std::vector<cuuint64_t> sizes;
  std::vector<cuuint64_t> strides;
};

constexpr const char* kDescribe = "describe a tensor to TMA";

}  // namespace

bool suits_tma(const BoundView& view) {
  return element_count(view.shape) > 0 && (view.strides[2] != 0 || view.shape[2] == 1);
}

kernels::TensorMap map_boxes(const BoundView& view, const plan::Frame& frame, int rows, int row_bytes) {
  const Layout layout(view, row_bytes);
  const std::array<cuuint32_t, 4> box{layout.row_elements, static_cast<cuuint32_t>(rows), 1, 1};
  const std::array<cuuint32_t, 4> steps{1, 1, 1, 1};
  CUtensorMap map{};
  check(driver().cuTensorMapEncodeTiled(&map, layout.type, 4, view.address(frame), layout.sizes.data(),
                                        layout.strides.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                        layout.swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        kDescribe);
  return std::bit_cast<kernels::TensorMap>(map);
}

Windows::Windows(const BoundGemm& convolution, bool shares_taps) {
  // The corners of all axes share 16 bits, and so do a tap's offsets.
  const int64_t range = convolution.axes.size() == 3 ? 32 : 256;
  for (auto axis = convolution.axes.rbegin(); axis != convolution.axes.rend(); ++axis) {
    const int64_t span = (axis->taps - 1) * axis->dilation;
    const int64_t last = axis->pad_after - (shares_taps && lower.empty() ? 0 : span);
    const auto fits = [&](int64_t corner) { return corner >= -range / 2 && corner < range / 2; };
    suit_tma = suit_tma && fits(-axis->pad_before) && fits(last) && span < range && axis->stride <= 8;
    lower.push_back(static_cast<int>(-axis->pad_before));
    upper.push_back(static_cast<int>(last));
    steps.push_back(static_cast<unsigned>(axis->stride));
  }
  steps.push_back(1);
}

kernels::TensorMap map_windows(const BoundView& images, const Windows& windows, const plan::Frame& frame, int rows,
                               int row_bytes) {
  const Layout layout(images, row_bytes);
  CUtensorMap map{};
  check(driver().cuTensorMapEncodeIm2col(&map, layout.type, layout.sizes.size(), images.address(frame),
                                         layout.sizes.data(), layout.strides.data(), windows.lower.data(),
                                         windows.upper.data(), layout.row_elements, rows, windows.steps.data(),
                                         CU_TENSOR_MAP_INTERLEAVE_NONE, layout.swizzle,
                                         CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        kDescribe);
  return std::bit_cast<kernels::TensorMap>(map);
}

}  // namespace lw::cuda
