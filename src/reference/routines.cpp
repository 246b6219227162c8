#include "reference/routines.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "reference/routine_operands.h"

namespace lw::reference {
namespace {

using ir::Number;

bool is_less(DType type, Number a, Number b) {
  if (is_float(type)) return !std::isnan(a.real) && (a.real < b.real || std::isnan(b.real));
  if (type == DType::UInt64) return static_cast<uint64_t>(a.integer) < static_cast<uint64_t>(b.integer);
  return a.integer < b.integer;
}

void run(const ir::Sort& sort, const Operands& in) {
  const int64_t n = in.shapes[0][1];
  const int64_t k = in.shape[1];
  std::vector<Number> keys(n);
  std::vector<int32_t> order(n);
  for (int64_t row = 0; row < in.shape[0]; ++row) {
    for (int64_t i = 0; i < n; ++i) keys[i] = ir::load_element(in.data[0], in.type, row * n + i);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + k, [&](int32_t a, int32_t b) {
      if (is_less(in.type, keys[a], keys[b])) return !sort.descending;
      return is_less(in.type, keys[b], keys[a]) ? sort.descending : a < b;
    });
    std::copy_n(order.begin(), k, static_cast<int32_t*>(in.output) + row * k);
  }
}

void run(const ir::Scatter& scatter, const Operands& in) {
  const int64_t n = in.shapes[1][1];
  const int64_t width = in.shape[2];
  std::memcpy(in.output, in.data[0], element_count(in.shape) * size_of(in.type));
  for (int64_t update = 0; update < in.shape[0] * n; ++update) {
    const int32_t target = in.positions(1)[update];
    for (int64_t i = 0; target >= 0 && i < width; ++i) {
      const int64_t to = (update / n * in.shape[1] + target) * width + i;
      Number value = ir::load_element(in.data[2], in.type, update * width + i);
      if (scatter.combine)
        value = ir::compute(*scatter.combine, in.type, ir::load_element(in.output, in.type, to), value);
      ir::store_elements({&value, 1}, in.output, in.type, to);
    }
  }
}

void run(const ir::DoubleMatMul& /*matmul*/, const Operands& in) {
  const int64_t k = in.shapes[0][2];
  auto* sum = static_cast<double*>(in.output);
  for (int64_t row = 0; row < in.shape[0] * in.shape[1]; ++row) {
    const std::vector<double> left = in.reals(0, row * k, k);
    for (int64_t column = 0; column < in.shape[2]; ++column) {
      const std::vector<double> right = in.reals(1, (row / in.shape[1] * in.shape[2] + column) * k, k);
      *sum++ = std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
    }
  }
}

bool overlap_passes(const float* a, const float* b, float threshold) {
  const float height = std::min(a[2], b[2]) - std::max(a[0], b[0]);
  const float width = std::min(a[3], b[3]) - std::max(a[1], b[1]);
  const float shared = height * width;
  const float both = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared;
  return height > 0 && width > 0 && both > 0 && shared / both > threshold;
}

void run(const ir::Suppress& /*suppress*/, const Operands& in) {
  const int64_t count = in.shapes[1][2];
  const int64_t most = in.shape[2];
  for (int64_t list = 0; list < in.shape[0] * in.shape[1]; ++list) {
    const int64_t row = list / in.shape[1];
    const float* boxes = static_cast<const float*>(in.data[0]) + row * in.shapes[0][1] * 4;
    const float threshold = static_cast<const float*>(in.data[2])[row];
    std::vector<int32_t> kept;
    for (const int32_t candidate : std::span(in.positions(1) + list * count, count)) {
      if (candidate < 0 || std::ssize(kept) == most) break;
      const auto hides = [&](int32_t box) { return overlap_passes(boxes + 4 * candidate, boxes + 4 * box, threshold); };
      if (std::ranges::none_of(kept, hides)) kept.push_back(candidate);
    }
    kept.resize(most, -1);
    std::ranges::copy(kept, static_cast<int32_t*>(in.output) + list * most);
  }
}

}  // namespace

void run_routine(const plan::Plan& plan, const plan::Routine& routine, const plan::Frame& frame) {
  Operands in{plan.buffers[routine.operands[0]].dtype,
              {},
              {},
              frame.buffers[routine.output],
              evaluate(routine.shape, frame.sizes)};
  if (element_count(in.shape) == 0) return;
  for (const plan::BufferId operand : routine.operands) in.data.push_back(frame.buffers[operand]);
  for (const ir::Dims& shape : routine.shapes) in.shapes.push_back(evaluate(shape, frame.sizes));
  std::visit([&](const auto& kind) { run(kind, in); }, routine.kind);
}

}  // namespace lw::reference
