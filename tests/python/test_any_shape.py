"""New shapes compile nothing, and a deterministic model keeps its bits whatever else has run."""

import hashlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import binding
import numpy as np
import pytest
from bursts import run_burst
from model_checks import TOLERANCES, assert_agrees, ort_model
from onnx import numpy_helper
from operator_cases import assert_same, normal, oracle_of, parse_model

from bench.models import catalog
from bench.models.requests import request

TUNED_AFTER = 32


def test_new_lengths_and_batch_sizes_compile_nothing(device):
    runtime, path = binding.Runtime(device), catalog.path("roberta_small")
    model, oracle = runtime.load(path), ort_model(path)
    for length in range(1, 70 if device == "cuda" else 12):
        inputs = request("roberta_small", length, 1 + length % 5, length)
        assert_agrees(model.run(inputs), oracle(inputs), TOLERANCES["default"])
    assert (runtime.stats().variants_compiled, runtime.stats().shapes_tuned) == (0, 0)


def test_new_widths_of_an_image_compile_nothing(device):
    source = parse_model("""(float[batch, 3, 8, width] x) => (float[batch, 8, ?, ?] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, first)
        b = Relu(a)
        c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
        y = Conv<pads = [1, 1, 1, 1], strides = [1, 2]>(c, second)
    }""")
    filters = {"first": normal(16, 3, 3, 3), "second": normal(8, 16, 3, 3)}
    source.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in filters.items())
    runtime = binding.Runtime(device, max_lanes=1)
    model, oracle = runtime.load(source, "fp32"), oracle_of(source)
    for width in range(2, 100, 1 if device == "cuda" else 7):
        requests = [{"x": normal(1, 3, 8, width, seed=seed)} for seed in range(1 + width % 3)]
        for feeds, outputs in zip(requests, run_burst(runtime, model, requests)[0], strict=True):
            assert_same(outputs, oracle(feeds))
    assert runtime.stats().variants_compiled == 0


def bits_of(outputs):
    return hashlib.sha256(b"".join(np.ascontiguousarray(array).tobytes() for array in outputs.values())).hexdigest()


def bits_of_every_run(device, name):
    """Before and after the runs that capture and tune, and beside a twin that shares its weights and is tuned."""
    runtime, path = binding.Runtime(device), catalog.path(name)
    exact, twin = runtime.load(path, deterministic="true"), runtime.load(path)
    inputs = request(name, 1, 2, 64 if device == "cuda" else 2)
    seen = {bits_of(exact.run(inputs)) for _ in range(TUNED_AFTER + 2 if device == "cuda" else 2)}
    exact.warm(inputs)
    assert runtime.stats().shapes_tuned == 0
    twin.warm(inputs)
    with ThreadPoolExecutor(8) as threads:
        models = [exact, twin] * (2 * TUNED_AFTER if device == "cuda" else 4)
        seen |= {bits_of(outputs) for outputs in list(threads.map(lambda model: model.run(inputs), models))[::2]}
    return seen


@pytest.mark.parametrize("name", ["resnet50_small", "roberta_small"])
def test_deterministic_bits_match_with_a_cold_cache_and_a_warm_one(device, name, tmp_path):
    catalog.path(name)
    environment = os.environ | {"LANEWAY_CACHE_DIR": str(tmp_path), "PYTHONPATH": str(binding.ROOT)}
    command = [sys.executable, __file__, device, name]
    cold, warm = (subprocess.check_output(command, env=environment, text=True).split() for _ in range(2))
    assert len(cold) == 1
    assert warm == cold


if __name__ == "__main__":
    print(*bits_of_every_run(*sys.argv[1:]))
