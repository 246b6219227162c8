#include "onnx/operators/window.h"

namespace lw::onnx {

AutoPad read_auto_pad(Call& call) {
  if (call.has("auto_pad") && call.string("auto_pad").empty()) return AutoPad::Explicit;
  const std::string_view mode = call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  if (mode == "NOTSET") return AutoPad::Explicit;
  if (mode == "VALID") return AutoPad::Valid;
  return mode == "SAME_UPPER" ? AutoPad::SameUpper : AutoPad::SameLower;
}

Shape integers_or(Call& call, std::string_view name, Shape fallback) {
  Shape given = call.integers(name, Shape());
  return given.empty() ? std::move(fallback) : std::move(given);
}

Shape kernel_sizes(Builder& b, Call& call, Value x, Value weights) {
  const int rank = static_cast<int>(shape_of_rank(b, x, "the input", 3).size());
  const Dims spatial = part(shape_of_rank(b, weights, "the tensor of weights", rank, rank), 2);
  const std::optional<Shape> fixed = ir::constant_shape(spatial);
  if (!fixed && !call.has("kernel_shape")) fail(ErrorKind::Unsupported, "its kernel must have a fixed size");
  const Shape sizes = call.integers("kernel_shape", fixed);
  check_count("kernel_shape", sizes.size(), spatial.size());
  for (size_t axis = 0; axis < sizes.size(); ++axis) require_equal(b, "the weights' width", spatial[axis], sizes[axis]);
  return sizes;
}

ir::Window read_window(Call& call, const std::vector<int64_t>& sizes) {
  const size_t count = sizes.size();
  const auto positive = [&](std::string_view name, Shape values) {
    check_count(name, values.size(), count);
    for (const int64_t value : values) check_positive(text("an element of {}", name), value);
    return values;
  };
  Dims pads = ir::to_dims(integers_or(call, "pads", Shape(2 * count)));
  check_count("pads", pads.size(), 2 * count);
  for (const Expr& pad : pads) {
    if (pad.constant_term() < 0) fail(ErrorKind::Unsupported, "negative pads are not supported");
    if (pad != 0) check_positive("a pad", pad.constant_term());
  }
  if (read_auto_pad(call) != AutoPad::Explicit) pads.assign(2 * count, 0);
  return {positive("kernel_shape", sizes), positive("strides", integers_or(call, "strides", Shape(count, 1))),
          positive("dilations", integers_or(call, "dilations", Shape(count, 1))), part(pads, 0, count),
          part(pads, count)};
}

ir::Window read_padded_window(Call& call, const std::vector<int64_t>& sizes, const Dims& shape, Windowed kind) {
  check_count("kernel_shape", sizes.size(), shape.size() - 2);
  ir::Window window = read_window(call, sizes);
  const AutoPad mode = read_auto_pad(call);
  if (mode != AutoPad::SameUpper && mode != AutoPad::SameLower) return window;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const Expr& extent = shape[axis + 2];
    const Expr last_start = (ceil_div(extent, window.strides[axis]) - 1) * window.strides[axis];
    const Expr total = last_start + reach_of(window, axis) - extent;
    spread_padding(window, axis, max(total, 0), mode);
    if (kind == Windowed::Pool && window.strides[axis] > reach_of(window, axis) + 1) {
      const Expr skipped = floor_div(max(-total - (mode == AutoPad::SameLower ? 1 : 0), 0), 2);
      window.pads_before[axis] = window.pads_before[axis] - skipped;
    }
  }
  return window;
}

void spread_padding(ir::Window& window, size_t axis, const Expr& total, AutoPad mode) {
  window.pads_before[axis] = mode == AutoPad::SameUpper ? floor_div(total, 2) : ceil_div(total, 2);
  window.pads_after[axis] = total - window.pads_before[axis];
}

}  // namespace lw::onnx
