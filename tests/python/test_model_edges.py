"""A model's outputs, and files that are unusual but which ONNX Runtime runs."""

import binding
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from test_stages import assert_close, check, normal, oracle, parse

X = normal(2, 2)


@pytest.fixture(scope="module", params=["reference", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def any_runtime(request):
    return binding.Runtime(request.param)


@pytest.mark.parametrize("operator", ["Neg", "NonZero", "Det"])
def test_outputs_may_be_repeated_or_be_inputs_or_initializers(any_runtime, operator):
    graph = f"(float[2, 2] x) => (y, x, y, w, z, x, w) {{ y = {operator}(x) z = Abs(x) }}"
    model = parse(graph, w=normal(3))
    loaded = any_runtime.load(model, fallback="on")
    assert [output.name for output in loaded.outputs] == list("yxywzxw")
    for _ in range(2):
        outputs = loaded.run({"x": X})
        assert_close(outputs, oracle(model).run(list(outputs), {"x": X}))
        outputs["w"][:] = 0


UNTYPED = {
    "one graph": "a = Relu(x) y = Cast<to = 6>(a)",
    "a size from data": "a = NonZero(x) y = Cast<to = 10>(a)",
    "a branch": """c = Cast<to = 9>(at) y = If<
        then_branch = yes () => (p) { p = Shape(x) }, else_branch = no () => (q) { q = Identity(at) }>(c)""",
    "a variant": "a = Tile(x, twice) b = ReduceSum(a, at) y = IsNaN(b)",
    "a region": "a = Det(x) y = Cast<to = 11>(a)",
}


@pytest.mark.parametrize("name", UNTYPED)
def test_an_untyped_output_gets_its_type(any_runtime, name):
    model = parse(f"(float[2, 2] x, int64[1] at) => (y) {{ {UNTYPED[name]} }}", twice=np.array([2, 2]))
    feeds = {"x": X, "at": np.array([1])}
    expected = oracle(model).run(None, feeds)
    loaded = any_runtime.load(model, fallback="on" if name == "a region" else "off")
    assert loaded.outputs[0].dtype == expected[0].dtype
    assert_close(loaded.run(feeds), expected)


@pytest.mark.parametrize(
    ("declared", "inferred"),
    [("[]", ("n", 3)), ("[?, ?]", ("n", 3)), ("[a, b]", ("a", 3)), ("[2, 4]", (2, 3)), ("[3]", ("n", 3))],
)
@pytest.mark.parametrize("beside", ["Abs", "NonZero"], ids=["one graph", "in parts"])
def test_output_shapes_are_inferred(any_runtime, beside, declared, inferred):
    model = parse(f"(float[n, 3] x) => (float{declared} y, z) {{ y = Neg(x) z = {beside}(x) }}")
    assert any_runtime.load(model).outputs[0].shape == inferred
    assert check(any_runtime, model, {"x": normal(5, 3)}) == 0


def test_a_wrong_output_type_is_invalid_in_parts_too(runtime):
    for nodes in ["y = Neg(x)", "a = NonZero(x) y = Cast<to = 1>(a)"]:
        with pytest.raises(binding.InvalidModel, match="is declared int32, but is float32"):
            runtime.load(parse(f"(float[2] x) => (int32[] y) {{ {nodes} }}"), fallback="on")


def adding(nodes="", inputs="", **weights):
    return parse(f"(float[2, 2] x {inputs}) => (float[] y) {{ {nodes} y = Add(x, w) }}", **weights)


def with_initializer(name):
    model = adding(w=normal(2))
    model.graph.initializer.append(numpy_helper.from_array(normal(2), name))
    return model


def sparse(indices, as_node=False):
    values = numpy_helper.from_array(normal(2), "w")
    tensor = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 2])
    model = adding()
    if as_node:
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=tensor))
    else:
        model.graph.sparse_initializer.append(tensor)
    return model


def typed_in_value_info():
    model = adding(w=normal(2))
    model.graph.value_info.append(model.graph.input[0])
    model.graph.input[0].ClearField("type")
    return model


def function_defined_twice():
    header = '<domain: "local", opset_import: ["": 18]>'
    return onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18, "local": 1]>
        model (float[2, 2] x) => (float[] y) {{ y = local.F(x) }}
        {header} F (a) => (b) {{ b = Neg(a) }} {header} F (a) => (b) {{ b = Sin(a) }}""")


CONSTANT = "w = Constant<value = float[2] {7, 8}>()"
UNUSUAL = {
    "an initializer twice": with_initializer("w"),
    "an initializer without a name": with_initializer(""),
    "a constant over an initializer": adding(CONSTANT, w=normal(2)),
    "a constant over an input": adding(CONSTANT, ", float[2] w"),
    "a constant twice": adding(CONSTANT.replace("7", "1") + CONSTANT),
    "sparse by positions": sparse([1, 2]),
    "sparse by coordinates": sparse([[0, 1], [1, 1]]),
    "a sparse constant": sparse([0, 3], as_node=True),
    "an input typed in value_info": typed_in_value_info(),
    "a function twice": function_defined_twice(),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_the_engine_reads_a_file_as_onnx_runtime_does(runtime, name):
    check(runtime, UNUSUAL[name], {"x": X})


@pytest.mark.parametrize("indices", [[0, 4], [-1, 0], [[0, 2], [0, 0]], [0]])
def test_sparse_indices_are_checked(runtime, indices):
    with pytest.raises(binding.InvalidModel, match="sparse tensor"):
        runtime.load(sparse(indices))


def test_a_model_without_the_standard_opset_falls_back(runtime):
    model = adding(w=normal(2))
    del model.opset_import[0]
    check(runtime, model, {"x": X}, fallback="on")


def test_a_rank_beyond_the_engines_falls_back(runtime):
    x = normal(*[1] * 39, 2)
    check(runtime, parse("(float[] x) => (float[] y) { y = Add(x, w) }", w=x), {"x": x}, fallback="on")


def test_an_initializer_of_strings_may_be_an_output(runtime):
    model = parse("""(bool c) => (int64[] y) {
        s = If<then_branch = yes () => (string[] p) {}, else_branch = no () => (string[] q) { q = Identity(w) }>(c)
        y = Cast<to = 7>(s)
    }""")
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.STRING, [1], [b"1"]))
    model.graph.node[0].attribute[0].g.initializer.append(helper.make_tensor("p", TensorProto.STRING, [1], [b"2"]))
    check(runtime, model, {"c": True}, {"c": False}, fallback="on")


def loop(state, outputs, nodes, after="z = Identity(rows)"):
    return parse(
        f"""(float[d] x, int64 n) => (float[] y, float[] z) {{
            k = Neg(w)
            y, rows = Loop<body = body (int64 i, bool go, float[?] {state}) => (bool again, {outputs}) {{
                again = Identity(go) next = Sin({state}) {nodes}
            }}>(n, , x)
            {after}
        }}""",
        w=normal(2),
    )


LOOPS = {
    "a declared size": loop("s", "float[?] next, float[3] row", "row = Neg(next)"),
    "a declared size beside an untyped output": loop("s", "next, float[3] row", "row = Neg(next)"),
    "a shadowed initializer": loop("w", "next, row", "row = Abs(k)"),
    "an untyped result of a region": loop("s", "next, row", "m = Constant<value = float[1, 1] {2}>() row = Det(m)"),
    "strings": loop("s", "next, string[2] row", "row = Cast<to = 8>(k)", "z = Cast<to = 1>(rows)"),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_of_any_number_of_rounds(runtime, name):
    check(runtime, LOOPS[name], *({"x": normal(3), "n": rounds} for rounds in [0, 2, -1]), fallback="on")


def test_a_loop_may_leave_an_output_out(runtime):
    model = loop("s", "next, row", "row = Neg(next)")
    model.graph.node[1].output[0] = ""
    del model.graph.output[0]
    x = normal(3)
    assert_close(runtime.load(model).run({"x": x, "n": 2}), [-np.stack([np.sin(x), np.sin(np.sin(x))])])


ANY_RANK = parse("(float[] x) => (float[] y) { y = Neg(x) }")
TOO_MANY_AXES = [1] * 32 + [2]


@pytest.mark.parametrize("mode", ["on", "late"])
def test_a_node_that_a_request_makes_the_engine_refuse_falls_back(runtime, mode):
    check(runtime, ANY_RANK, *({"x": normal(*shape)} for shape in [[2], TOO_MANY_AXES, [3]]), fallback=mode)


def test_late_fallback_can_be_refused(runtime, monkeypatch):
    with pytest.raises(binding.Unsupported, match="fallback to ONNX Runtime is off"):
        runtime.load(parse("(float[2, 2] x) => (y) { y = Det(x) }"), fallback="late")
    monkeypatch.setenv("LANEWAY_FALLBACK", "off")
    for mode in ["off", "late"]:
        model = runtime.load(ANY_RANK, fallback=mode)
        with pytest.raises(binding.Unsupported, match="fallback to ONNX Runtime is off"):
            model.run({"x": normal(*TOO_MANY_AXES)})


def test_onnx_runtime_judges_a_node_that_the_engine_calls_invalid(runtime):
    """ONNX Runtime does not look at the sizes until a round runs."""
    model = loop("s", "next, float[7] row", "seven = Constant<value = int64[1] {7}>() row = Reshape(k, seven)")
    with pytest.raises(binding.InvalidModel, match="Reshape"):
        runtime.load(model)
    check(runtime, model, {"x": normal(3), "n": 0}, fallback="on")
    with pytest.raises(binding.InvalidInput, match=r"(?s)Reshape node.*ONNX Runtime"):
        runtime.load(model, fallback="on").run({"x": normal(3), "n": 1})


def test_a_node_that_both_call_invalid_keeps_the_engines_message(runtime):
    model = parse("(float[2, 3] x) => (float[] y) { y = MatMul(x, x) }")
    with pytest.raises(binding.InvalidModel, match="MatMul") as own:
        runtime.load(model)
    with pytest.raises(binding.InvalidModel, match="ONNX Runtime") as both:
        runtime.load(model, fallback="on")
    assert str(both.value).startswith(str(own.value))


def test_an_invalid_request_sends_no_other_to_onnx_runtime(runtime):
    loaded = runtime.load(parse("(float[2, 2] x, int64[1] at) => (y) { y = ReduceSum(x, at) }"), fallback="on")
    with pytest.raises(binding.InvalidInput, match="ReduceSum"):
        loaded.run({"x": X, "at": [-5]})
    before = runtime.stats().variants_compiled
    assert_close(loaded.run({"x": X, "at": [-1]}), [X.sum(1, keepdims=True)])
    assert runtime.stats().variants_compiled == before + 1


NOISE = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18, "local": 1]>
    model (float[n, 500] x) => (float[] a, float[] b, float[] c) {
        a = local.Draw(x) c = local.Draw(x) t = Tanh(a) b = local.Draw(t)
    }
    <domain: "local", opset_import: ["": 18]> Draw (like) => (noise) {
        drawn = RandomNormalLike(like) words = Cast<to = 8>(drawn) noise = Cast<to = 1>(words)
    }""")
ZEROS = {"x": np.zeros((1, 500), np.float32)}


def test_onnx_runtime_draws_other_numbers_for_each_node(any_runtime):
    noises = np.concatenate(list(any_runtime.load(NOISE, fallback="on", seed=1).run(ZEROS).values()))
    assert np.abs(np.corrcoef(noises) - np.eye(3)).max() < 0.3


def test_the_cpu_device_honours_the_seed():
    runtime = binding.Runtime("cpu")
    models = [runtime.load(NOISE, seed=seed) for seed in [1, 1, 2]]
    first, same, other = (model.run(ZEROS)["a"] for model in models)
    np.testing.assert_array_equal(first, same)
    assert not np.array_equal(first, other)
    assert not np.array_equal(first, models[0].run(ZEROS)["a"])
