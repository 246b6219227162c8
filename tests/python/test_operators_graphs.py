"""Lowering whole graphs: free sizes, shape arithmetic, branches, functions, and what is refused."""

import binding
import numpy as np
import pytest
from onnx import TensorProto, helper
from operator_cases import Case, assert_same, check_model, fixed, integers, make_model, normal, parse_model, run_oracle

FLOAT = TensorProto.FLOAT


def test_shape_arithmetic_follows_each_request(runtime):
    model = parse_model("""(float[b, s, 12] x) => (float y, int64 positions, float ones)
        <int64 one = {1}, int64 zero = {0}, int64[1] front = {0}, int64[1] next = {1}, int64[2] heads = {3, -1}> {
        shape = Shape(x)
        batch = Slice(shape, front, next)
        length = Gather(shape, one)
        lengths = Unsqueeze(length, front)
        target = Concat<axis = 0>(batch, lengths, heads)
        y = Reshape(x, target)
        positions = Range(zero, length, one)
        tokens = Mul(batch, lengths)
        ones = ConstantOfShape<value = float[1] {1}>(tokens)
    }""")
    check_model(runtime, model, *({"x": normal(b, s, 12)} for b, s in [(1, 1), (3, 7), (2, 1)]))


def test_expand_as_torch_exports_it(runtime):
    model = parse_model("""(float[1, s] x, float[b] rows) => (float y) <int64[1] keep = {-1}, int64 one = {1}> {
        batch = Shape(rows)
        wanted = Concat<axis = 0>(batch, keep)
        kept = Equal(wanted, keep)
        target = Where(kept, one, wanted)
        y = Expand(x, target)
    }""")
    check_model(runtime, model, *({"x": normal(1, s), "rows": normal(b)} for b, s in [(1, 1), (3, 5), (0, 2)]))


def test_sizes_computed_in_floats(runtime):
    model = parse_model("""(float[1, 2, h, w] x) => (float y, float steps)
        <float[4] scales = {1, 1, 1.5, 0.5}, int64 last = {3}, float zero = {0}, float one = {1}, float three = {3}> {
        shape = Shape(x)
        real = Cast<to = 1>(shape)
        scaled = Mul(real, scales)
        whole = Floor(scaled)
        sizes = Cast<to = 7>(whole)
        y = Resize(x, , , sizes)
        width = Gather(real, last)
        third = Div(width, three)
        count = Ceil(third)
        steps = Range(zero, count, one)
    }""")
    check_model(runtime, model, *({"x": normal(1, 2, h, w)} for h, w in [(4, 6), (3, 7)]))


@pytest.mark.parametrize(("factor", "length"), [(1001, 20001), (441, 100_003), (0.75, 4099)])
def test_floats_that_come_from_sizes_round_as_floats(runtime, factor, length):
    model = parse_model(f"""(float[0, n] x) => (int64[1] y) <float factor = {{{factor}}}> {{
        length = Shape<start = 1>(x)
        real = Cast<to = 1>(length)
        scaled = Mul(real, factor)
        y = Cast<to = 7>(scaled)
    }}""")
    check_model(runtime, model, {"x": normal(0, length)})


def test_an_empty_tensor_with_a_free_size_is_cast(runtime):
    check_model(runtime, parse_model("(float[n, 0] x) => (int64 y) { y = Cast<to = 7>(x) }"), {"x": normal(3, 0)})


def test_adding_zero_makes_minus_zero_positive(runtime):
    model = parse_model("""(float[n] x) => (float y, float z)
        <float zero = {0}, float minus_zero = {-0.0}, int64[2] pads = {1, 0}> {
        sum = Add(x, zero)
        y = Reciprocal(sum)
        padded = Pad(x, pads, minus_zero)
        z = Reciprocal(padded)
    }""")
    outputs = runtime.load(model).run({"x": np.array([-0.0], np.float32)})
    assert (outputs["y"].tolist(), outputs["z"].tolist()) == ([np.inf], [-np.inf, -np.inf])


def test_a_computed_size_of_zero_or_minus_one_keeps_its_meaning(runtime):
    model = parse_model("""(float[n, 6] x, float[m] other) => (float y) <int64[1] one = {1}, int64[1] six = {6}> {
        length = Shape(other)
        rows = Sub(length, one)
        shape = Concat<axis = 0>(rows, six)
        y = Reshape(x, shape)
    }""")
    check_model(runtime, model, *({"x": normal(4, 6), "other": normal(m)} for m in (0, 1, 5)))


def test_a_range_of_floats_from_inputs(runtime):
    model = parse_model("(float start, float limit, float delta) => (float[?] y) { y = Range(start, limit, delta) }")
    loaded = runtime.load(model)
    for operands in [(0.5, 4, 0.5), (3, -1, -1), (0, 1, 0.3)]:
        feeds = {name: np.array(x, np.float32) for name, x in zip(["start", "limit", "delta"], operands, strict=True)}
        assert_same(loaded.run(feeds), run_oracle(model, feeds))


def test_an_empty_part_need_not_fit(runtime):
    model = parse_model("(float[a, b] past, float[c, d] next) => (float y) { y = Concat<axis = 0>(past, next) }")
    check_model(runtime, model, {"past": normal(0, 1), "next": normal(2, 3)})
    with pytest.raises(binding.InvalidInput, match="sizes on axis 1 are 1 and 3"):
        runtime.load(model).run({"past": normal(1, 1), "next": normal(2, 3)})


def test_slice_with_bounds_from_sizes(runtime):
    model = parse_model("""(float[n] x, float[m] other) => (float head, float tail)
        <int64[1] zero = {0}, int64[1] three = {3}, int64[1] far = {9223372036854775807}> {
        length = Shape(other)
        bound = Sub(length, three)
        head = Slice(x, zero, bound)
        tail = Slice(x, bound, far)
    }""")
    check_model(runtime, model, *({"x": normal(n), "other": normal(m)} for n in (0, 1, 5) for m in (0, 2, 3, 5, 11)))


@pytest.mark.parametrize("name", ["?", "-1", "None", ""])
def test_placeholder_names_are_separate_sizes(runtime, name):
    inputs = [helper.make_tensor_value_info(x, FLOAT, [name]) for x in "ab"]
    output = helper.make_tensor_value_info("y", FLOAT, None)
    model = make_model([helper.make_node("Concat", ["a", "b"], ["y"], axis=0)], inputs, [output])
    check_model(runtime, model, {"a": normal(2), "b": normal(5)})


def test_a_name_repeated_in_one_input_is_separate_sizes(runtime):
    check_model(runtime, parse_model("(float[n, n] x) => (float y) { y = Transpose(x) }"), {"x": normal(2, 5)})


def test_a_name_shared_by_inputs_is_one_size(runtime):
    model = runtime.load(parse_model("(float[rows] a, float[rows] b) => (float y) { y = Add(a, b) }"))
    with pytest.raises(binding.InvalidInput, match="rows"):
        model.run({"a": normal(2), "b": normal(3)})


@pytest.mark.parametrize("width", [3, 4])
def test_a_branch_known_at_load_is_inlined(runtime, width):
    model = parse_model(f"""(float[n, {width}] x) => (float y) <int64[1] three = {{3}}> {{
        width = Shape<start = 1>(x)
        is_three = Equal(width, three)
        doubled = Add(x, x)
        y = If(is_three) <then_branch = yes() => (float a) {{ a = Neg(doubled) }},
                          else_branch = no() => (float b) {{ b = Exp(x) }}>
    }}""")
    check_model(runtime, model, {"x": normal(2, width)})


def test_functions_are_inlined(runtime):
    functions = """
        <domain: "local", opset_import: ["": 21]>
        Leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Twice <first> (a) => (b) { t = local.Leak<slope: float = @first>(a) b = local.Leak(t) }"""
    model = parse_model("(float[n] x) => (float y) { y = local.Twice<first = 0.5>(x) }", functions=functions)
    x = normal(9)
    np.testing.assert_array_equal(runtime.load(model).run({"x": x})["y"], np.where(x < 0, x / 8, x))


def test_a_recursive_function_is_invalid(runtime):
    functions = (
        '<domain: "local", opset_import: ["local": 1]> Again (a) => (b) { t = local.Again(a) b = local.Again(t) }'
    )
    with pytest.raises(binding.InvalidModel, match="nested more than 32 deep"):
        runtime.load(parse_model("(float[2] x) => (float y) { y = local.Again(x) }", functions=functions))


def test_an_unused_node_need_not_be_supported(runtime):
    model = runtime.load(parse_model("(float[2] x) => (float y) { unused = local.Mystery(x) y = Neg(x) }"))
    np.testing.assert_array_equal(model.run({"x": normal(2)})["y"], -normal(2))


def test_all_that_is_unsupported_is_listed(runtime):
    model = parse_model("""(float[4] x, int64[2] wanted) => (float y, float z) {
        [first] a = local.Mystery(x)
        b = local.Mystery(a)
        c = Relu(b)
        [other] y = Det(c)
        [free] z = Reshape(x, wanted)
    }""")
    with pytest.raises(binding.Unsupported) as error:
        runtime.load(model)
    assert [line.strip() for line in str(error.value).splitlines()[1:]] == [
        'Mystery node "first" and 1 more: the operator local.Mystery is not supported',
        'Det node "other": the operator Det is not supported',
    ]


IMAGE = normal(1, 2, 4, 4)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("Relu", IMAGE, leak=1), 'attribute "leak" is not supported'),
        (Case("Relu", IMAGE, IMAGE), "input 1 is not supported"),
        (Case("Dropout", IMAGE, opset=6), "opset 6 is not supported"),
        (Case("Relu", IMAGE, opset=99), "opset 99 is not supported"),
        (Case("Pad", IMAGE, fixed([0] * 8), mode="mirror"), 'mode = "mirror" is not supported'),
        (Case("Reshape", IMAGE, fixed([32] + [1] * 40)), "rank 41"),
        (Case("Cast", IMAGE, to=TensorProto.FLOAT8E5M2), "float8e5m2 tensors"),
        (Case("Identity", fixed(["text"], object)), "string tensors"),
        (Case("Relu", IMAGE, outputs=["", "second"]), "output 1 of Relu"),
    ],
)
def test_what_is_not_implemented_is_refused(runtime, case, message):
    with pytest.raises(binding.Unsupported, match=message):
        runtime.load(case.typed_model(FLOAT))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("Add", IMAGE), "input 1 is missing"),
        (Case("Add", IMAGE, integers(0, 2, 4)), "float32 and int64"),
        (Case("Concat", IMAGE, IMAGE), '"axis" is missing'),
        (Case("Softmax", IMAGE, axis=1.0), '"axis" has the wrong type'),
        (Case("Softmax", IMAGE, axis=4), "axis 4 is out of range for rank 4"),
        (Case("Transpose", IMAGE, perm=[0, 1, 1, 2]), "axis 1 is repeated"),
        (Case("Reshape", IMAGE, fixed([-1, -1])), "more than one -1"),
        (Case("Expand", IMAGE, fixed([-2, 1, 1, 1])), "size -2"),
        (Case("Slice", IMAGE, fixed([0]), fixed([1]), fixed([0]), fixed([0])), "a step is 0"),
        (Case("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[0, 1]), "strides is 0"),
        (Case("MaxPool", IMAGE, kernel_shape=[2]), "kernel_shape has 1 elements; expected 2"),
        (Case("Range", fixed(0), fixed(5), fixed(0)), "delta is 0"),
        (Case("Einsum", IMAGE, equation="ij->i"), "does not fit the shape"),
    ],
)
def test_an_invalid_node_is_named(runtime, case, message):
    with pytest.raises(binding.InvalidModel, match=f'{case.node.op_type} node "tested": .*{message}'):
        runtime.load(case.typed_model(FLOAT))


def test_an_output_of_another_type_is_invalid(runtime):
    with pytest.raises(binding.InvalidModel, match='output "y" is declared int64, but is float32'):
        runtime.load(parse_model("(float[2] x) => (int64 y) { y = Neg(x) }"))


@pytest.mark.parametrize("free", [False, True], ids=["at-load", "in-request"])
@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("Add", normal(3), normal(4)), "3 with 4"),
        (Case("Reshape", IMAGE, fixed([-1, 5])), "32, which is not a multiple of 5"),
        (Case("Squeeze", IMAGE, fixed([1])), "axis 1 is 2; expected 1"),
        (Case("Gather", IMAGE, fixed(2), axis=1), "index 2 is out of range for an axis of size 2"),
        (Case("Gather", normal(0, 3), integers(0, 1, 2)), "empty axis"),
        (Case("GatherElements", normal(2, 3), integers(0, 1, 2, 4)), "size 4 and the data only 3"),
        (Case("Split", IMAGE, fixed([3]), axis=1), "parts is 3; expected 2"),
        (Case("Pad", normal(0), fixed([1, 1]), mode="edge"), "empty axis"),
        (Case("Resize", normal(0), None, None, fixed([3])), "empty axis"),
        (Case("Conv", IMAGE, fixed(normal(1, 3, 1, 1))), "2 channels"),
        (Case("Conv", IMAGE, fixed(normal(3, 2, 1, 1)), normal(2)), "bias is 2; expected 3"),
        (Case("Conv", IMAGE, fixed(normal(1, 2, 5, 5))), "window of 5 does not fit"),
        (Case("LayerNormalization", IMAGE, normal(3)), "scale has size 3; expected 4"),
    ],
)
def test_sizes_that_do_not_fit_are_explained(runtime, case, message, free):
    with pytest.raises(binding.InvalidInput if free else binding.InvalidModel, match=f'"tested".*{message}'):
        runtime.load(case.typed_model(FLOAT, free=free)).run(case.feeds)


@pytest.mark.parametrize("operator", ["Gather", "GatherElements", "GatherND"])
@pytest.mark.parametrize("index", [3, -4, 2**40])
def test_an_index_out_of_range_fails_only_its_request(runtime, operator, index):
    table = normal(3)
    model = runtime.load(Case(operator, table, np.array([0])).typed_model(FLOAT))
    with pytest.raises(binding.InvalidInput, match="x1"):
        model.run({"x0": table, "x1": np.array([index])})
    assert model.run({"x0": table, "x1": np.array([-3])})["y0"].item() == table[0]


def test_squeeze_without_axes_drops_whichever_are_of_size_one(runtime):
    model = runtime.load(parse_model("(float[n, 1, 3] x) => (float y) { y = Squeeze(x) }"))
    assert model.run({"x": normal(2, 1, 3)})["y"].shape == (2, 3)
    assert model.run({"x": normal(1, 1, 3)})["y"].shape == (3,)
