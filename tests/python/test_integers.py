"""Integer arithmetic: it wraps whether or not it is folded, and dividing by zero is an error."""

import binding
import numpy as np
import pytest
from bursts import lane_held
from onnx import TensorProto, helper
from operator_cases import Case, assert_same, check_model, fixed, integers, normal, parse_model, run_oracle

TYPES = {"int32": TensorProto.INT32, "int64": TensorProto.INT64}
HASHES = [
    "h = Mul(p, k) y = Mod(h, seven)",
    "h = Mul(p, k) y = Div(h, seven)",
    "h = Add(p, largest) y = Max(h, one)",
    "h = Sub(least, p) y = Min(h, one)",
    "h = Mul(p, p) g = Mul(h, h) y = Div(g, seven)",
    "h = Mul(p, p) g = Mul(h, k) below = Less(g, one) y = Where(below, one, seven)",
    "h = Mul(p, k) g = Mul(h, k) f = Mul(g, k) y = Abs(f)",
    "h = Mul(p, k) wide = Cast<to = 7>(h) half = Div(wide, wide_two) y = CastLike(half, one)",
    "wide = Cast<to = 7>(p) h = Mul(wide, wide_k) narrow = Cast<to = 6>(h) g = CastLike(narrow, one) y = Div(g, seven)",
]


@pytest.mark.parametrize("formula", HASHES)
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("operand", ["Identity(n)", "Range(first, n, one)"], ids=["size", "positions"])
def test_folded_arithmetic_wraps(runtime, operand, dtype, formula):
    limits = np.iinfo(dtype)
    model = parse_model(f"""(float[0, length] x) => ({dtype}[] y)
        <{dtype} one = {{1}}, {dtype} seven = {{7}}, {dtype} k = {{1103515245}}, {dtype} first = {{99000}},
         {dtype} least = {{{limits.min}}}, {dtype} largest = {{{limits.max}}},
         int64 wide_two = {{2}}, int64 wide_k = {{1103515245}}, int64 axis = {{1}}> {{
        shape = Shape(x)
        length = Gather(shape, axis)
        n = Cast<to = {TYPES[dtype]}>(length)
        p = {operand}
        {formula}
    }}""")
    loaded = runtime.load(model)
    for length in (3, 100_003):
        feeds = {"x": normal(0, length)}
        assert_same(loaded.run(feeds), run_oracle(model, feeds))


def test_shapes_in_int32_stay_one_graph(runtime):
    """As tf2onnx writes them."""
    model = parse_model("""(float[b, s, 12] x, float[b, p] past) => (float y, float z, int32 positions)
        <int64[2] outer = {0, 1}, int64 next = {1}, int32[1] four = {4}, int32[1] two = {2}, int32 one = {1}> {
        wide_shape = Shape(x)
        shape = Cast<to = 6>(wide_shape)
        outer_sizes = Gather(shape, outer)
        tokens = ReduceProd(outer_sizes)
        count = ReduceProd(shape)
        quarter = Div(count, four)
        doubled = Mul(tokens, two)
        first = Concat<axis = 0>(quarter, four)
        wide_first = Cast<to = 7>(first)
        y = Reshape(x, wide_first)
        wide_doubled = Cast<to = 7>(doubled)
        z = ConstantOfShape(wide_doubled)

        wide_past = Shape(past)
        past_shape = Cast<to = 6>(wide_past)
        start = Gather(past_shape, next)
        length = Gather(shape, next)
        end = Add(start, length)
        positions = Range(start, end, one)
    }""")
    check_model(runtime, model, *({"x": normal(b, s, 12), "past": normal(b, p)} for b, s, p in [(2, 3, 4), (1, 1, 0)]))


def typed_model(case, free=False):
    return case.typed_model(helper.np_dtype_to_tensor_dtype(case.feeds["x0"].dtype), free=free)


DIVISIONS = pytest.mark.parametrize(("operator", "attributes"), [("Div", {}), ("Mod", {}), ("Mod", {"fmod": 1})])


@DIVISIONS
@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64])
def test_dividing_by_zero_fails_only_its_request(runtime, operator, attributes, dtype):
    case = Case(operator, integers(0, 99, 3, 5, dtype=dtype), integers(1, 9, 3, 5, dtype=dtype), **attributes)
    model = runtime.load(typed_model(case, free=True))
    bad = {**case.feeds, "x1": case.feeds["x1"].copy()}
    bad["x1"][2, 4] = 0
    with lane_held(runtime):
        before, failing, after = [model.submit(feeds) for feeds in (case.feeds, bad, case.feeds)]
    with pytest.raises(binding.InvalidInput, match=f'{operator} node "tested": an integer is divided by zero'):
        failing.get()
    for future in (before, after):
        assert_same(future.get(), run_oracle(typed_model(case), case.feeds))
    model.warm(case.feeds)


@DIVISIONS
@pytest.mark.parametrize("dividend", [np.array([4, 5]), fixed([4, 5])], ids=["input", "constant"])
def test_a_constant_divisor_of_zero_fails_each_request(runtime, operator, attributes, dividend):
    case = Case(operator, dividend, fixed([1, 0]), **attributes)
    model = runtime.load(case.typed_model(TensorProto.INT64))
    with pytest.raises(binding.InvalidInput, match="divided by zero"):
        model.run(case.feeds)


def test_dividing_by_a_size_of_zero_fails(runtime):
    model = runtime.load(parse_model("(int64[2] x, float[n] rows) => (int64 y) { n = Size(rows) y = Div(x, n) }"))
    assert model.run({"x": np.array([7, -7]), "rows": normal(2)})["y"].tolist() == [3, -3]
    with pytest.raises(binding.InvalidInput, match="divided by zero"):
        model.run({"x": np.array([7, -7]), "rows": normal(0)})


def test_padding_around_a_quotient_is_not_divided(runtime):
    model = parse_model("""(int32[n] a, int32[n] b) => (int32 y, int32 z) <int64[2] pads = {2, 3}> {
        quotient = Div(a, b)
        y = Pad(quotient, pads)
        rest = Mod(a, b)
        z = Concat<axis = 0>(a, rest)
    }""")
    check_model(runtime, model, {"a": integers(-99, 99, 7, dtype=np.int32), "b": integers(1, 9, 7, dtype=np.int32)})


@DIVISIONS
@pytest.mark.parametrize("dtype", TYPES)
def test_the_least_integer_divided_by_minus_one_wraps(runtime, operator, attributes, dtype):
    least = np.iinfo(dtype).min
    case = Case(operator, np.array([least], dtype), np.array([-1], dtype), **attributes)
    assert runtime.load(typed_model(case)).run(case.feeds)["y0"].item() == (least if operator == "Div" else 0)


@pytest.mark.parametrize(
    ("dtype", "rows", "means"),
    [
        (np.int32, [[2**31 - 1, 2**31 - 3], [-(2**31), -3]], [2**31 - 2, -(2**30) - 1]),
        (np.int64, [[2**62, 2**62 + 2**61], [2**53, 2]], [2**62 + 2**60, 2**52 + 1]),
    ],
)
def test_a_mean_does_not_wrap(runtime, dtype, rows, means):
    case = Case("ReduceMean", np.array(rows, dtype), fixed([1]), keepdims=0)
    assert runtime.load(typed_model(case)).run(case.feeds)["y0"].tolist() == means


@pytest.mark.parametrize("length", [-1, 4])
def test_a_sequence_length_out_of_range_fails(runtime, length):
    case = Case("ReverseSequence", normal(3, 2), np.array([3, length]))
    with pytest.raises(binding.InvalidInput, match=f'"tested": the length {length} in "x1" is out of range'):
        runtime.load(typed_model(case)).run(case.feeds)
