"""The zoo's models at full size, wholly in the engine."""

import time
from concurrent.futures import ThreadPoolExecutor

import cuda_provider
import numpy as np
import onnx
import pytest
from bursts import run_burst
from model_checks import ort_model, report, runtime_of
from zoo_checks import assert_swaps_show, cases_of, error_alone, error_in_a_burst, path_or_skip, worst_error

from bench.models import zoo

THREADS = 4
WITH_NMS = [name for name, entry in zoo.MODELS.items() if entry.comparison == "detections"]
# NMS hides a scale at which nothing is found, and the same weights are there without it.
SEEDED = [
    name
    for name, entry in zoo.MODELS.items()
    if entry.origin.endswith("seeded") and "ORT" not in entry.origin and name not in WITH_NMS
]

# A quantised model's tolerance is the same in every precision.
ON_GPU = [(name, "default") for name in zoo.MODELS]
ON_GPU += [(name, "fp32") for name, entry in zoo.MODELS.items() if entry.comparison != "cosine"]
ON_GPU += [(name, "fp16") for name in ("yolov8n", "vit", "t5_encoder", "rotary_decoder")]


def error_from_threads(entry, precision, model, cases):
    cases = cases * THREADS
    with ThreadPoolExecutor(THREADS) as pool:
        return worst_error(entry, precision, pool.map(model.run, [feeds for feeds, _ in cases]), cases)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], scope="session")
@pytest.mark.parametrize(("name", "precision"), ON_GPU)
def test_a_model_agrees_on_a_gpu(runtime, name, precision):
    """Only the default precision is tuned, which takes seconds."""
    entry = zoo.MODELS[name]
    path = path_or_skip(entry)
    cases = cases_of(entry, path, entry.sizes, entry.sizes, entry.other_sizes)
    assert_swaps_show(entry, *cases[:2])
    start = time.monotonic()
    model = runtime.load(path, precision)
    errors = {"first run": error_alone(entry, precision, model, cases)}
    errors["batched"] = error_in_a_burst(entry, precision, runtime, model, cases + cases[1:])
    if precision == "default":
        model.warm(cases[0][0])
        errors["warm"] = error_alone(entry, precision, model, cases[:2] * 2)
        errors["threads"] = error_from_threads(entry, precision, model, cases[:2])
    figures = ", ".join(f"{stage} {error:.1e}" for stage, error in errors.items())
    report(f"cuda zoo {name} {precision}: {figures} ({entry.comparison}, {time.monotonic() - start:.0f} s)")


@pytest.mark.gpu
@pytest.mark.skipif(not cuda_provider.LIBRARY, reason="LANEWAY_ORT_CUDA_LIBRARY is not set")
@pytest.mark.parametrize("device", ["cuda"], scope="session")
@pytest.mark.parametrize("name", zoo.MODELS)
def test_a_model_is_as_precise_as_on_the_cuda_provider(runtime, name):
    entry = zoo.MODELS[name]
    path = path_or_skip(entry)
    cases = cases_of(entry, path, entry.sizes, entry.sizes, entry.other_sizes)

    requests = [feeds for feeds, _ in cases]

    def error_of(results):
        return max(entry.error(actual, expected) for actual, (_, expected) in zip(results, cases, strict=True))

    theirs = error_of(cuda_provider.run(path, requests))
    model = runtime.load(path)
    first = error_of(map(model.run, requests))
    model.warm(requests[0])
    warm = error_of(map(model.run, requests))
    report(f"cuda beside ORT {name}: first run {first:.1e}, warm {warm:.1e}, CUDA provider {theirs:.1e}")
    assert max(first, warm) <= max(2 * theirs, 1e-3)


@pytest.mark.full
@pytest.mark.parametrize("precision", ["fp32", "default"])
@pytest.mark.parametrize("name", zoo.MODELS)
def test_a_model_agrees_on_reference(name, precision):
    entry = zoo.MODELS[name]
    path = path_or_skip(entry)
    cases = cases_of(entry, path, entry.other_sizes)
    error = error_alone(entry, precision, runtime_of("reference", tf32="true").load(path, precision), cases)
    report(f"reference zoo {name} {precision}: first run {error:.1e} ({entry.comparison})")


@pytest.mark.full
@pytest.mark.parametrize("name", WITH_NMS)
def test_a_blank_picture_has_no_detections_even_in_a_batch(runtime, name):
    entry = zoo.MODELS[name]
    path = path_or_skip(entry)
    cases = cases_of(entry, path, {**entry.other_sizes, "batch": 1})
    blank = {"images": np.full_like(cases[0][0]["images"], 0.5)}
    expected = ort_model(path)(blank)["output0"]
    assert not expected.any()
    (empty, busy), _ = run_burst(runtime, runtime.load(path, "fp32"), [blank, cases[0][0]], may_have_stages=True)
    np.testing.assert_array_equal(empty["output0"], expected, strict=True)
    worst_error(entry, "fp32", [busy], cases)


@pytest.mark.full
@pytest.mark.parametrize("name", SEEDED)
def test_layers_all_through_a_seeded_model_matter(name):
    """Each of five convolutions or products, from the first to the last, has its weights negated in turn."""
    entry = zoo.MODELS[name]
    path = path_or_skip(entry)
    ((feeds, expected),) = cases_of(entry, path, {**entry.other_sizes, "batch": 1})
    model = onnx.load(path)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    operands = [node.input[1] for node in model.graph.node if node.op_type in ("Conv", "MatMul", "Gemm")]
    layers = [weights[operand] for operand in operands if operand in weights]
    for index in np.linspace(0, len(layers) - 1, 5, dtype=int):
        layer, original = layers[index], layers[index].raw_data
        layer.raw_data = (-onnx.numpy_helper.to_array(layer)).tobytes()
        error = entry.error(ort_model(model.SerializeToString())(feeds), expected)
        assert error > entry.tolerance("default"), layer.name
        layer.raw_data = original
