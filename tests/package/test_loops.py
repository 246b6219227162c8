"""A loop whose shapes stay the same runs on the device, with no wait for the host between its rounds."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from model_kinds import oracle, parse, waits_in

import laneway

ENGINES = ["reference", pytest.param("cuda", marks=pytest.mark.gpu)]
pytestmark = pytest.mark.parametrize("device", ENGINES)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


UNTIL_SETTLED = parse(
    """(float[n, 8] x, float limit) => (float[n, 8] y, int64 count, float[n, 8] same) {
        y, count, same = Loop<body = round (int64 i, bool on, float[n, 8] old, int64 before, float[n, 8] kept)
                => (bool more, float[n, 8] new, int64 after, float[n, 8] kept) {
            mixed = MatMul(old, w)
            new = Add(mixed, kept)
            after = Add(before, i)
            level = ReduceMin<keepdims = 0>(new)
            more = Less(level, limit)
        }>("", true, x, zero, x)
    }""",
    w=np.eye(8, dtype=np.float32),
    true=True,
    zero=0,
)
WITH_TRAILS = parse(
    """(float[steps, 5] x, int64 last) => (float[5] y, float[?, 5] trail, bool[?] signs) {
        y, trail, signs = Loop<body = round (int64 i, bool on, float[5] old)
                => (bool more, float[5] new, float[5] out, bool sign) {
            row = Gather(x, i)
            sum = Add(old, row)
            new = Tanh(sum)
            out = Neg(sum)
            first = Gather(row, zero)
            sign = Less(first, half)
            more = Less(i, last)
        }>(most, true, start)
    }""",
    start=normal(5),
    most=10**9,
    true=True,
    zero=0,
    half=np.float32(0.5),
)
SCAN_TEXT = """(float[n, 3] h, float[n, t, 3] x, float[t, n, 3] z)
        => (float[n, 3] y, float[n, 3, t] a, float[t, n, 3] b) {
    y, a, b = Scan<num_scan_inputs = 2, scan_input_axes = [1, 0], scan_input_directions = [1, 0],
                   scan_output_axes = [-1, 0], scan_output_directions = [1, 0],
                   body = round (float[n, 3] s, float[n, 3] e, float[n, 3] f)
                       => (float[n, 3] next, float[n, 3] out, float[n, 3] other) {
        sum = Sub(e, s)
        next = Tanh(sum)
        out = Mul(next, f)
        other = Add(s, h)
    }>(h, x, z)
}"""
SCAN = parse(SCAN_TEXT)
# The device declines a body with a random node, once its outputs have been laid out.
SCAN_ON_HOST = parse(
    SCAN_TEXT.replace("other = Add(s, h)", "ones = RandomUniformLike<low = 1.0, high = 1.0>(s) other = Add(s, ones)")
)


def settling(rounds, n=3):
    return {"x": 1 + np.abs(np.round(normal(n, 8))) * (np.arange(8) > 0), "limit": np.array(rounds + 0.5, np.float32)}


def scanning(t, n=2):
    return {"h": normal(n, 3), "x": normal(n, t, 3, seed=1), "z": normal(t, n, 3, seed=2)}


def trailing(last):
    return {"x": normal(700, 5), "last": np.array(last)}


def check(model, file, feeds):
    for got, wanted in zip(model.run(feeds).values(), oracle(file, feeds).values(), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=True)


CASES = {
    "until settled": (UNTIL_SETTLED, [settling(1), settling(2), settling(333), settling(40, n=3000)]),
    "with trails": (WITH_TRAILS, [trailing(last) for last in (0, 63, 64, 650)]),
    "scan": (SCAN, [scanning(16), scanning(250, n=1), scanning(20, n=1001)]),
    "scan on the host": (SCAN_ON_HOST, [scanning(17)]),
}


@pytest.mark.parametrize("name", CASES)
def test_a_loop_gives_what_it_gives_round_by_round(device, name):
    file, requests = CASES[name]
    model = laneway.Runtime(device).load(file, precision="fp32", fallback=False)
    for feeds in requests * 2:
        check(model, file, feeds)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda feeds: check(model, file, feeds), requests * 3))


@pytest.mark.parametrize(
    ("file", "feeds"),
    [(UNTIL_SETTLED, settling(90)), (WITH_TRAILS, trailing(60)), (SCAN, scanning(90))],
    ids=list(CASES)[:3],
)
def test_the_host_does_not_see_each_round(device, file, feeds, tmp_path):
    laneway.Runtime(device, trace=tmp_path / "trace.json").load(file).run(feeds)
    gc.collect()
    assert 1 <= waits_in(tmp_path / "trace.json", device) <= 3
    assert (tmp_path / "trace.json").read_text().count('"enqueue"') < 20


def test_a_bad_index_ends_a_loop_that_would_go_on(device):
    model = laneway.Runtime(device).load(WITH_TRAILS, precision="fp32")
    with pytest.raises(laneway.InvalidInputError, match="700"):
        model.run(trailing(10**9))
    check(model, WITH_TRAILS, trailing(3))
