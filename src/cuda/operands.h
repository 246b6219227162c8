// A plan's views and GEMMs at fixed sizes.
#pragma once

#include "codegen/kernels/parameters.cuh"
#include "plan/interpreter.h"

namespace lw::cuda {

kernels::Divisor make_divisor(int64_t value);

struct BoundView {
  BoundView(const plan::Plan& plan, const plan::View& view, const plan::Sizes& sizes);

  void* address(const plan::Frame& frame) const {
    return static_cast<std::byte*>(frame.buffers[buffer]) + offset_bytes;
  }
  kernels::Operand operand(const plan::Frame& frame) const;

  // All that can matter to the speed of reading it.
  void append_to(std::vector<int64_t>& numbers) const;

  plan::BufferId buffer;
  DType dtype;
  int64_t offset_bytes;
  Shape shape;
  Shape strides;
};

// One of a convolution's spatial axes.
struct BoundAxis {
  int64_t size;
  int64_t results;
  int64_t taps;
  int64_t stride;
  int64_t dilation;
  int64_t pad_before;
  int64_t pad_after;
};

struct BoundGemm {
  BoundGemm(const plan::Plan& plan, const plan::Gemm& gemm, const plan::Sizes& sizes);

  // Of a convolution: `left`, with the depth as an axis of its own where there is one.
  BoundView images() const;
  Shape along_axes(int64_t BoundAxis::*member) const;

  std::optional<ir::Conv> conv;
  std::optional<plan::Quantization> quantization;
  BoundView left;
  BoundView right;
  Shape shape;
  std::vector<BoundAxis> axes;  // of a convolution, outermost first

  // As `matrices` GEMMs of [m, k] by [n, k].
  int64_t matrices;
  int64_t m;
  int64_t n;
  int64_t k;
};

struct BoundAttention {
  BoundAttention(const plan::Plan& plan, const plan::Attention& attention, const plan::Sizes& sizes)
      : queries(plan, attention.queries, sizes),
        keys(plan, attention.keys, sizes),
        values(plan, attention.values, sizes),
        output(plan, attention.output, sizes) {}

  BoundView queries;
  BoundView keys;
  BoundView values;
  BoundView output;
};

}  // namespace lw::cuda
