"""What no precision may round, and what becomes of a value that does not fit in float16."""

from concurrent.futures import ThreadPoolExecutor

import binding
import numpy as np
import onnx
import pytest
from bursts import run_burst
from model_checks import ort_model, relative_error

PRECISIONS = ["default", "fp16", "bf16"]
FLOAT32 = 3e-6  # a few roundings of float32, and a hundredth of one of TF32


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def parse(signature, body, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 23]> g {signature} {{ {body} }}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(a), name) for name, a in weights.items())
    return model.SerializeToString()


def error_of(runtime, model, precision, **feeds):
    return relative_error(runtime.load(model, precision).run(feeds)["y"], ort_model(model)(feeds)["y"])


def linear(k, n):
    return parse(f"(float[m, {k}] x) => (float[m, {n}] y)", "y = MatMul(x, w)", w=noise(k, n))


def test_an_ordinary_product_is_rounded_to_tf32(tf32_runtime):
    assert 5e-5 < error_of(tf32_runtime, linear(64, 64), "default", x=noise(40, 64)) < 1e-3
    assert error_of(tf32_runtime, linear(64, 64), "fp32", x=noise(40, 64)) < FLOAT32


@pytest.mark.parametrize(("m", "k", "n"), [(1, 1024, 64), (5, 256, 72), (16, 67, 64), (300, 128, 8), (300, 50, 1)])
def test_few_rows_or_columns_are_not_rounded(tf32_runtime, m, k, n):
    model, x = tf32_runtime.load(linear(k, n)), noise(m, k)
    expected = x.astype(np.float64) @ noise(k, n)
    assert relative_error(model.run({"x": x})["y"], expected) < FLOAT32
    model.warm({"x": x})
    assert relative_error(model.run({"x": x})["y"], expected) < FLOAT32


def test_few_rows_keep_an_infinity(tf32_runtime):
    x = noise(8, 64)
    x[3, 5] = np.inf
    y = tf32_runtime.load(linear(64, 64)).run({"x": x})["y"]
    np.testing.assert_array_equal(y[3], np.inf * noise(64, 64)[5])


def test_a_short_inner_axis_that_is_free_is_not_rounded(tf32_runtime):
    model = parse("(float[m, k] a, float[k, n] b) => (float[m, n] y)", "y = MatMul(a, b)")
    assert error_of(tf32_runtime, model, "default", a=noise(70, 3), b=noise(3, 90)) < FLOAT32


def test_attention_of_one_query_is_not_rounded(tf32_runtime):
    signature = "(float[1, 2, m, 64] q, float[1, 2, n, 64] k, float[1, 2, n, 64] v) => (float[1, 2, m, 64] y)"
    model = parse(signature, "y = Attention(q, k, v)")
    past = {"k": noise(1, 2, 200, 64), "v": noise(1, 2, 200, 64, seed=1)}
    assert error_of(tf32_runtime, model, "default", q=noise(1, 2, 1, 64), **past) < FLOAT32
    assert error_of(tf32_runtime, model, "default", q=noise(1, 2, 40, 64), **past) > 2e-5


@pytest.mark.parametrize("precision", PRECISIONS)
def test_rotary_angles_are_exact(tf32_runtime, precision):
    frequencies = (10000.0 ** (-np.arange(32) / 32)).astype(np.float32).reshape(1, 32, 1)
    body = """p = Cast<to=1>(positions) a = MatMul(f, p) t = Transpose<perm=[0, 2, 1]>(a)
        both = Concat<axis=2>(t, t) y = Cos(both)"""
    model = parse("(int64[1, 1, s] positions) => (float[1, s, 64] y)", body, f=frequencies)
    assert error_of(tf32_runtime, model, precision, positions=np.arange(8192)[None, None]) < 1e-6


# Each reads `p`, a product of ordinary shape, in a way that must keep it from being rounded.
SENSITIVE_USES = {
    "angles": "y = Sin(p)",
    "cells": "whole = Floor(p) y = Sub(p, whole)",
    "indices": "i = Cast<to=7>(p) y = Gather(table, i)",
    "power": "re, im = Split<axis=1, num_outputs=2>(p) a = Mul(re, re) b = Mul(im, im) y = Add(a, b)",
}


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("use", SENSITIVE_USES)
def test_a_product_is_not_rounded_for_a_sensitive_use(tf32_runtime, use, precision):
    # These need 13 bits, and float32 holds their sums exactly.
    x = np.random.default_rng(0).integers(-8191, 8191, (40, 32)).astype(np.float32) / 64
    w = np.random.default_rng(1).integers(-2, 3, (32, 32)).astype(np.float32)
    model = parse(
        "(float[m, 32] x) => (float[m, n] y)", f"p = MatMul(x, w) {SENSITIVE_USES[use]}", w=w, table=noise(9000)
    )
    assert error_of(tf32_runtime, model, precision, x=x) < FLOAT32


@pytest.mark.parametrize("precision", PRECISIONS)
def test_whole_numbers_are_not_rounded(tf32_runtime, precision):
    model = parse("(int64[m, 32] ids) => (float[m, 32] y)", "x = Cast<to=1>(ids) y = MatMul(x, w)", w=noise(32, 32))
    assert error_of(tf32_runtime, model, precision, ids=np.arange(40 * 32).reshape(40, 32) * 1237) < FLOAT32


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_mean_of_coordinates_is_not_rounded(tf32_runtime, precision):
    grid = np.random.default_rng(0).uniform(0, 4000, (64, 2)).astype(np.float32)
    model = parse("(float[m, 64] x) => (float[m, 2] y)", "p = Softmax(x) y = MatMul(p, grid)", grid=grid)
    assert error_of(tf32_runtime, model, precision, x=noise(40, 64)) < FLOAT32


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("choice", ["y = ArgMin<axis=1>(p)", "scores = Softmax(p) best, y = TopK(scores, two)"])
def test_a_codebook_or_a_router_chooses_as_in_float32(tf32_runtime, choice, precision):
    # Rounded, this would be all ties.
    x = np.float32(1 + np.random.default_rng(0).permuted(np.tile(np.arange(32), (40, 1)), axis=1) * 2.0**-17)
    weights = {"w": np.eye(32, dtype=np.float32), "two": np.int64([2])}
    model = parse("(float[m, 32] x) => (int64[m, n] y)", f"p = MatMul(x, w) {choice}", **weights)
    assert error_of(tf32_runtime, model, precision, x=x) == 0


def test_a_periodic_activation_is_no_angle(tf32_runtime):
    """Vocoders put x + sin(x) after each layer, and would be several times slower without tensor cores."""
    body = "p = MatMul(x, w) s = Sin(p) h = Add(p, s) y = MatMul(h, pick)"
    model = parse("(float[m, 64] x) => (float[m, 1] y)", body, w=noise(64, 64), pick=noise(64, 1))
    assert 5e-5 < error_of(tf32_runtime, model, "default", x=noise(40, 64)) < 3e-3


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("form", ["STFT", "Conv"])
def test_a_quiet_band_stays_quiet(tf32_runtime, form, precision):
    window = np.hanning(257)[:-1].astype(np.float32)
    turns = 2 * np.pi * np.outer(np.arange(129), np.arange(256)) / 256
    spectrum = {
        "STFT": """x3 = Unsqueeze(x, two) z = STFT(x3, hop, window)
            s = Mul(z, z) power = ReduceSum<keepdims=0>(s, three)""",
        "Conv": """x3 = Unsqueeze(x, one) re = Conv<strides=[64]>(x3, cos) im = Conv<strides=[64]>(x3, sin)
            a = Mul(re, re) b = Mul(im, im) s = Add(a, b) power = Transpose<perm=[0, 2, 1]>(s)""",
    }[form]
    model = parse(
        "(float[1, 4000] x) => (float[1, 59, 43] y)",
        f"{spectrum} bands = MatMul(power, thirds) y = Log(bands)",
        **{name: np.int64([axis]) for axis, name in enumerate(["one", "two", "three"], 1)},
        hop=np.int64(64),
        window=window,
        cos=(np.cos(turns) * window).astype(np.float32)[:, None],
        sin=(np.sin(turns) * window).astype(np.float32)[:, None],
        thirds=np.eye(43, dtype=np.float32).repeat(3, 0),
    )
    x = (np.sin(np.arange(4000) * 0.2) + 1e-4 * noise(4000)).astype(np.float32)[None]
    frames = np.lib.stride_tricks.sliding_window_view(x[0], 256)[::64] * window.astype(np.float64)
    expected = np.log((np.abs(np.fft.rfft(frames)) ** 2).reshape(1, 59, 43, 3).sum(3))
    assert np.abs(tf32_runtime.load(model, precision).run({"x": x})["y"] - expected).mean() < 0.01


@pytest.mark.parametrize("gain", [1e-9, 1e-6, 1e4, 1e7])
@pytest.mark.parametrize(
    "use",
    [
        "y = RMSNormalization<epsilon=1e-30>(p, ones)",
        "r = Add(p, p) y = LayerNormalization<epsilon=1e-30>(r, ones)",
        "a = Abs(p) y = Div(ones, a)",
    ],
)
def test_what_feeds_a_norm_or_divides_keeps_its_range(runtime, use, gain):
    w = np.abs(noise(32, 32)) * np.float32(gain)
    model = parse("(float[m, 32] x) => (float[m, 32] y)", f"p = MatMul(x, w) {use}", w=w, ones=np.ones(32, np.float32))
    assert error_of(runtime, model, "fp16", x=np.abs(noise(40, 32))) < 5e-3


def two_layers(between="Relu"):
    body = f"p = MatMul(x, a) h = {between}(p) y = MatMul(h, b)"
    return parse(
        "(float[n, m, 64] x) => (float[n, m, 64] y)", body, a=noise(64, 64) * 30, b=noise(64, 64, seed=1) / 999
    )


ATTENTION = parse(
    "(float[1, 1, m, 64] x) => (float[1, 1, m, 64] y)",
    "k = MatMul(x, small) v = MatMul(x, large) mixed = Attention(k, k, v) y = MatMul(mixed, small)",
    small=noise(64, 64) / 4000,
    large=noise(64, 64, seed=1) * 30,
)


@pytest.mark.parametrize("is_tuned", [False, True])
@pytest.mark.parametrize(
    ("model", "shape", "size"),
    [
        (two_layers(), (1, 512, 64), 500),
        (two_layers(), (1, 40, 64), 1e6),
        (two_layers("Neg"), (1, 2, 64), 500),
        (ATTENTION, (1, 1, 40, 64), 500),
    ],
    ids=["a layer", "the input", "few rows", "attention"],
)
def test_a_request_that_overflows_runs_again_in_float32(runtime, model, shape, size, is_tuned):
    loaded, oracle = runtime.load(model, "fp16"), ort_model(model)
    if is_tuned:
        loaded.warm({"x": noise(*shape)})
    for x in (noise(*shape), noise(*shape) * np.float32(size), noise(*shape, seed=1) * np.float32(size), noise(*shape)):
        assert relative_error(loaded.run({"x": x})["y"], oracle({"x": x})["y"]) < 3e-3


@pytest.mark.parametrize("rows", [1, 40, 3000])
@pytest.mark.parametrize(
    ("body", "size"),
    [
        ("y = MatMul(x, w)", 1e-8),
        ("p = MatMul(x, w) small = Mul(p, tiny) q = MatMul(small, w) y = LpNormalization(q)", 1),
        ("faint = Mul(w, tiny) p = MatMul(x, faint) h = Relu(p) q = MatMul(h, w) y = LpNormalization(q)", 1),
        ("low = Sub(x, offset) e = Exp(low) q = MatMul(e, w) total = ReduceSum(e) y = Div(q, total)", 1),
    ],
    ids=["the input", "a layer", "the weights", "exponentials"],
)
def test_a_tensor_that_vanishes_is_computed_again_in_float32(runtime, body, size, rows):
    weights = {"w": noise(64, 64), "tiny": np.float32(1e-9), "offset": np.float32(25)}
    model = parse("(float[m, 64] x) => (float[m, 64] y)", body, **weights)
    assert error_of(runtime, model, "fp16", x=noise(rows, 64) * np.float32(size)) < 3e-3


def test_an_overflow_is_remembered_and_takes_no_more_weights(device):
    runtime = binding.Runtime(device)
    model, calm = runtime.load(two_layers(), "fp16"), {"x": noise(1, 40, 64)}
    before, weights = model.run(calm)["y"], runtime.stats().weight_bytes
    np.testing.assert_array_equal(model.run(calm)["y"], before)
    model.run({"x": calm["x"] * 500})
    assert not np.array_equal(model.run(calm)["y"], before), "the hidden layer is still narrowed"
    assert runtime.stats().weight_bytes == weights


def test_an_overflow_moves_no_bit_of_a_deterministic_model(runtime):
    model, calm = runtime.load(two_layers(), "fp16", deterministic="true"), {"x": noise(1, 40, 64)}
    requests = [calm, {"x": calm["x"] * 500}, {"x": calm["x"] * 1e6}]
    first = [model.run(feeds)["y"] for feeds in requests]
    runtime.load(two_layers(), "fp16").run(requests[1])
    for feeds, before in zip(requests, first, strict=True):
        np.testing.assert_array_equal(model.run(feeds)["y"], before)
        assert relative_error(before, ort_model(two_layers())(feeds)["y"]) < 3e-3


@pytest.mark.parametrize("is_tuned", [False, True])
def test_nan_in_a_request_is_no_overflow(runtime, is_tuned):
    model, x = runtime.load(two_layers(), "fp16"), noise(1, 512, 64)
    if is_tuned:
        model.warm({"x": x})
    before, broken = model.run({"x": x})["y"], x.copy()
    broken[0, 7, 7:9] = np.nan, np.inf
    y = model.run({"x": broken})["y"][0]
    assert np.isnan(y[7]).all()
    assert np.isfinite(np.delete(y, 7, 0)).all()
    np.testing.assert_array_equal(model.run({"x": x})["y"], before)


@pytest.mark.parametrize("lengths", [[40] * 4, [40, 23, 31, 18]], ids=["stacked", "packed"])
def test_an_overflow_in_a_batch_spoils_no_request(runtime, lengths):
    requests = [{"x": noise(1, length, 64, seed=i) * (500 if i == 2 else 1)} for i, length in enumerate(lengths)]
    results, _ = run_burst(runtime, runtime.load(two_layers(), "fp16"), requests)
    oracle = ort_model(two_layers())
    for feeds, result in zip(requests, results, strict=True):
        assert relative_error(result["y"], oracle(feeds)["y"]) < 3e-3


def test_threads_overflow_at_once_in_a_tight_budget(device):
    """Widening grows each lane's arena past a page."""
    runtime = binding.Runtime(device)
    model, feeds = runtime.load(two_layers(), "fp16", max_batch=1), {"x": noise(1, 2600, 64) * 500}
    runtime.set_memory_budget(runtime.stats().device_bytes + (5 << 20) + (device != "reference") * (64 << 20))
    expected = ort_model(two_layers())(feeds)["y"]
    with ThreadPoolExecutor(4) as pool:
        assert all(relative_error(result["y"], expected) < 3e-3 for result in pool.map(model.run, [feeds] * 4))
