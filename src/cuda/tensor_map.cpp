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
        row_elements(row_bytes / size_of(view.dtype)) {
    sizes[0] = view.shape[3];
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      const auto stride = static_cast<cuuint64_t>(view.strides[2 - axis]) * size_of(view.dtype);
      sizes.at(axis + 1) = stride == 0 ? 1 : view.shape[2 - axis];
      strides.at(axis) = std::max<cuuint64_t>(stride, 16);
    }
  }

  CUtensorMapDataType type;
  CUtensorMapSwizzle swizzle;
  cuuint32_t row_elements;
  std::array<cuuint64_t, 4> sizes{};
  std::array<cuuint64_t, 3> strides{};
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

Windows::Windows(const BoundGemm& convolution, bool shares_taps) : lower(), upper(), strides() {
  for (size_t i = 0; i < 2; ++i) {
    const size_t axis = 1 - i;
    const int64_t span = (convolution.right.shape[axis + 1] - 1) * convolution.conv.value().dilations.at(axis);
    lower.at(i) = -convolution.pads_before[axis];
    upper.at(i) = convolution.pads_after[axis] - (shares_taps && i == 0 ? 0 : span);
    strides.at(i) = convolution.conv.value().strides.at(axis);
    reach = std::max(reach, span);
  }
}

bool Windows::suit_tma() const {
  const auto fits_a_byte = [](int64_t offset) { return offset >= INT8_MIN && offset <= INT8_MAX; };
  return std::ranges::all_of(lower, fits_a_byte) && std::ranges::all_of(upper, fits_a_byte) && reach <= UINT8_MAX &&
         std::ranges::max(strides) <= 8;
}

kernels::TensorMap map_windows(const BoundView& images, const Windows& windows, const plan::Frame& frame, int rows,
                               int row_bytes) {
  const Layout layout(images, row_bytes);
  const std::array lower{static_cast<int>(windows.lower[0]), static_cast<int>(windows.lower[1])};
  const std::array upper{static_cast<int>(windows.upper[0]), static_cast<int>(windows.upper[1])};
  const std::array<cuuint32_t, 4> steps{1, static_cast<cuuint32_t>(windows.strides[0]),
                                        static_cast<cuuint32_t>(windows.strides[1]), 1};
  CUtensorMap map{};
  check(driver().cuTensorMapEncodeIm2col(&map, layout.type, 4, images.address(frame), layout.sizes.data(),
                                         layout.strides.data(), lower.data(), upper.data(), layout.row_elements, rows,
                                         steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, layout.swizzle,
                                         CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        kDescribe);
  return std::bit_cast<kernels::TensorMap>(map);
}

}  // namespace lw::cuda
