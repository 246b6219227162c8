"""Operators that scatter, sort and select, against ONNX Runtime's CPU provider."""

import binding
import numpy as np
import pytest
from bursts import lane_held
from onnx import TensorProto, helper
from operator_cases import (
    Case,
    assert_same,
    check_model,
    each_case,
    fixed,
    flags,
    floats,
    integers,
    normal,
    parse_model,
    run_oracle,
    uniform,
)

X = normal(3, 5, 7)
TIES = integers(-3, 3, 4, 37)
REDUCTIONS = ["none", "add", "mul", "min", "max"]


@each_case(
    *(Case("ScatterElements", X, integers(-5, 5, 3, 9, 7), normal(3, 9, 7), axis=1, reduction=r) for r in REDUCTIONS),
    *(Case("ScatterElements", X, integers(-3, 3, 2, 4, 6), normal(2, 4, 6), axis=axis) for axis in (0, 1, -1)),
    Case("ScatterElements", X, integers(0, 7, 3, 5, 2, dtype=np.int32), normal(3, 5, 2), axis=2, reduction="add"),
    Case("ScatterElements", X, integers(0, 5, 3, 0, 7), normal(3, 0, 7), axis=1),
    Case("ScatterElements", flags(9), integers(0, 9, 11), flags(11), reduction="add"),
    Case("ScatterElements", TIES, integers(0, 4, 6, 37), integers(0, 99, 6, 37), reduction="mul"),
    Case("Scatter", X, integers(0, 3, 2, 5, 7), normal(2, 5, 7), opset=10),
    *(Case("ScatterND", X, fixed(integers(-3, 3, 4, 6, 2)), normal(4, 6, 7), reduction=r) for r in REDUCTIONS),
    Case("ScatterND", X, fixed([[2], [0], [2]]), normal(3, 5, 7, seed=1)),
    Case("ScatterND", X.astype(np.float16), fixed(integers(0, 3, 8, 3)), normal(8, dtype=np.float16)),
)
def test_scatter(runtime, case, free):
    case.check(runtime, free)


def test_scatter_moves_whole_rows_where_the_indices_are_expanded(runtime):
    model = parse_model("""(float[nodes, 6] sums, int64[edges, 1] ends, float[edges, 6] messages) => (float[?, ?] y) {
        shape = Shape(messages)
        indices = Expand(ends, shape)
        y = ScatterElements<reduction = "add">(sums, indices, messages)
    }""")
    check_model(runtime, model, {"sums": normal(9, 6), "ends": integers(0, 9, 2500, 1), "messages": normal(2500, 6)})


@pytest.mark.parametrize("count", [2, 9])
def test_a_scatter_index_out_of_range_fails_only_its_request(runtime, count):
    case = Case("ScatterND", X, integers(0, 3, count, 2), normal(count, 7))
    model = runtime.load(case.typed_model(TensorProto.FLOAT))
    bad = {**case.feeds, "x1": case.feeds["x1"].copy()}
    bad["x1"][1, 1] = 5
    expected = model.run(case.feeds)["y0"]
    with lane_held(runtime):
        before, failing, after = [model.submit(feeds) for feeds in (case.feeds, bad, case.feeds)]
    with pytest.raises(binding.InvalidInput, match='index 5 in "x1" is out of range'):
        failing.get()
    np.testing.assert_array_equal([before.get()["y0"], after.get()["y0"]], [expected, expected])


@each_case(
    *(Case("TopK", X, fixed([2]), axis=axis, largest=way, outputs=2) for axis in (0, 1, -1) for way in (0, 1)),
    *(Case("TopK", TIES.astype(t), fixed([20]), outputs=2) for t in (np.int64, np.int32, np.float32, np.float64)),
    Case("TopK", np.array([0.0, -0.0, np.inf, 0.0, -np.inf, -0.0], np.float32), fixed([6]), outputs=2),
    Case("TopK", normal(2, 1000), fixed([5]), outputs=2),
    Case("TopK", normal(1, 8400), fixed([300]), outputs=2),
    Case("TopK", X, fixed([0]), outputs=2),
    Case("TopK", X, k=3, opset=9, outputs=2),
)
def test_top_k(runtime, case, free):
    case.check(runtime, free)


def test_k_may_follow_a_size(runtime):
    model = parse_model("""(float[batch, n] x) => (float[?, ?] values, int64[?, ?] indices) <int64[1] most = {10}> {
        n = Shape<start = 1>(x)
        k = Min(n, most)
        values, indices = TopK(x, k)
    }""")
    check_model(runtime, model, {"x": normal(2, 4)}, {"x": normal(3, 50)})


def test_top_k_of_a_product_along_its_strided_axis(runtime):
    model = parse_model("""(float[batch, 9, 8] x, float[8, 6] w) => (float[?, ?, ?] y) <int64[1] k = {3}> {
        scores = MatMul(x, w)
        best, indices = TopK<axis = 1>(scores, k)
        y = ScatterElements<axis = 1, reduction = "mul">(scores, indices, best)
    }""")
    check_model(runtime, model, {"x": normal(2, 9, 8), "w": normal(8, 6)})


def test_k_may_not_pass_the_axis(runtime):
    case = Case("TopK", X, fixed([8]), outputs=2)
    model = runtime.load(case.typed_model(TensorProto.FLOAT, TensorProto.INT64, free=True))
    with pytest.raises(binding.InvalidInput, match="k is 8, and the axis has only 7 elements"):
        model.run(case.feeds)


@pytest.mark.parametrize(("largest", "expected"), [(1, [1, 4, 3, 0, 2]), (0, [2, 0, 3, 1, 4])])
def test_nan_sorts_as_the_largest(runtime, largest, expected):
    """As in NumPy and PyTorch. ONNX Runtime has no order for a row with NaN."""
    case = Case("TopK", np.array([1, np.nan, -2, np.inf, -np.nan], np.float32), fixed([5]), largest=largest, outputs=2)
    model = runtime.load(case.typed_model(TensorProto.FLOAT, TensorProto.INT64))
    assert model.run(case.feeds)["y1"].tolist() == expected


def check_counted(runtime, case, free):
    """Requests that wait together each get a result of their own size."""
    untyped = case.model([helper.make_empty_tensor_value_info(name) for name in case.node.output])
    requests = [case.feeds, {name: np.roll(array, 1) for name, array in case.feeds.items()}, case.feeds]
    expected = [run_oracle(untyped, feeds) for feeds in requests]
    types = [helper.np_dtype_to_tensor_dtype(array.dtype) for array in expected[0]]
    model = runtime.load(case.typed_model(*types, free=free))
    assert_same(model.run(case.feeds), expected[0])
    with lane_held(runtime):
        futures = [model.submit(feeds) for feeds in requests]
    for future, wanted in zip(futures, expected, strict=True):
        assert_same(future.get(), wanted)


BOXES = uniform(0, 10, 2, 150, 4)
SCORES = uniform(0, 1, 2, 3, 150).round(2)


@each_case(
    Case("NonMaxSuppression", BOXES, SCORES, fixed([20]), floats([0.3]), floats([0.5])),
    Case("NonMaxSuppression", BOXES, SCORES, fixed([2**63 - 1]), floats([0.5]), center_point_box=1),
    Case("NonMaxSuppression", BOXES.round(), SCORES, fixed([200]), floats([0.5]), floats([0.1])),
    Case("NonMaxSuppression", BOXES, SCORES, fixed([9])),
    Case("NonMaxSuppression", BOXES, SCORES, fixed([9]), floats([0.5]), floats([2])),
    Case("NonMaxSuppression", BOXES, SCORES, np.array([7]), np.array([0.2], np.float32), np.array([0.9], np.float32)),
    Case("NonMaxSuppression", BOXES, SCORES),
    Case("NonMaxSuppression", BOXES[:, :0], SCORES[..., :0], fixed([9]), floats([0.5])),
)
def test_non_max_suppression(runtime, case, free):
    check_counted(runtime, case, free)


@pytest.mark.parametrize("threshold", [-0.5, 1.5, np.nan])
def test_an_overlap_out_of_range_fails_its_request(runtime, threshold):
    case = Case("NonMaxSuppression", BOXES, SCORES, fixed([9]), np.array([threshold], np.float32))
    with pytest.raises(binding.InvalidInput, match='"tested": iou_threshold is out of range'):
        runtime.load(case.typed_model(TensorProto.INT64)).run(case.feeds)


def test_nan_is_unique_once(runtime):
    """As in ONNX's reference. ONNX Runtime takes NaN to equal every number."""
    case = Case("Unique", np.array([np.nan, 1, np.nan, 0], np.float32), outputs=4)
    outputs = runtime.load(case.typed_model(TensorProto.FLOAT, *[TensorProto.INT64] * 3)).run(case.feeds)
    assert_same(outputs, np.unique(case.feeds["x0"], return_index=True, return_inverse=True, return_counts=True))


@each_case(
    *(Case("NonZero", x) for x in (flags(3, 5, 7), TIES, flags(2100), np.zeros((2, 3), np.float32), normal(3, 0))),
    Case("NonZero", np.array([0, np.nan, -0.0, 1], np.float32)),
    Case("NonZero", np.array(3)),
    Case("Compress", X, flags(5), axis=1),
    Case("Compress", X, flags(4), axis=-1),
    Case("Compress", X, flags(50)),
    Case("Compress", X, fixed([True, False, True]), axis=0),
    *(Case("Unique", TIES, sorted=order, outputs=4) for order in (0, 1)),
    Case("Unique", normal(40).round(), axis=0),
    Case("Unique", normal(0), outputs=4),
    Case("Unique", normal(1), outputs=4),
)
def test_selection(runtime, case, free):
    check_counted(runtime, case, free)


def test_non_zero_of_ones_is_a_range(runtime):
    model = parse_model("""(float[n] x) => (int64[1, ?] y) {
        shape = Shape(x)
        ones = ConstantOfShape<value = int64[1] {1}>(shape)
        y = NonZero(ones)
    }""")
    check_model(runtime, model, {"x": normal(6)})
