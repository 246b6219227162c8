"""Requests of different lengths share a batch, and each gets what it would get alone."""

import re

import binding
import numpy as np
import pytest
from bursts import assert_blind_to_neighbours, lane_held, run_burst
from model_checks import TOLERANCES, assert_agrees, ort_model
from operator_cases import assert_same, normal, oracle_of, parse_model

from bench.models import catalog
from bench.models.requests import request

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
]
CONSTANTS = """
    int64 none = {0}, int64 first = {1}, int64[1] zero = {0}, int64[1] one = {1}, int64[2] both = {1, 2},
    int64[1] last = {-1}, int64[1] least = {-9223372036854775807}, int64[1] most = {9223372036854775807},
    int64[6] shift = {0, 1, 0, 0, 0, 0}, float[4] scale = {1, 2, -1, 0.5},
    float[4, 4] w = {1, 0, -1, 0.5, 0.2, 1, 0, 0, -0.3, 0, 1, 0.7, 0, 0.4, 0, -1}"""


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
    batches = check_chain(runtime, [STEPS[index]], rows=1)
    assert batches == 1 or "Pad" in STEPS[index], "only an axis of another length keeps a model from being packed"


@pytest.mark.parametrize("seed", range(8))
def test_random_chains(runtime, seed):
    check_chain(runtime, list(np.random.default_rng(seed).choice(STEPS, 4)))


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
