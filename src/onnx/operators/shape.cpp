// Operators that read a shape, or show the same elements in another.
#include <algorithm>

#include "onnx/operators/table.h"

namespace lw::onnx {
namespace {

Value lower_identity(Builder& /*b*/, Call& call) { return call.input(0); }

Value lower_shape(Builder& b, Call& call) {
  const Dims shape = b.shape(call.input(0));
  const auto rank = static_cast<int64_t>(shape.size());
  const auto bound = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const int64_t start = bound(call.integer("start", 0));
  const int64_t end = std::max(start, bound(call.integer("end", rank)));
  return ir::integers(b, part(shape, start, end), {end - start});
}

Value lower_size(Builder& b, Call& call) { return ir::integers(b, {ir::product(b.shape(call.input(0)))}, {}); }

bool has_size_apart_from(const Expr& e, const Dims& shape) {
  return e.contains([&](const ir::Atom& size) {
    const auto is_it = [&](const ir::Atom& other) { return same_atom(other, size); };
    return size.is_leaf() && std::ranges::none_of(shape, [&](const Expr& own) { return own.contains(is_it); });
  });
}

Expr count_without_zeros(Dims shape) {
  for (Expr& size : shape) size = max(size, 1);
  return ir::product(shape);
}

// The sizes that a reshape may keep, join or take apart.
Dims parts_of(const Dims& shape) {
  Dims parts;
  for (size_t count = 1; count <= shape.size(); ++count) {
    for (size_t first = 0; first + count <= shape.size(); ++first)
      parts.push_back(ir::product(part(shape, first, first + count)));
  }
  for (const Expr& size : shape) {
    for (const ir::Term& term : size.terms()) {
      for (const ir::AtomPtr& factor : term.factors) parts.emplace_back(factor);
    }
  }
  return parts;
}

// torch.export writes a formula of its own for a size, such as the frames that convolutions leave, where older
// exporters read a shape. The passes see through a change of shape only if both sides spell it alike.
Expr as_spelled_in(Builder& b, const Dims& shape, const Expr& size) {
  if (size.constant() || exact_div(ir::product(shape), size)) return size;
  for (const Expr& own : parts_of(shape)) {
    if (own.constant() || !b.agree_on_trials(own, size, Builder::Trials::UnequalSizes)) continue;
    if (!b.may_assume(equal(own, size))) continue;
    b.require(equal(own, size), "sizes of {} and {} must be equal", {own, size});
    return own;
  }
  return size;
}

// A size that the request decides may also come out as 0 or -1. Allowing for that lengthens all later sizes, so it is
// left out for a factor of the input's count, and for what else is 0 only where the shape cannot hold any element.
Value lower_reshape(Builder& b, Call& call) {
  const Value x = call.input(0);
  const Dims old_shape = b.shape(x);
  const Expr count = ir::product(old_shape);
  const bool zero_copies = !call.flag("allowzero");
  Dims given = call.sizes_input(1, "shape");
  for (Expr& size : given) size = as_spelled_in(b, old_shape, size);
  const int64_t inferred_count = std::ranges::count(given, -1);
  if (inferred_count > 1) fail(ErrorKind::InvalidModel, "its shape has more than one -1");

  Dims shape = given;
  Dims is_inferred(shape.size());
  Expr inferred_axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Expr& size = given[axis];
    if (!size.constant() && count != 0 && exact_div(count, size)) continue;
    if (size.constant() || inferred_count == 0) is_inferred[axis] = equal(size, -1);
    inferred_axes = inferred_axes + is_inferred[axis];
    const bool may_copy =
        size == 0 || inferred_count > 0 || is_inferred[axis] != 0 || has_size_apart_from(size, old_shape);
    if (zero_copies && axis < old_shape.size()) {
      if (may_copy && size != old_shape[axis]) shape[axis] = size + equal(size, 0) * old_shape[axis];
    } else if (zero_copies && size == 0) {
      fail(ErrorKind::InvalidModel, "its shape copies axis {}, which is not there", axis);
    }
    shape[axis] = shape[axis] + 2 * is_inferred[axis];  // a -1 counts as 1 for now
  }
  require_sizes(b, shape);
  if (inferred_axes == 0) return ir::reshape(b, x, shape);

  b.require(less_equal(inferred_axes, 1), "its shape has more than one -1");
  Expr missing;
  if (const Expr rest = ir::product(shape); rest == 0) {
    missing = floor_div(count_without_zeros(old_shape), count_without_zeros(shape));  // as in ONNX Runtime
  } else {
    missing = inferred_count > 0 ? divide_exactly(b, "the number of elements", count, rest) : floor_div(count, rest);
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Expr& which = is_inferred[axis];
    // The maximum shows that it is a size.
    if (which != 0) shape[axis] = which == 1 ? missing : max(choose(which, missing, shape[axis]), 0);
  }
  return ir::reshape(b, x, shape);
}

Value lower_flatten(Builder& b, Call& call) {
  const Value x = call.input(0);
  const Dims shape = b.shape(x);
  const int64_t given = call.integer("axis", 1);
  const int axis = given == b.rank(x) ? b.rank(x) : to_axis(given, b.rank(x));
  return ir::reshape(b, x, {ir::product(part(shape, 0, axis)), ir::product(part(shape, axis))});
}

Value lower_squeeze(Builder& b, Call& call) {
  const Value x = call.input(0);
  const Dims shape = b.shape(x);
  std::vector<int> axes = to_axis_set(call.moved_integers("axes", 1, 13).value_or(Shape()), b.rank(x));
  for (const int axis : axes) require_equal(b, text("the size of axis {}", axis), shape[axis], 1);
  if (!axes.empty()) return drop_axes(b, x, axes);
  for (int axis = 0; axis < b.rank(x); ++axis) {
    if (call.holds(equal(shape[axis], 1))) axes.push_back(axis);
  }
  return drop_axes(b, x, axes);
}

Value lower_unsqueeze(Builder& b, Call& call) {
  const Value x = call.input(0);
  const std::optional<Shape> given = call.moved_integers("axes", 1, 13);
  if (!given) fail(ErrorKind::InvalidModel, "its axes are missing");
  Dims shape = b.shape(x);
  check_rank(shape.size() + given->size());
  std::vector<int> axes = to_axes(*given, static_cast<int>(shape.size() + given->size()));
  std::sort(axes.begin(), axes.end());
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return ir::reshape(b, x, shape);
}

Value lower_transpose(Builder& b, Call& call) {
  const Value x = call.input(0);
  std::vector<int> permutation = axis_range(0, b.rank(x));
  std::reverse(permutation.begin(), permutation.end());
  if (call.has("perm")) permutation = to_axes(call.integers("perm"), b.rank(x));
  check_count("perm", permutation.size(), b.rank(x));
  return ir::transpose(b, x, permutation);
}

Value lower_expand(Builder& b, Call& call) {
  const Value x = call.input(0);
  Dims shape = call.sizes_input(1, "shape");
  for (Expr& size : shape) size = as_spelled_in(b, b.shape(x), size);
  require_sizes(b, shape);
  return ir::broadcast_to(b, x, ir::broadcast_shapes(b, b.shape(x), shape));
}

Value lower_tile(Builder& b, Call& call) {
  const Value x = call.input(0);
  const Dims old_shape = b.shape(x);
  const Dims repeats = call.sizes_input(1, "repeats");
  check_count("repeats", repeats.size(), old_shape.size());
  require_sizes(b, repeats);
  Dims shape;
  for (size_t axis = 0; axis < repeats.size(); ++axis) shape.push_back(old_shape[axis] * repeats[axis]);
  return b.map(shape, [&](MapBuilder& m, Dims index) {
    for (size_t axis = 0; axis < index.size(); ++axis) {
      if (repeats[axis] != 1) index[axis] = mod(index[axis], old_shape[axis]);
    }
    return m.load(x, index);
  });
}

Value lower_depth_to_space(Builder& b, Call& call) {
  const Value x = call.input(0);
  const Dims in = shape_of_rank(b, x, "the input", 4, 4);
  const int64_t block = check_positive("blocksize", call.integer("blocksize"));
  const bool depth_last = call.choice("mode", {"DCR", "CRD"}) == "DCR";
  const Expr depth = divide_exactly(b, "the number of channels", in[1], block * block);
  return b.map({in[0], depth, in[2] * block, in[3] * block}, [&](MapBuilder& m, const Dims& i) {
    const Expr cell = mod(i[2], block) * block + mod(i[3], block);
    const Expr channel = depth_last ? cell * depth + i[1] : i[1] * (block * block) + cell;
    return m.load(x, {i[0], channel, floor_div(i[2], block), floor_div(i[3], block)});
  });
}

Value lower_space_to_depth(Builder& b, Call& call) {
  const Value x = call.input(0);
  const Dims in = shape_of_rank(b, x, "the input", 4, 4);
  const int64_t block = check_positive("blocksize", call.integer("blocksize"));
  const bool depth_last = call.choice("mode", {"DCR", "CRD"}) == "DCR";
  const Dims shape{in[0], in[1] * (block * block), divide_exactly(b, "the height", in[2], block),
                   divide_exactly(b, "the width", in[3], block)};
  return b.map(shape, [&](MapBuilder& m, const Dims& i) {
    const Expr cell = depth_last ? floor_div(i[1], in[1]) : mod(i[1], block * block);
    const Expr channel = depth_last ? mod(i[1], in[1]) : floor_div(i[1], block * block);
    return m.load(x, {i[0], channel, i[2] * block + floor_div(cell, block), i[3] * block + mod(cell, block)});
  });
}

constexpr Operator kShapeOperators[] = {
    {"DepthToSpace", lower_depth_to_space},
    {"Expand", lower_expand},
    {"Flatten", lower_flatten},
    {"Identity", lower_identity},
    {"Reshape", lower_reshape},
    {"Shape", lower_shape},
    {"Size", lower_size},
    {"SpaceToDepth", lower_space_to_depth},
    {"Squeeze", lower_squeeze},
    {"Tile", lower_tile},
    {"Transpose", lower_transpose},
    {"Unsqueeze", lower_unsqueeze},
};

}  // namespace

Family shape_operators() { return kShapeOperators; }

}  // namespace lw::onnx
