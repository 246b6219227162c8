// From a detector's outputs to a list of objects, and from a classifier's to labels.
#include <limits>

#include "ir/ordering.h"
#include "model/pipeline/steps/step.h"

namespace lw::pipeline {
namespace {

using ir::Builder;
using ir::Dims;
using ir::Expr;
using ir::MapBuilder;
using ir::Op;
using ir::Scalar;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int64_t kMostDetections = 1 << 16;

// A candidate's feature, as float32.
using Feature = std::function<Scalar(MapBuilder&, const Expr& candidate, const Expr& feature)>;

// From a centre and a size.
ir::Value corners_of(Builder& b, const Expr& count, const Feature& box) {
  return b.map({count, 4}, [&](MapBuilder& m, const Dims& index) {
    const Expr axis = mod(index[1], 2);
    const Scalar centre = box(m, index[0], axis);
    const Scalar half = box(m, index[0], axis + 2) * 0.5;
    const Scalar low = centre - half;
    return pick(floor_div(index[1], 2), {low, centre + half});
  });
}

// Each candidate's best score, and the first class that has it.
std::pair<ir::Value, ir::Value> best_of(Builder& b, const Expr& count, const Expr& classes, const Feature& score) {
  const ir::Value scores =
      b.map({count, classes}, [&](MapBuilder& m, const Dims& index) { return score(m, index[0], index[1]); });
  const ir::Value best = reduce(b, Op::Max, scores, {1});
  const ir::Value winners = b.map({count, classes}, [&](MapBuilder& m, const Dims& index) {
    const Scalar own = m.load(scores, index);
    const Scalar is_best = apply(Op::Equal, own, m.load(best, {index[0], 0}));
    const Scalar last = m.index(classes - 1);
    return cast(select(is_best, m.index(index[1]), last), DType::Int32);
  });
  const ir::Value first = cast(b, reshape(b, reduce(b, Op::Min, winners, {1}), {count}), DType::Int64);
  return {reshape(b, best, {count}), first};
}

// The largest magnitude among a box's corners; NaN if there is one.
Scalar reach_of(MapBuilder& m, ir::Value boxes, const Expr& box) {
  Scalar reach = m.constant(0.0, DType::Float32);
  for (int corner = 0; corner < 4; ++corner)
    reach = apply(Op::Max, reach, apply(Op::Abs, m.load(boxes, {box, corner})));
  return reach;
}

// Moves each class's boxes to a cell of their own, so that one suppression serves all. A grid keeps the coordinates
// smaller, and so more exact, than a line would.
ir::Value apart_by_class(Builder& b, ir::Value boxes, ir::Value keys, ir::Value classes, double least_score) {
  constexpr double kCellsInARow = 16;
  const Expr count = b.shape(boxes)[0];
  const ir::Value reaches = b.map({count}, [&](MapBuilder& m, const Dims& index) {
    const Scalar reach = reach_of(m, boxes, index[0]);
    const Scalar is_candidate = apply(Op::Less, least_score, m.load(keys, index));
    return select(is_candidate, reach, constant_like(reach, 0));
  });
  const ir::Value reach = reduce(b, Op::Max, reaches, {0});
  return b.map({count, 4}, [&](MapBuilder& m, const Dims& index) {
    const Scalar number = as_float(m.load(classes, {index[0]}));
    const Scalar row = apply(Op::Floor, number / kCellsInARow);
    const Scalar cell = pick(mod(index[1], 2), {number - row * kCellsInARow, row});
    const Scalar shift = cell * (m.load(reach, {0}) * 2.0);
    return m.load(boxes, index) + shift;
  });
}

Dims expect_scores(Builder& b, ir::Value scores, int64_t least_classes) {
  return expect(b, scores, text("floats [count, ..., classes] with {} or more classes", least_classes),
                is_float(b.dtype(scores)), std::max(b.rank(scores), 2),
                [&](const Dims& shape) { return less_equal(least_classes, shape.back()); });
}

}  // namespace

Step decode_yolo(StepOptions& options) {
  const bool has_objectness = options.choice("version", {"8", "5"}) == 1;
  const auto lower = [=](Builder& b, const Operands& in) -> Operands {
    const int candidate_axis = has_objectness ? 1 : 2;
    const int64_t first_class = has_objectness ? 5 : 4;
    // Far more classes than candidates is the other version's layout.
    const auto fits = [&](const Dims& shape) {
      const Expr classes = shape[3 - candidate_axis] - first_class;
      return equal(shape[0], 1) * less(0, classes) * less_equal(classes, 8 * shape[candidate_axis]);
    };
    const Dims shape = expect(b, in[0],
                              has_objectness ? "YOLOv5's output, floats [1, candidates, 5 + classes]"
                                             : "YOLOv8's output, floats [1, 4 + classes, candidates]",
                              is_float(b.dtype(in[0])), 3, fits);
    const Feature feature = [&](MapBuilder& m, const Expr& candidate, const Expr& which) {
      return as_float(m.load(in[0], has_objectness ? Dims{0, candidate, which} : Dims{0, which, candidate}));
    };
    const Feature score = [&](MapBuilder& m, const Expr& candidate, const Expr& which) {
      const Scalar own = feature(m, candidate, first_class + which);
      return has_objectness ? own * feature(m, candidate, 4) : own;
    };
    const auto [scores, classes] = best_of(b, shape[candidate_axis], shape[3 - candidate_axis] - first_class, score);
    return {corners_of(b, shape[candidate_axis], feature), scores, classes};
  };
  return {.ranks = {3}, .lower = lower};
}

Step decode_detr(StepOptions& options) {
  const auto lower = [size = options.size()](Builder& b, const Operands& in) -> Operands {
    const Dims shape = expect(b, in[0], "DETR's logits, floats [1, queries, classes + 1]", is_float(b.dtype(in[0])), 3,
                              [](const Dims& logits) { return equal(logits[0], 1) * less(1, logits[2]); });
    expect(b, in[1], "DETR's boxes, floats [1, queries, 4]", is_float(b.dtype(in[1])), 3,
           [&](const Dims& boxes) { return equal(boxes[0], 1) * equal(boxes[1], shape[1]) * equal(boxes[2], 4); });
    const ir::Value shares = ir::softmax(b, cast(b, in[0], DType::Float32), {2});
    const Feature score = [&](MapBuilder& m, const Expr& query, const Expr& which) {
      return m.load(shares, {0, query, which});
    };
    const Feature in_pixels = [&](MapBuilder& m, const Expr& query, const Expr& which) {
      const Scalar extent = pick(mod(which, 2), {as_float(m.index(size[1])), as_float(m.index(size[0]))});
      return as_float(m.load(in[1], {0, query, which})) * extent;
    };
    // The last class is "no object".
    const auto [scores, classes] = best_of(b, shape[1], shape[2] - 1, score);
    return {corners_of(b, shape[1], in_pixels), scores, classes};
  };
  return {.ranks = {3, 3}, .lower = lower};
}

Step nms(StepOptions& options) {
  const double least_score = options.numbers("score_threshold", 1, 0.25)[0];
  const double most_overlap = options.numbers("iou_threshold", 1, 0.45)[0];
  if (most_overlap < 0 || most_overlap > 1)
    fail(ErrorKind::InvalidArgument, "option \"iou_threshold\": expected 0 to 1, got {}", most_overlap);
  const int64_t most = options.integers("max_detections", 1, 1, kMostDetections, 100)[0];
  const bool by_class = options.choice("by_class", {"true", "false"}) == 0;

  const auto lower = [=](Builder& b, const Operands& in) -> Operands {
    const Expr count = expect_boxes(b, in[0]);
    const auto is_as_long = [&](const Dims& shape) { return equal(shape[0], count); };
    expect(b, in[1], "a float score for each box", is_float(b.dtype(in[1])), 1, is_as_long);
    expect(b, in[2], "an integer class for each box", !is_float(b.dtype(in[2])), 1, is_as_long);
    const ir::Value boxes = cast(b, in[0], DType::Float32);
    const ir::Value keys = b.map({count}, [&](MapBuilder& m, const Dims& index) {
      const Scalar score = as_float(m.load(in[1], index));
      const Scalar is_finite = apply(Op::Less, reach_of(m, boxes, index[0]), kInfinity);
      return select(is_finite, score, constant_like(score, -kInfinity));
    });
    const ir::Value placed = by_class ? apart_by_class(b, boxes, keys, in[2], least_score) : boxes;
    const ir::Value rows = reshape(b, placed, {1, count, 4});
    const ir::Value lists = reshape(b, keys, {1, 1, count});
    // Rounding can take the overlap of equal boxes past 1.
    const ir::Value overlap = fill(b, {}, most_overlap == 1 ? kInfinity : most_overlap, DType::Float32);
    const ir::Value kept = suppress(b, rows, lists, most, overlap, fill(b, {}, least_score, DType::Float32));

    const auto is_kept = [&](MapBuilder& m, const Expr& row) {
      return apply(Op::LessEqual, 0.0, m.load(kept, {0, 0, row}));
    };
    const auto gathered = [&](ir::Value source, const Dims& shape, DType dtype) {
      return b.map(shape, [&](MapBuilder& m, Dims index) {
        const Scalar mask = is_kept(m, index[0]);
        index[0] = position_at(m, kept, {0, 0, index[0]}, count);
        return cast(m.load(source, index, mask), dtype);
      });
    };
    const ir::Value flags =
        b.map({most}, [&](MapBuilder& m, const Dims& index) { return cast(is_kept(m, index[0]), DType::Int64); });
    return {gathered(boxes, {most, 4}, DType::Float32), gathered(in[1], {most}, DType::Float32),
            gathered(in[2], {most}, DType::Int64), reshape(b, reduce(b, Op::Add, flags, {0}), {})};
  };
  return {.ranks = {2, 1, 1}, .role = Step::Role::Finds, .lower = lower};
}

Step softmax(StepOptions& /*options*/) {
  const auto lower = [](Builder& b, const Operands& in) -> Operands {
    expect_scores(b, in[0], 1);
    return {ir::softmax(b, cast(b, in[0], DType::Float32), {b.rank(in[0]) - 1})};
  };
  return {.ranks = {2}, .list_input = 0, .lower = lower};
}

Step top_k(StepOptions& options) {
  const auto lower = [k = options.integers("k", 1, 1, ir::kLargestCount)[0]](Builder& b,
                                                                             const Operands& in) -> Operands {
    const Expr classes = expect_scores(b, in[0], k).back();
    const ir::Value positions = top_positions(b, in[0], b.rank(in[0]) - 1, k, true);
    const ir::Value values = b.map(b.shape(positions), [&](MapBuilder& m, Dims index) {
      index.back() = position_at(m, positions, index, classes);
      return m.load(in[0], index);
    });
    return {values, cast(b, positions, DType::Int64)};
  };
  return {.ranks = {2}, .list_input = 0, .lower = lower};
}

}  // namespace lw::pipeline
