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

struct BoundGemm {
  BoundGemm(const plan::Plan& plan, const plan::Gemm& gemm, const plan::Sizes& sizes);

  std::optional<ir::Conv> conv;
  std::optional<plan::Quantization> quantization;
  BoundView left;
  BoundView right;
  Shape shape;
  Shape pads_before;
  Shape pads_after;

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
