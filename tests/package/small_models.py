"""Models whose results are known exactly."""

import os
import time

import numpy as np
import onnx.parser


def encode(graph):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}').SerializeToString()


def identity(kind):
    return encode(f"same ({kind} x) => ({kind} y) {{ y = Identity(x) }}")


SCORER = encode("""
    scorer (float[batch, 3] x, int64[batch] ids) => (float[batch, 2] y, float[batch, 3] negated)
    <float[3, 2] weights = {1, 0, 2, 0, 3, 1}, float[2, 2] table = {5, 6, 7, 8}> {
        product = MatMul(x, weights)
        rows = Gather(table, ids)
        y = Add(product, rows)
        negated = Neg(x)
    }""")

NEGATE = encode("negate (float[n] x) => (float[n] y) { y = Neg(x) }")

SLOW = encode("""
    slow (float[n, n] x) => (float y) {
        square = MatMul(x, x)
        y = ReduceMax<keepdims = 0>(square)
    }""")


def request(seed, rows=2):
    random = np.random.default_rng(seed)
    return {"x": random.integers(-99, 99, (rows, 3)).astype(np.float32), "ids": random.integers(0, 2, rows)}


def check(outputs, inputs):
    """Of SCORER. Small whole numbers leave nothing to round."""
    x, ids = np.asarray(inputs["x"]), np.asarray(inputs["ids"], np.int64)
    assert list(outputs) == ["y", "negated"]
    y = (x @ [[1, 0], [2, 0], [3, 1]] + np.array([[5, 6], [7, 8]])[ids]).astype(np.float32)
    np.testing.assert_array_equal(outputs["y"], y, strict=True)
    np.testing.assert_array_equal(outputs["negated"], np.negative(x, dtype=np.float32), strict=True)


def ones(size):
    """For SLOW, whose result is then `size`."""
    return {"x": np.ones((size, size), np.float32)}


# About a third of a second of SLOW on the reference device, which uses every core.
LONG = round(1100 * os.cpu_count() ** (1 / 3))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def occupy(model):
    """Gives the future of a long request of SLOW that has started."""
    future = model.submit(ones(LONG))
    wait_until(lambda: model.runtime.stats()["running"] == 1)
    return future
