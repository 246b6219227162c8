#include "cuda/operands.h"

#include <algorithm>
#include <bit>

namespace lw::cuda {

kernels::Divisor make_divisor(int64_t value) {
  const auto divisor = static_cast<uint64_t>(std::max<int64_t>(value, 1));
  const auto shift = static_cast<unsigned>(31 + std::bit_width(divisor - 1));
  return {static_cast<unsigned>(divisor), static_cast<unsigned>(((uint64_t{1} << shift) + divisor - 1) / divisor),
          shift};
}

BoundView::BoundView(const plan::Plan& plan, const plan::View& view, const plan::Sizes& sizes)
    : buffer(view.buffer),
      dtype(plan.buffers[buffer].dtype),
      offset_bytes(evaluate(view.offset, sizes) * static_cast<int64_t>(size_of(dtype))),
      shape(evaluate(view.shape, sizes)),
      strides(evaluate(view.strides, sizes)) {}

kernels::Operand BoundView::operand(const plan::Frame& frame) const {
  return {address(frame),
          {static_cast<unsigned>(strides[0]), static_cast<unsigned>(strides[1]), static_cast<unsigned>(strides[2])}};
}

void BoundView::append_to(std::vector<int64_t>& numbers) const {
  numbers.insert(numbers.end(), shape.begin(), shape.end());
  numbers.insert(numbers.end(), strides.begin(), strides.end());
}

BoundGemm::BoundGemm(const plan::Plan& plan, const plan::Gemm& gemm, const plan::Sizes& sizes)
    : conv(gemm.conv),
      quantization(gemm.quantization),
      left(plan, gemm.left, sizes),
      right(plan, gemm.right, sizes),
      shape(evaluate(gemm.shape, sizes)),
      matrices(conv ? conv->groups : shape[0] * shape[1]),
      m(conv ? shape[0] * shape[1] * shape[2] : shape[2]),
      n(conv ? shape[3] / conv->groups : shape[3]),
      k(conv ? right.shape[1] * right.shape[2] * right.shape[3] : right.shape[3]) {
  if (!conv) return;
  const auto size = [&](const ir::Expr& e) { return evaluate(e, sizes); };
  Shape taps{right.shape[1], right.shape[2]};
  if (const std::optional<ir::Depth>& depth = conv->depth) {
    axes.push_back({size(depth->planes), size(depth->result_planes), depth->taps, depth->stride, depth->dilation,
                    size(depth->pad_before), size(depth->pad_after)});
    taps[0] /= depth->taps;
  }
  for (size_t i = 0; i < taps.size(); ++i) {
    axes.push_back({left.shape[i + 1], shape[i + 1], taps[i], conv->strides.at(i), conv->dilations.at(i),
                    size(conv->pads_before.at(i)), size(conv->pads_after.at(i))});
  }
}

BoundView BoundGemm::images() const {
  BoundView view = left;
  if (axes.size() < 3) return view;
  view.shape[0] = axes[0].size;
  view.shape.insert(view.shape.begin(), shape[0] / std::max<int64_t>(axes[0].results, 1));
  view.strides.insert(view.strides.begin(), left.strides[0] * axes[0].size);
  return view;
}

Shape BoundGemm::along_axes(int64_t BoundAxis::*member) const {
  Shape values;
  for (const BoundAxis& axis : axes) values.push_back(axis.*member);
  return values;
}

}  // namespace lw::cuda
