"""How a model of the zoo is compared with ONNX Runtime's CPU provider."""

import pytest
from bursts import run_burst
from model_checks import ort_model

from bench.models import zoo
from bench.models.zoo import comparisons


def path_or_skip(entry):
    try:
        return entry.path()
    except zoo.UnavailableError as error:
        pytest.skip(str(error))


def cases_of(entry, path, *sizes):
    """A request for each of `sizes`, with its expected outputs."""
    oracle = ort_model(path)
    requests = [entry.feeds(seed, **size) for seed, size in enumerate(sizes)]
    cases = [(feeds, oracle(feeds)) for feeds in requests]
    if entry.parts is comparisons.boxes_and_scores:
        for scores in (picture[4:] for _, expected in cases for picture in expected["output0"]):
            assert (scores > comparisons.LEAST_SCORE).sum() >= 5, "there is nothing to detect"
    return cases


def worst_error(entry, precision, results, cases):
    """Checks each result against its case."""
    errors = []
    for actual, (_, expected) in zip(results, cases, strict=True):
        assert [(name, array.dtype) for name, array in actual.items()] == [(n, a.dtype) for n, a in expected.items()]
        errors.append(entry.error(actual, expected))
    assert max(errors) <= entry.tolerance(precision), f"{entry.comparison}: {[f'{error:.1e}' for error in errors]}"
    return max(errors)


def error_alone(entry, precision, model, cases):
    return worst_error(entry, precision, [model.run(feeds) for feeds, _ in cases], cases)


def error_in_a_burst(entry, precision, runtime, model, cases):
    results, _ = run_burst(runtime, model, [feeds for feeds, _ in cases], may_have_stages=True)
    return worst_error(entry, precision, results, cases)


def assert_swaps_show(entry, first, second):
    """For two cases of one shape."""
    assert entry.error(first[1], second[1]) > 2 * entry.tolerance("default"), "the result hardly depends on the input"
