"""Requests of different lengths share a batch, and each gets what it would get alone."""

import os
import re
from dataclasses import replace

import binding
import numpy as np
import onnx
import pytest
from bursts import assert_blind_to_neighbours, lane_held, run_burst
from model_checks import TOLERANCES, assert_agrees, ort_model
from operator_cases import assert_same, normal, oracle_of, parse_model
from zoo_checks import cases_of, path_or_skip, worst_error

from bench.models import catalog, zoo
from bench.models.requests import request
from bench.models.zoo import conversions

SHAPES = [(1, 9), (2, 3), (1, 21), (1, 4), (3, 17), (1, 9)]

# Each makes y of [rows, length, 4] from x of that shape. Its other names start with `_`.
STEPS = [
    "_m = ReduceMean(x, one) y = Add(x, _m)",
    "_m = ReduceMax(x, one) y = Mul(x, _m)",
    "_m = ReduceSum(x, both) _t = Tanh(_m) y = Add(x, _t)",
    "y = Softmax<axis = 1>(x)",
    "y = CumSum<reverse = 1, exclusive = 1>(x, first)",
    "y = CumSum(x, first)",
    "y = Slice(x, last, least, one, last)",
    "_e = Slice(x, last, most, one) y = Add(x, _e)",
    "_e = Gather<axis = 1>(x, last) _p = MatMul(_e, w) y = Sub(x, _p)",
    "_p = Pad(x, shift) y = Slice(_p, zero, last, one)",
    "_a = ArgMax<axis = 1>(x) _e = GatherElements<axis = 1>(x, _a) y = Mul(x, _e)",
    "_s = Shape<start = 1, end = 2>(x) _n = Cast<to = 1>(_s) y = Div(x, _n)",
    "_s = Shape(x) _n = Gather(_s, first) _r = Range(none, _n, first) _f = Cast<to = 1>(_r) _u = Unsqueeze(_f, one)"
    " _c = Cos(_u) y = Add(x, _c)",
    "_t = Transpose<perm = [1, 0, 2]>(x) _p = MatMul(_t, w) y = Transpose<perm = [1, 0, 2]>(_p)",
    "_t = Transpose<perm = [0, 2, 1]>(x) _s = MatMul(x, _t) _p = Softmax(_s) y = MatMul(_p, x)",
    "y = LayerNormalization(x, scale)",
    "_s = ReduceSum(x, two) _p = Softmax<axis = 1>(_s) _t = Transpose<perm = [0, 2, 1]>(_p) _m = MatMul(_t, x)"
    " y = Add(x, _m)",
    "_t = Transpose<perm = [0, 2, 1]>(x) _p = MatMul(w, _t) y = Transpose<perm = [0, 2, 1]>(_p)",
    "_s = ReduceSum(x, two) _t = Transpose<perm = [0, 2, 1]>(_s) _d = Sub(_s, _t) _e = Cos(_d) _m = ReduceMean(_e, two)"
    " y = Add(x, _m)",
    "_c = Concat<axis = 1>(x, x) _s = CumSum(_c, first) y = Slice(_s, one, most, one, two)",
    "_t = Transpose<perm = [0, 2, 1]>(x) _s = MatMul(x, _t) _p = Sigmoid(_s) _c = CumSum(_p, first) _m = MatMul(_c, x)"
    " y = Tanh(_m)",
    "_t = Transpose<perm = [0, 2, 1]>(x) _s = MatMul(x, _t) _p = Softmax<axis = 1>(_s) _m = ReduceMax(_p, both)"
    " y = Mul(x, _m)",
    "y, _i = TopK(x, four)",
    "_m = ReduceMean(x, one) _v, _i = TopK(_m, four) y = Add(x, _v)",
    "_t = Transpose<perm = [0, 2, 1]>(x) _c = Conv<pads = [3, 1], dilations = [2]>(_t, taps)"
    " y = Transpose<perm = [0, 2, 1]>(_c)",
]
CONSTANTS = """
    int64 none = {0}, int64 first = {1}, int64[1] zero = {0}, int64[1] one = {1}, int64[2] both = {1, 2},
    int64[1] two = {2}, int64[1] four = {4}, float[4, 4, 3] taps = {TAPS},
    int64[1] last = {-1}, int64[1] least = {-9223372036854775807}, int64[1] most = {9223372036854775807},
    int64[6] shift = {0, 1, 0, 0, 0, 0}, float[4] scale = {1, 2, -1, 0.5},
    float[4, 4] w = {1, 0, -1, 0.5, 0.2, 1, 0, 0, -0.3, 0, 1, 0.7, 0, 0.4, 0, -1}""".replace(
    "TAPS", ", ".join(f"{x:.2f}" for x in normal(48) / 3)
)


def chain(steps, rows="rows"):
    def renamed(index, step):
        names = {"x": f"v{index}", "y": f"v{index + 1}", "_": f"t{index}_"}
        return re.sub(r"\b[xy]\b|\b_", lambda found: names[found[0]], step)

    words = " ".join(renamed(index, step) for index, step in enumerate(steps))
    return parse_model(
        f"""(float[{rows}, length, 4] v0) => (float[{rows}, length, 4] v{len(steps)}, float[{rows}, 1, 4] pooled)
        <{CONSTANTS}> {{ {words} pooled = ReduceMean(v{len(steps)}, one) }}"""
    )


def check_chain(runtime, steps, rows="rows"):
    """Gives the number of batches."""
    source = chain(["y = MatMul(x, w)", *steps], rows)
    requests = [{"v0": normal(n if rows == "rows" else 1, length, 4, seed=i)} for i, (n, length) in enumerate(SHAPES)]
    model, oracle = runtime.load(source, precision="fp32"), oracle_of(source)
    outputs, batches = run_burst(runtime, model, requests)
    for feeds, got in zip(requests, outputs, strict=True):
        assert_agrees(got, dict(zip(got, oracle(feeds), strict=True)), TOLERANCES["fp32"])
    assert_blind_to_neighbours(runtime, model, requests, seed=len(steps))
    return batches


@pytest.mark.parametrize("index", range(len(STEPS)))
def test_a_step_keeps_to_its_own_sequence(runtime, index):
    assert check_chain(runtime, [STEPS[index]], rows=1) == 1


@pytest.mark.parametrize("seed", range(8))
def test_random_chains(runtime, seed):
    check_chain(runtime, list(np.random.default_rng(seed).choice(STEPS, 4)))


def with_weights(source, **shapes):
    for seed, (name, shape) in enumerate(shapes.items()):
        source.graph.initializer.append(onnx.numpy_helper.from_array(normal(*shape, seed=seed) / 3, name))
    return source


def check_one_batch(runtime, source, requests):
    model, oracle = runtime.load(source, precision="fp32"), oracle_of(source)
    outputs, batches = run_burst(runtime, model, requests)
    assert batches == 1
    for feeds, got in zip(requests, outputs, strict=True):
        assert_agrees(got, dict(zip(got, oracle(feeds), strict=True)), TOLERANCES["fp32"])
    assert_blind_to_neighbours(runtime, model, requests, seed=1)


# Each makes y from x of [rows, 4, length], with the weights w.
LAYERS_OVER_TIME = [
    ("y = Conv<strides = [3]>(x, w)", (6, 4, 5)),
    ("y = Conv<strides = [4]>(x, w)", (6, 4, 2)),
    ('y = Conv<strides = [2], auto_pad = "SAME_LOWER">(x, w)', (6, 4, 4)),
    ("y = Conv<group = 2, pads = [8, 8]>(x, w)", (6, 2, 16)),
    ("y = ConvTranspose<strides = [3], pads = [1, 1]>(x, w)", (4, 6, 5)),
    ("c = Conv(x, w) y = MaxPool<kernel_shape = [3], strides = [2], pads = [1, 1]>(c)", (6, 4, 1)),
    ("c = Conv<strides = [2]>(x, w) y = Softmax(c)", (6, 4, 3)),
    ("u = Unsqueeze(x, one) y = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(u, w)", (6, 1, 3, 3)),
    ("u = Unsqueeze(x, one) t = Transpose<perm = [0, 1, 3, 2]>(u) y = Conv<strides = [2, 1]>(t, w)", (6, 1, 3, 2)),
    ("c = Conv(x, w) t = Transpose<perm = [0, 2, 1]>(c) y = MatMul(c, t)", (12, 4, 3)),
    ("m = ReduceMax(x, two) p = Concat<axis = 2>(m, m, m) y = Conv(p, w)", (6, 4, 2)),
]


@pytest.mark.parametrize(("nodes", "filters"), LAYERS_OVER_TIME)
def test_a_layer_over_time_keeps_to_its_own_clip(runtime, nodes, filters):
    source = parse_model(
        f"(float[rows, 4, length] x) => (y) <int64[1] one = {{1}}, int64[1] two = {{2}}> {{ {nodes} }}"
    )
    requests = [{"x": normal(rows, 4, length + 3, seed=i)} for i, (rows, length) in enumerate(SHAPES)]
    check_one_batch(runtime, with_weights(source, w=filters), requests)


def random_layer_over_time(random, x, y, weights):
    window, stride = (int(n) for n in random.integers(1, 4, 2))
    pads = f"pads = {[int(n) for n in random.integers(0, window, 2)]}"
    moving = f"kernel_shape = [{window}], strides = [{stride}]"
    weights[f"w{y}"] = (4, 4, window)
    return f"{y} = " + random.choice(
        [
            f"Conv<{moving}, {pads}, dilations = [{random.integers(1, 3)}]>({x}, w{y})",
            f'Conv<{moving}, auto_pad = "SAME_UPPER">({x}, w{y})',
            f"ConvTranspose<{moving}, {pads}>({x}, w{y})",
            f"MaxPool<{moving}, {pads}, ceil_mode = 1>({x})",
            f"AveragePool<{moving}, {pads}>({x})",
            f'Pad<mode = "{random.choice(["constant", "reflect", "edge"])}">({x}, margins)',
            f'Resize<mode = "{random.choice(["nearest", "linear"])}">({x}, "", twice)',
            f"InstanceNormalization({x}, gain, gain)",
            f"Slice({x}, back, front, time, back)",
            f"Concat<axis = 2>({x}, {x})",
        ]
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("LANEWAY_RANDOM_GRAPHS", 12))))
def test_random_layers_over_time(runtime, seed):
    random, weights = np.random.default_rng(seed), {"w": (4, 4, 1), "gain": (4,)}
    layers = " ".join(random_layer_over_time(random, f"v{i}", f"v{i + 1}", weights) for i in range(3))
    source = parse_model(f"""(float[rows, 4, length] x) => (v3)
        <int64[6] margins = {{0, 0, 1, 0, 0, 2}}, float[3] twice = {{1, 1, 2}}, int64[1] back = {{-1}},
         int64[1] front = {{-9223372036854775807}}, int64[1] time = {{2}}> {{ v0 = Conv(x, w) {layers} }}""")
    requests = [{"x": normal(1, 4, length + 70, seed=i)} for i, (_, length) in enumerate(SHAPES)]
    check_one_batch(runtime, with_weights(source, **weights), requests)


@pytest.mark.parametrize("has_lengths", [False, True])
@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_recurrent_layer_keeps_to_its_own_clip(runtime, kind, gates, has_lengths):
    source = parse_model(f"""
        (float[rows, length, 4] x, int32[rows] lengths, float[rows, 2, 70] state) => (y, last) {{
          steps = Transpose<perm = [1, 0, 2]>(x)
          first = Transpose<perm = [1, 0, 2]>(state)
          all, end = {kind}<hidden_size = 70, direction = "bidirectional">(
            steps, w, r, b, {"lengths" if has_lengths else '""'}, first)
          y = Transpose<perm = [2, 0, 1, 3]>(all)
          last = Transpose<perm = [1, 0, 2]>(end)
        }}""")
    source = with_weights(source, w=(2, gates * 70, 4), b=(2, gates * 140))
    source.graph.initializer.append(onnx.numpy_helper.from_array(normal(2, gates * 70, 70) / 12, "r"))
    requests = [
        {"x": normal(rows, length, 4, seed=i), "state": normal(rows, 2, 70, seed=i)}
        | {"lengths": length - np.arange(rows, dtype=np.int32)}
        for i, (rows, length) in enumerate(SHAPES)
    ]
    check_one_batch(runtime, source, requests)


def test_a_clip_that_a_stride_leaves_empty_runs_by_itself(runtime):
    nodes = "m = MatMul(x, w) y = Slice(m, two, most, one, two)"
    source = parse_model(f"(float[rows, length, 4] x) => (y) <{CONSTANTS}> {{ {nodes} }}")
    requests = [{"x": normal(1, length, 4)} for length in (7, 2, 12)]
    outputs, batches = run_burst(runtime, runtime.load(source, precision="fp32"), requests)
    assert batches == 2
    for feeds, got in zip(requests, outputs, strict=True):
        assert_same(got, oracle_of(source)(feeds))


@pytest.mark.parametrize(
    ("name", "axis", "least"),
    [(name, "sequence", 0) for name in ("rotary_decoder", "modernbert", "t5_encoder", "deberta")]
    + [("wav2vec2", "samples", 400), ("deep_speech", "columns", 4), ("hifigan", "columns", 0)],
)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_model_of_the_zoo_packs_its_lengths(runtime, name, axis, least, precision):
    entry = zoo.SMALL[f"{name}.small"]
    path = path_or_skip(entry)
    cases = cases_of(entry, path, *({"batch": 1, axis: least + length * (1 + least // 20)} for _, length in SHAPES))
    model, requests = runtime.load(path, precision), [feeds for feeds, _ in cases]
    outputs, batches = run_burst(runtime, model, requests)
    assert batches == 1
    worst_error(entry, precision, outputs, cases)
    assert_blind_to_neighbours(runtime, model, requests, seed=1, precision=precision)


@pytest.mark.parametrize(
    ("name", "axis", "least"), [("bert", "sequence", 0), ("wav2vec2", "samples", 400), ("hifigan", "columns", 0)]
)
@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_a_quantised_model_packs_its_lengths(runtime, name, axis, least, form, tmp_path):
    entry, path = replace(zoo.SMALL[f"{name}.small"], comparison="cosine"), tmp_path / "model.onnx"
    path_or_skip(entry)
    conversions.quantise(entry, path, form)
    model = runtime.load(path, "fp32")
    requests = [entry.feeds(i, batch=1, **{axis: least + 3 * length}) for i, (_, length) in enumerate(SHAPES)]
    outputs, batches = run_burst(runtime, model, requests)
    assert batches == 1
    worst_error(entry, "fp32", outputs, [(feeds, model.run(feeds)) for feeds in requests])
    assert_blind_to_neighbours(runtime, model, requests, seed=1)


@pytest.mark.parametrize("precision", ["default", "fp16"])
@pytest.mark.parametrize("name", ["roberta_small", "roberta_eager_small"])
def test_texts_of_different_lengths_share_one_batch(runtime, name, precision):
    path = catalog.path(name, "hidden")
    model, oracle = runtime.load(path, precision), ort_model(path)
    requests = [request(name, seed, *shape) for seed, shape in enumerate(SHAPES)]
    outputs, batches = run_burst(runtime, model, requests)
    assert batches == 1
    for feeds, got in zip(requests, outputs, strict=True):
        assert_agrees(got, oracle(feeds), TOLERANCES[precision])
    assert_blind_to_neighbours(runtime, model, requests, seed=1)


def test_a_bad_token_fails_its_own_text_alone(runtime):
    path = catalog.path("roberta_small")
    model = runtime.load(path, "fp32")
    requests = [request("roberta_small", seed, *shape) for seed, shape in enumerate(SHAPES)]
    requests[2]["input_ids"][0, 5] = 100_000
    with lane_held(runtime):
        futures = [model.submit(feeds) for feeds in requests]
    with pytest.raises(binding.InvalidInput, match="100000"):
        futures.pop(2).get()
    for feeds, future in zip(requests[:2] + requests[3:], futures, strict=True):
        assert_agrees(future.get(), ort_model(path)(feeds), TOLERANCES["fp32"])


def test_sizes_with_names_of_their_own_are_tied_until_one_is_broadcast(runtime):
    layers = " ".join(f"m{i} = Mul(v{i}, mask) v{i + 1} = Add(m{i}, v0)" for i in range(40))
    source = parse_model(f"(float[a, b] v0, float[c, d] mask) => (float[?, ?] v40) {{ {layers} }}")
    model, oracle = runtime.load(source), oracle_of(source)

    def check(*shapes, is_walked=False):
        requests = [{"v0": normal(*own), "mask": normal(*other, seed=1) / 4} for own, other in shapes]
        outputs, batches = run_burst(runtime, model, requests, is_walked)
        for feeds, got in zip(requests, outputs, strict=True):
            assert_same(got, oracle(feeds))
        return batches

    assert check([(1, 7), (1, 7)], [(2, 7), (2, 7)]) == 1
    assert check([(2, 7), (2, 7)], [(2, 7), (1, 7)], [(2, 1), (2, 7)], is_walked=True) == 3
    with pytest.raises(binding.InvalidInput, match="cannot broadcast a size of 7 with 5"):
        model.run({"v0": normal(2, 7), "mask": normal(2, 5)})
