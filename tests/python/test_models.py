"""mlp, resnet50 and both RoBERTas against ONNX Runtime's CPU provider, on every layer's result."""

import functools

import binding
import pytest
from model_checks import TOLERANCES, assert_agrees, assert_check_fails, ort_model, report, runtime_of

from bench.models import catalog
from bench.models.requests import request, vocabulary_size

SMALL_ON_REFERENCE = [pytest.param("reference", name) for name in catalog.SMALL]
SMALL_ON_CUDA = [pytest.param("cuda", name, marks=pytest.mark.gpu) for name in catalog.SMALL]
FULL_ON_CUDA = [pytest.param("cuda", name, marks=pytest.mark.gpu) for name in catalog.FULL]
TARGETS = SMALL_ON_REFERENCE + FULL_ON_CUDA
PRECISIONS = [
    pytest.param(precision, marks=[pytest.mark.oldest] if precision in ("default", "fp16") else [])
    for precision in TOLERANCES
]


def requests_for(name, masked_rows=True):
    """The benchmarks' shape comes first, and then an odd one."""
    if name.startswith("roberta"):
        shapes = [(1, 128, False), (3, 37, True), (2, 1, False), (7, 8, True), (2, 257, False)]
        shapes += [(1, 512, False)] * name.endswith("_small")
        return [request(name, seed, b, s, masked and masked_rows) for seed, (b, s, masked) in enumerate(shapes)]
    batches = (1, 3, 8) if name.startswith("resnet50") else (1, 3, 16, 67)
    return [request(name, seed, batch) for seed, batch in enumerate(batches)]


@functools.lru_cache(maxsize=1)
def cases_for(name, variant, masked_rows=True):
    oracle = ort_model(catalog.path(name, variant))
    return [(inputs, oracle(inputs)) for inputs in requests_for(name, masked_rows)]


def worst_error(model, cases, tolerance):
    return max(assert_agrees(model.run(inputs), expected, tolerance) for inputs, expected in cases)


def worst_error_once_warm(model, cases, tolerance):
    """Other data of the same shape goes in between, so that a graph that kept a stale input or output shows."""
    for inputs, _ in cases:
        model.warm(inputs)
        model.run({name: array[..., ::-1] for name, array in inputs.items()})
    return worst_error(model, cases * 2, tolerance)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("device_name", "name"), TARGETS + SMALL_ON_CUDA)
def test_every_layer_agrees(device_name, name, precision):
    cases = cases_for(name, "hidden")
    model = runtime_of(device_name).load(catalog.path(name, "hidden"), precision)
    first = worst_error(model, cases, TOLERANCES[precision])
    warm = worst_error_once_warm(model, cases[1:2], TOLERANCES[precision])
    if device_name == "reference" or name in catalog.FULL:
        report(f"{device_name} {name} {precision}: first run {first:.1e}, warm {warm:.1e}")


@pytest.mark.parametrize("precision", ["default", "fp16"])
@pytest.mark.parametrize(("device_name", "name"), TARGETS)
def test_the_benchmarked_file_agrees(device_name, name, precision):
    """Without hidden states among its outputs, a model fuses further."""
    cases = cases_for(name, "")
    model = runtime_of(device_name).load(catalog.path(name), precision)
    worst_error(model, cases, TOLERANCES[precision])
    worst_error_once_warm(model, cases[:1], TOLERANCES[precision])


@pytest.mark.parametrize(("device_name", "name"), TARGETS)
def test_an_fp16_file_agrees_with_its_original(device_name, name):
    # The converter turns eager attention's mask value into -65504, which no longer swallows the scores: such a file
    # means something else by a fully masked row than its original does.
    cases = cases_for(name, "hidden", masked_rows="eager" not in name)
    model = runtime_of(device_name).load(catalog.path(name, "fp16-hidden"))
    report(f"{device_name} {name} fp16 file: first run {worst_error(model, cases, TOLERANCES['fp16']):.1e}")


@pytest.mark.full
@pytest.mark.parametrize("name", catalog.FULL)
def test_a_full_model_agrees_on_reference(name):
    inputs = request(name, 0, batch=1 if name == "resnet50" else 3, sequence=19, masked_row=True)
    path = catalog.path(name, "hidden")
    actual = runtime_of("reference").load(path, "fp32").run(inputs)
    report(f"reference {name} fp32: first run {assert_agrees(actual, ort_model(path)(inputs), TOLERANCES['fp32']):.1e}")


def mutant_request(name):
    return request(name, 0, batch=1 if name == "resnet50" else 8, sequence=24)


@pytest.mark.parametrize(("device_name", "name"), TARGETS)
def test_the_check_fails_when_the_engine_skips_a_layer(device_name, name):
    """The final output alone shows it. A full model is slow to load, so it skips only one layer here."""
    inputs = mutant_request(name)
    expected = ort_model(catalog.path(name))(inputs)
    mutants = catalog.mutants(name)
    assert len(mutants) >= 3
    for mutant in mutants if name in catalog.SMALL else [mutants[len(mutants) // 2]]:
        assert_check_fails(runtime_of(device_name).load(mutant).run(inputs), expected)


@pytest.mark.full
@pytest.mark.parametrize(("name", "branches"), list(zip(catalog.FULL, (12, 16, 24, 24), strict=True)))
def test_every_layer_of_a_full_model_matters(name, branches):
    inputs = mutant_request(name)
    expected = ort_model(catalog.path(name))(inputs)
    mutants = catalog.mutants(name)
    assert len(mutants) == branches
    for mutant in mutants:
        assert_check_fails(ort_model(mutant)(inputs), expected)


@pytest.mark.parametrize(("device_name", "name"), TARGETS)
def test_the_check_fails_when_outputs_are_swapped(device_name, name):
    path = catalog.path(name, "hidden")
    model, oracle = runtime_of(device_name).load(path), ort_model(path)
    first, second = (request(name, seed, batch=3, sequence=37) for seed in (0, 1))
    actual, expected, other = model.run(first), oracle(first), model.run(second)
    assert_agrees(actual, expected, TOLERANCES["default"])
    for output in expected:
        assert_check_fails(actual | {output: other[output]}, expected)
        assert_check_fails(actual | {output: actual[output][::-1]}, expected)


@pytest.mark.parametrize(("device_name", "name"), [target for target in TARGETS if "roberta" in target.values[1]])
def test_a_token_outside_the_vocabulary_is_an_error_and_the_next_run_works(device_name, name):
    good = request(name, 0, batch=2, sequence=9)
    good["input_ids"][0, 4] = vocabulary_size(name) - 1
    expected = ort_model(catalog.path(name))(good)
    model = runtime_of(device_name).load(catalog.path(name))
    for prepare in (model.run, model.warm):
        prepare(good)
        for token in (vocabulary_size(name), -vocabulary_size(name) - 1, 2**32 + 5):
            bad = good | {"input_ids": good["input_ids"].copy()}
            bad["input_ids"][1, 0] = token
            with pytest.raises(binding.InvalidInput, match=r"(?i)index.*(range|bounds|outside)"):
                model.run(bad)
            assert_agrees(model.run(good), expected, TOLERANCES["default"])
