"""Weights that leave the device, in the kinds of model that hold them in other ways than a plain one."""

import numpy as np
import onnx
import pytest
from decoders import Oracle, assert_close, decoder, on_ort, tokens
from small_models import wait_until

import laneway

BRANCHING = """<ir_version: 9, opset_import: ["": 18]> g (float[n, 1024] x, bool c) => (float[] y) {
    y = If <then_branch = t () => (float[] a) { a = MatMul(x, w) },
            else_branch = e () => (float[] b) { u = Transpose(w) b = MatMul(x, u) }> (c)
    }"""


@pytest.fixture(params=["reference", pytest.param("cuda", marks=pytest.mark.gpu)])
def runtime(request):
    return laneway.Runtime(request.param)


def await_leaving(runtime):
    wait_until(lambda: runtime.stats()["weight_bytes"] == 0)


def test_a_variant_is_compiled_from_weights_that_are_away(runtime):
    w = np.random.default_rng(0).normal(size=(1024, 1024)).astype(np.float32)
    file = onnx.parser.parse_model(BRANCHING.replace("float[n, 1024] x", "float[] x"))
    file.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    model = runtime.load(file.SerializeToString(), precision="fp32", on_demand=True, idle_timeout=0.001)
    for shape, condition in [((2,), True), ((1, 2), False), ((), True), ((2,), False)]:
        await_leaving(runtime)
        x = np.random.default_rng(1).normal(size=(*shape, 1024)).astype(np.float32)
        y = model.run({"x": x, "c": np.array(condition)})["y"]
        np.testing.assert_allclose(y, x @ (w if condition else w.T), atol=2e-3)


def test_a_session_outlives_its_weights(runtime):
    session = runtime.load(decoder(), precision="fp32", on_demand=True, idle_timeout=0.001).session()
    oracle = Oracle(on_ort(decoder()))
    for count in (5, 1, 1):
        assert_close(session.run({"input_ids": tokens(count)}), oracle.run(tokens(count)))
        await_leaving(runtime)


def test_the_least_recently_used_leaves(runtime, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def load(number):
        file = onnx.parser.parse_model(BRANCHING.split("{")[0] + "{ y = Add(x, w) }")
        weights = np.full((512 * 2**number, 1024), number, np.float32)
        file.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
        return runtime.load(file.SerializeToString(), on_demand=True)

    models = [load(number) for number in range(3)]  # of 2, 4 and 8 MiB
    models[0].run({"x": np.zeros((1, 1024), np.float32), "c": np.array(True)})
    runtime.trim()
    runtime.set_memory_budget(runtime.stats()["device_bytes"] - 1)
    assert runtime.stats()["weight_bytes"] == 10 << 20
    assert not list(tmp_path.iterdir())
