"""ONNX's own node cases. The engine is right or refuses; with fallback, all pass that pass on ONNX Runtime."""

import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor

import operators_page
import pytest
from node_cases import all_cases, assert_right, feeds_of, is_plain, judge, judge_all

import laneway
from laneway import backend

LEAST_SHARE = 0.939  # of the plain cases, that run without fallback
GPU_SHARDS = 12


def assert_no_fault(outcomes):
    faults = [outcome.fault for outcome in outcomes if outcome.fault]
    assert not faults, "\n".join(faults)


def test_node_cases_on_reference_and_the_page_that_reports_them():
    outcomes = judge_all()
    assert_no_fault(outcomes)
    plain = [outcome for outcome in outcomes if is_plain(outcome.case)]
    assert sum(outcome.in_engine for outcome in plain) >= LEAST_SHARE * len(plain)
    assert sum(outcome.on_ort for outcome in outcomes) > len(outcomes) / 2, "the comparison has little to go on"

    for outcome in outcomes:
        if outcome.on_ort and not is_plain(outcome.case):
            assert_right(outcome.case, backend.run_model(outcome.case.model, feeds_of(outcome.case), "CPU"))

    page = operators_page.PAGE.read_text()
    assert page == operators_page.updated(page, outcomes), "docs/operators.md is stale: run `make operators-page`"


@functools.cache
def one_lane(device):
    return laneway.Runtime(device, max_lanes=1)


def compile_ahead(runtime, cases):
    """Fills the kernel cache from several threads. The cases themselves run one at a time."""

    def load(case):
        with contextlib.suppress(laneway.Error):
            backend.prepare(case.model, runtime, precision="fp32")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(load, cases))


def runs_on_reference(case):
    try:
        backend.run_model(case.model, feeds_of(case), "reference", precision="fp32", fallback=False)
    except laneway.UnsupportedError:
        return False
    return True


@pytest.mark.gpu
@pytest.mark.parametrize("shard", range(GPU_SHARDS))
def test_node_cases_on_cuda(shard):
    cases = all_cases()[shard::GPU_SHARDS]
    compile_ahead(one_lane("cuda"), cases)
    outcomes = [judge(one_lane("cuda"), case) for case in cases]
    assert_no_fault(outcomes)
    # So the share that the other test demands holds here too.
    assert [o.case.name for o in outcomes if not o.in_engine and runs_on_reference(o.case)] == []
