"""What a plan assumes is a guard: a request that fails it gets a variant, and is refused only if it is invalid."""

import gc
import time
from concurrent.futures import CancelledError

import numpy as np
import pytest
from model_kinds import KINDS, oracle, parse, rows, waits_in

import laneway

ENGINES = ["reference", pytest.param("cuda", marks=pytest.mark.gpu)]


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) / 7


def variants_for(device, file, *requests):
    """Compares with ONNX Runtime, and gives how many stages the requests had to wait for."""
    runtime = laneway.Runtime(device)
    model = runtime.load(file, precision="fp32", fallback=False)
    for request in requests:
        feeds = {name: np.asarray(value) for name, value in request.items()}
        for outputs in (model.run(feeds), model.submit(feeds).result()):
            for name, expected in oracle(file, feeds).items():
                np.testing.assert_allclose(outputs[name], expected, rtol=1e-4, atol=1e-5, strict=True)
    return runtime.stats()["variants_compiled"]


def chain(first, count=70):
    """Enough nodes for a graph to count as large."""
    return " ".join(f"t{i + 1} = Neg({f't{i}' if i else first})" for i in range(count)) + f" y = Identity(t{count})"


def test_sizes_of_one_name_may_differ(any_device):
    file = parse("(float[n, m] a, float[n, m] b) => (float[?, ?] y) { y = Concat<axis = 1>(a, b) }")
    requests = [{"a": ramp(2, first), "b": ramp(2, second)} for first, second in [(3, 3), (3, 0), (1, 5), (4, 4)]]
    assert variants_for(any_device, file, *requests) == (any_device != "cpu")


@pytest.mark.parametrize("device", ENGINES)
def test_names_that_cannot_be_right_are_ignored(device):
    file = parse("(float[n] a, float[n] b) => (float[?] y) { c = Concat<axis = 0>(a, w) y = MatMul(b, c) }", w=ramp(2))
    assert variants_for(device, file, {"a": ramp(3), "b": ramp(5)}) == 0


@pytest.mark.parametrize("device", ENGINES)
def test_an_invalid_request_is_refused_with_the_names_and_compiles_nothing(device):
    model = laneway.Runtime(device).load(parse("(float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }"))
    with pytest.raises(laneway.InvalidInputError, match=r'(?s)Add.*input "b": expected n=3'):
        model.run({"a": ramp(3), "b": ramp(4)})
    assert model.runtime.stats()["variants_compiled"] == 0
    np.testing.assert_allclose(model.run({"a": ramp(3), "b": ramp(1) + 1})["y"], ramp(3) + 1)


@pytest.mark.parametrize("device", ENGINES)
def test_sizes_that_are_broadcast_together_need_not_be_equal(device):
    file = parse(f"""(float[k] s, float[n] a, float[m] b) => (float[?] y, float[?] z) {{
        c = Mul(a, s) z = Mul(b, s) {chain("c")}
    }}""")
    sizes = [(4, 4, 4), (1, 3, 5), (1, 6, 2), (3, 1, 3), (1, 1, 1)]
    assert variants_for(device, file, *({"s": ramp(k) + 1, "a": ramp(n), "b": ramp(m)} for k, n, m in sizes)) == 2


def test_squeeze_drops_whichever_axes_are_one(any_device):
    file = parse("(float[n, m, 1] x) => (float[] y) { a = Squeeze(x) y = Exp(a) }")
    shapes = [(2, 3), (1, 3), (1, 5), (4, 1), (1, 1), (0, 2)]
    assert variants_for(any_device, file, *({"x": ramp(*shape, 1)} for shape in shapes)) == 3 * (any_device != "cpu")


@pytest.mark.parametrize("device", ENGINES)
def test_a_model_that_is_valid_only_where_squeeze_drops_the_batch(device):
    file = parse("(float[n, 2, 3] x) => (float[?, ?] y) { a = Squeeze(x) y = Gemm(a, w) }", w=ramp(3, 4))
    assert variants_for(device, file, {"x": ramp(1, 2, 3)}) == 1


def test_initializers_that_are_inputs_may_be_fed(any_device):
    file = parse(
        """(float[n, 2] x, float[2, m] w, int64[1] axes, bool flag) => (float[?, ?] y, float[2, m] same) {
            a = If<then_branch = yes () => (float[?, ?] p) { p = MatMul(x, w) },
                   else_branch = no () => (float[?, ?] q) { q = Neg(x) }>(flag)
            y = ReduceSum(a, axes)
            same = Identity(w)
        }""",
        w=ramp(2, 3),
        axes=[0],
        flag=True,
    )
    extras = [{}, {"w": ramp(2, 5) - 1}, {"axes": [1]}, {"flag": False, "w": ramp(2, 1)}, {}]
    variants_for(any_device, file, *({"x": ramp(4, 2)} | extra for extra in extras))
    model = laneway.load(file, device=any_device)
    assert [info.name for info in model.inputs] == ["x"]
    with pytest.raises(laneway.InvalidInputError, match='input "w": expected float32'):
        model.run({"x": ramp(4, 2), "w": ramp(3, 3)})


@pytest.mark.parametrize("device", ENGINES)
def test_a_length_that_is_computed_from_data_is_a_free_size(device):
    graph = """(float[n] x) => (float[?] y) {
        a = ReduceSum<keepdims = 0>(x) length = Ceil(a) b = Range(start, length, step) y = Sqrt(b)
    }"""
    requests = [{"x": ramp(size)} for size in (5, 9, 30, 31)]
    assert variants_for(device, parse(graph, start=np.float32(0), step=np.float32(1)), *requests) == 1
    variants_for(device, parse(graph, start=np.float32(0.25), step=np.float32(0.5)), *requests)


def test_what_follows_a_node_of_fixed_sizes_is_compiled_once():
    file = parse(f"(float[1, t, 1] x) => (float[?, ?, ?] y) {{ a = DFT(x) {chain('a')} }}")
    assert variants_for("reference", file, *({"x": ramp(1, length, 1)} for length in (3, 4, 5, 6))) == 4 + 1


def test_variants_in_use_do_not_evict_each_other():
    file = parse("(float[64] x, int64[2] pads) => (float[?] y) { y = Pad(x, pads) }")
    requests = [{"x": ramp(64), "pads": [-cut, 0]} for cut in range(40)]
    assert variants_for("reference", file, *requests, *requests) == 40


ENDLESS = parse(
    """(float[8] x, int64 rounds) => (float[8] y) {
        y = Loop<body = round (int64 i, bool on, float[8] old) => (bool still, float[8] new) {
            still = Identity(on) new = Sin(old)
        }>(rounds, true, x)
    }""",
    true=True,
)


@pytest.mark.parametrize("device", ENGINES)
def test_a_running_loop_stops_at_its_deadline_and_when_it_is_cancelled(device):
    model, endless = laneway.Runtime(device).load(ENDLESS), {"x": ramp(8), "rounds": np.array(2**40)}
    with pytest.raises(laneway.DeadlineExceededError):
        model.run(endless, timeout=0.05)
    future = model.submit(endless)
    while not model.runtime.stats()["running"]:
        time.sleep(0.001)
    assert future.cancel()
    with pytest.raises(CancelledError):
        future.result()
    while model.runtime.stats()["running"]:
        time.sleep(0.001)
    np.testing.assert_allclose(model.run(endless | {"rounds": np.array(1)})["y"], np.sin(ramp(8)), atol=1e-6)
    assert [model.runtime.stats()[count] for count in ("expired", "cancelled", "succeeded", "failed")] == [1, 1, 1, 0]


@pytest.mark.parametrize("device", ENGINES)
@pytest.mark.parametrize(
    ("name", "waits"), {"straight": 1, "branching": 2, "looping": 1, "sizes from data": 2, "pipeline": 1}.items()
)
def test_a_lone_request_waits_only_for_the_values_that_the_host_needs(name, waits, device, tmp_path):
    KINDS[name].load(laneway.Runtime(device, trace=tmp_path / "trace.json")).run({"x": rows(200)})
    gc.collect()
    assert waits_in(tmp_path / "trace.json", device) == waits
