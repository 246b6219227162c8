"""Models that are huge, deep or built to blow up, each loaded by a process whose memory, stack and time are capped."""

import re
import resource
import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from operator_cases import assert_same, make_model, normal, parse_model, run_oracle
from test_reader import field, with_graph

CAPS = {
    resource.RLIMIT_DATA: 1 << 30,
    resource.RLIMIT_STACK: 512 << 10,
    resource.RLIMIT_CPU: 20,
    resource.RLIMIT_CORE: 0,
}


@pytest.fixture
def capped(cli, tmp_path):
    """Runs a command of `laneway` on a model."""

    def limit():
        for kind, most in CAPS.items():
            resource.setrlimit(kind, (most, most))

    def call(command, model, *arguments, status=0):
        (tmp_path / "model.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        words = [cli, command, "model.onnx", *arguments]
        done = subprocess.run(words, cwd=tmp_path, preexec_fn=limit, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return call


CONSTANTS = f"""<int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] end = {{99999999}}, int64[1] zero = {{0}},
    int64[3] by_three = {{0, 3, 10}}, int64[3] by_two = {{0, 2, 15}}, int64[2] flat = {{0, 30}},
    int64[30] order = {{{", ".join(str(i * 7 % 30) for i in range(30))}}},
    float[30, 30] w = {{{", ".join(map(str, np.eye(30).ravel()))}}}>"""
SHUFFLE = "@a = Reshape(@x, by_three) @b = Transpose<perm = [0, 2, 1]>(@a)"


def chain(link, length, shape="n, 30", first="@y = Identity(x)", last="y = Identity(@x)"):
    """In each piece of text, @x is the value so far, @y the next one, and any other @ makes a name its own."""
    pieces = [first, *[link] * length, last]
    nodes = [
        piece.replace("@x", f"t{i}").replace("@y", f"t{i + 1}").replace("@", f"u{i}") for i, piece in enumerate(pieces)
    ]
    return f"(float[{shape}] x) => (float y) {CONSTANTS} {{ {' '.join(nodes)} }}"


CHAINS = {
    "maps": ("@y = Neg(@x)", 5000),
    "diamonds": ("@a = Abs(@x) @y = Min(@x, @a)", 3000),
    "maps between products": ("@y = Neg(@x)", 5000, "n, 30", "@y = MatMul(x, w)", "p = MatMul(@x, w) y = Add(p, @x)"),
    "maps before a window": ("@y = Neg(@x)", 20_000, "n, 30", "@y = MatMul(x, w)", "y = ReduceMax(@x, one)"),
    "products": ("@y = MatMul(@x, w)", 2000),
    "reductions": ("@a = ReduceMax(@x, one) @y = Sub(@x, @a)", 2000),
    "gathers": ("@y = Gather<axis = 1>(@x, order)", 2000),
    "constants": ("@y = Neg(@x)", 5000, "n, 30", "@y = Identity(w)", "y = MatMul(x, @x)"),
    "shuffles": (f"{SHUFFLE} @c = Reshape(@b, by_two) @d = Transpose<perm = [0, 2, 1]>(@c) @y = Reshape(@d, flat)", 60),
    "shuffles and maps": (f"{SHUFFLE} @c = Reshape(@b, flat) @y = Neg(@c)", 100),
    "shuffles of free sizes": ("@s = Shape(@x) @a = Transpose(@x) @y = Reshape(@a, @s)", 60, "n, m"),
    "shuffles before a gather": (
        f"{SHUFFLE} @y = Reshape(@b, flat)",
        100,
        "n, 30",
        "@y = Neg(x)",
        "y = Gather<axis = 1>(@x, order)",
    ),
    "slices": ("@y = Slice(@x, one, end, one)", 28, "n, m"),
    "sizes": (
        "@a = Div(@x, two) @b = Sub(@x, @a) @y = Add(@b, two)",
        300,
        "n, m",
        "@y = Shape(x)",
        "y = Cast<to = 1>(@x)",
    ),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_deep_chain_gives_the_right_result(capped, tmp_path, name):
    model, x = parse_model(chain(*CHAINS[name])), normal(2, 30)
    np.save(tmp_path / "x.npy", x)
    capped("run", model, "--device", "reference", "--input", "x=x.npy", "--output-dir", "out")
    assert_same({"y": np.load(tmp_path / "out/y.npy")}, run_oracle(model, {"x": x}))


def doubling_functions(levels):
    """The first expands into 2 ** levels nodes."""
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    callers = [f"{header} F{i} (a) => (b) {{ t = local.F{i + 1}(a) b = local.F{i + 1}(t) }}" for i in range(levels)]
    functions = " ".join([*callers, f"{header} F{levels} (a) => (b) {{ b = Neg(a) }}"])
    return parse_model("(float[2] x) => (float y) { y = local.F0(x) }", functions=functions)


def test_functions_may_expand_up_to_the_limit(capped):
    assert "kernels" in capped("inspect", doubling_functions(13))
    assert "more than 500000 nodes" in capped("inspect", doubling_functions(30), status=1)
    assert "nested more than 32 deep" in capped("inspect", doubling_functions(3000), status=1)


def test_the_number_of_nodes_is_limited(capped):
    nodes = field(1, field(4, b"Neg")) * 10_000_000
    assert "more than 500000 nodes" in capped("inspect", with_graph(nodes), status=1)


@pytest.mark.full
def test_a_model_with_the_most_nodes_loads(capped, monkeypatch):
    monkeypatch.setitem(CAPS, resource.RLIMIT_DATA, 3 << 30)
    monkeypatch.setitem(CAPS, resource.RLIMIT_CPU, 60)
    assert "kernels" in capped("inspect", parse_model(chain("@y = Neg(@x)", 499_000)))


@pytest.mark.full
def test_unrolling_is_limited(capped, tmp_path):
    layer = """@a = LSTM<hidden_size = 1>(@x, gates, gates) @y = Squeeze(@a, one)"""
    model = parse_model(chain(layer, 10_000, "128, 1, 1"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(1, 4, 1), "gates"))
    arguments = ["--device", "reference", "--no-fallback", "--input", "x=x.npy", "--output-dir", "out"]
    np.save(tmp_path / "x.npy", normal(128, 1, 1))
    assert "unrolls into more than 500000" in capped("run", model, *arguments, status=1)


def test_a_result_of_too_high_a_rank_falls_back(capped):
    assert "rank 33, and the limit is 32" in capped("inspect", parse_model(chain("@y = Unsqueeze(@x, one)", 40)))


def test_what_follows_the_most_stages_falls_back(capped):
    link = "@a = NonZero(@x) @b = Cast<to = 1>(@a) @y = Squeeze(@b, zero)"
    report = capped("inspect", parse_model(chain(link, 1001, "n")))
    assert re.search(r"Stage 1000: ONNX Runtime.*\n.*more than 1000 stages", report)


def test_constants_beyond_the_limit_are_left_to_the_request_and_its_budget(capped, tmp_path):
    """Folded, this would take 8 GB."""
    model = parse_model("""(float[1] x) => (float y)
        <float first = {0}, float last = {2e9}, float step = {1}, int64 axis = {0}> {
        a = Range(first, last, step) b = Sin(a) c = CumSum(b, axis) d = ReduceMax(c) y = Add(x, d)
    }""")
    np.save(tmp_path / "x.npy", normal(1))
    arguments = ["--device", "reference", "--memory-budget", "100MiB", "--input", "x=x.npy", "--output-dir", "out"]
    assert "raise memory_budget" in capped("run", model, *arguments, status=1)


def test_many_inputs_outputs_and_equal_looking_weights(capped):
    count = 10_000
    weights = np.zeros((count, 32), np.float32)
    weights[:, -1] = np.arange(count)
    model = make_model(
        [helper.make_node("Add", [f"x{i}", f"w{i}"], [f"y{i}"]) for i in range(count)],
        [helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [f"n{i}", 32]) for i in range(count)],
        [helper.make_tensor_value_info(f"y{i}", TensorProto.FLOAT, None) for i in range(count)],
        [onnx.numpy_helper.from_array(row, f"w{i}") for i, row in enumerate(weights)],
    )
    assert f"{count} kernels" in capped("inspect", model)
