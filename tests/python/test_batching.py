"""No request's result depends on another's data. LANEWAY_RANDOM_GRAPHS sets how many graphs a test takes."""

import os

import binding
import numpy as np
import pytest
from batch_graphs import IndependentRows, MixedRows, OneRow
from bursts import assert_blind_to_neighbours, lane_held, run_burst
from model_checks import TOLERANCES, assert_agrees, ort_model
from operator_cases import assert_same, normal, oracle_of, parse_model
from random_graphs import ROWS, RandomGraph, assert_close

from bench.models import catalog
from bench.models.requests import request

PARTS = 3
PAGE = 2 << 20
# 19 rows and 9 requests, which are no batch sizes, so that batches are padded too.
ROW_COUNTS = [1, 3, 1, 2, 3, 1, 5, 2, 1]


def seeds(device, part, on_reference, on_cuda):
    # On a GPU, each graph's kernels have to be compiled.
    count = int(os.environ.get("LANEWAY_RANDOM_GRAPHS", on_cuda if device == "cuda" else on_reference))
    return range(part, count * PARTS, PARTS)


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("kind", [IndependentRows, MixedRows, OneRow, RandomGraph])
def test_a_batched_request_gets_what_it_would_get_alone(runtime, device, kind, part):
    for seed in seeds(device, part, 6 if kind is RandomGraph else 30, 4):
        graph = kind(seed)
        source, requests = graph.model(), [graph.feeds(rows) for rows in ROW_COUNTS]
        model, lone = runtime.load(source, precision="fp32"), runtime.load(source, precision="fp32", max_batch=1)
        oracle = oracle_of(source)

        batched, batches = run_burst(runtime, model, requests)
        assert batches < len(requests), f"seed {seed} was not batched"
        for index, (feeds, outputs) in enumerate(zip(requests, batched, strict=True)):
            assert_close(outputs, lone.run(feeds).values(), f"seed {seed}, request {index} against a lone run")
            assert_close(outputs, oracle(feeds), f"seed {seed}, request {index} against ONNX Runtime")

        assert_blind_to_neighbours(runtime, model, requests, seed)
        if device == "cuda":  # where tensor cores take other kernels
            precision = ["default", "fp16"][seed % 2]
            assert_blind_to_neighbours(runtime, runtime.load(source, precision), requests, seed, precision)


@pytest.mark.parametrize("precision", ["default", "fp16"])
@pytest.mark.parametrize("name", ["mlp_small", "resnet50_small", "roberta_small"])
def test_a_whole_model_is_right_in_a_batch_before_and_after_tuning(runtime, device, name, precision):
    path = catalog.path(name)
    model, oracle = runtime.load(path, precision), ort_model(path)
    requests = [request(name, seed, 1, 19 if device == "cuda" else 3) for seed in range(5)]
    for is_tuned in [False, True] if device == "cuda" else [False]:
        if is_tuned:
            model.warm(request(name, 0, 6, 19))  # five rows are padded to six
        batched, batches = run_burst(runtime, model, requests)
        assert batches == 1
        for feeds, outputs in zip(requests, batched, strict=True):
            assert_agrees(outputs, oracle(feeds), TOLERANCES[precision])
        assert_blind_to_neighbours(runtime, model, requests, seed=1, precision=precision)


def run_in_one_page(runtime, graph):
    """Runs a request of several pages. Gives its outputs and the right ones, or None if it is refused."""
    # The graph's reshapes hold for one value of its other free sizes, and a proof has to hold for all.
    graph.inputs["x0"].declared = graph.inputs["x0"].shape
    graph.outputs.append(graph.slice(graph.input([ROWS, PAGE // 32]), 0, 1, axis=1))
    source, feeds = graph.model(), graph.feeds(rows=23)
    runtime.set_memory_budget(0)
    model = runtime.load(source, precision="fp32")
    runtime.trim()
    before = runtime.stats()
    runtime.set_memory_budget(before.device_bytes + PAGE)
    try:
        outputs = model.run(feeds)
    except binding.OutOfMemory:
        return None
    assert runtime.stats().split == before.split + 1
    return outputs, oracle_of(source)(feeds)


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("kind", [IndependentRows, MixedRows])
def test_a_request_is_split_only_where_that_changes_nothing(device, kind, part):
    runtime, were_split = binding.Runtime(device), []
    for seed in seeds(device, part, 30, 4):
        if result := run_in_one_page(runtime, kind(seed)):
            assert_close(*result, f"seed {seed}")
        were_split.append(bool(result))
    if kind is IndependentRows:
        assert np.mean(were_split) >= 0.75, "the proof may miss a few, but not many"
    else:
        assert not all(were_split)


def check_burst(runtime, graph, requests):
    """Gives the number of batches."""
    source = parse_model(graph)
    outputs, batches = run_burst(runtime, runtime.load(source, precision="fp32"), requests)
    oracle = oracle_of(source)
    for feeds, got in zip(requests, outputs, strict=True):
        assert_same(got, oracle(feeds))
    return batches


def test_requests_merge_only_with_those_of_the_same_other_sizes(runtime):
    graph = "(float[batch, length] x) => (float[batch, length] y) { y = Softmax(x) }"
    requests = [{"x": normal(1 + seed % 2, 3 + seed % 3, seed=seed)} for seed in range(12)]
    assert check_burst(runtime, graph, requests) == 3


def test_requests_without_rows_or_without_columns_join_a_burst(runtime):
    graph = "(float[batch, length] x) => (float[batch, 1] y) <int64[1] last = {1}> { y = ReduceSum(x, last) }"
    shapes = [(0, 4), (2, 4), (2, 0), (0, 4), (1, 4), (1, 0), (0, 0)]
    assert check_burst(runtime, graph, [{"x": normal(*shape, seed=i)} for i, shape in enumerate(shapes)]) < len(shapes)


def test_inputs_that_broadcast_along_the_batch_axis_stay_with_their_request(runtime):
    graph = "(float[n, 4] a, float[m, 4] b) => (float[?, 4] y) { y = Sub(a, b) }"
    sizes = 2 * [(1, 1), (3, 1), (1, 3), (3, 3), (2, 2)]
    requests = [{"a": normal(n, 4, seed=i), "b": normal(m, 4, seed=-i - 1)} for i, (n, m) in enumerate(sizes)]
    assert check_burst(runtime, graph, requests) < len(requests)


def test_a_shared_input_may_have_as_many_entries_as_there_are_rows(runtime):
    graph = "(float[batch, n] x, float[n] bias) => (float[batch, n] y) { y = Add(x, bias) }"
    requests = [{"x": normal(3, 3, seed=seed), "bias": normal(3, seed=seed // 2)} for seed in range(6)]
    assert check_burst(runtime, graph, requests) < len(requests)


def test_an_index_into_its_own_rows_cannot_reach_a_neighbours(runtime):
    model = runtime.load(parse_model("(float[n, 2] x, int64[n] i) => (float[n, 2] y) { y = Gather(x, i) }"))
    requests = [{"x": normal(2, 2, seed=i + 3), "i": np.array([1, i])} for i in (0, 2, -1, -3, 1)]
    with lane_held(runtime):
        futures = [model.submit(feeds) for feeds in requests]
    for feeds, future in zip(requests, futures, strict=True):
        if -2 <= feeds["i"][1] < 2:
            assert_same(future.get(), [feeds["x"][feeds["i"]]])
        else:
            with pytest.raises(binding.InvalidInput, match=f"index {feeds['i'][1]} "):
                future.get()


def test_each_request_keeps_its_own_filters(runtime):
    graph = "(float[batch, 4, 6, 6] x, float[5, 4, 3, 3] w) => (float[batch, 5, 4, 4] y) { y = Conv(x, w) }"
    check_burst(runtime, graph, [{"x": normal(1, 4, 6, 6, seed=i), "w": normal(5, 4, 3, 3, seed=i)} for i in range(4)])


def test_a_model_without_inputs_answers_every_request(runtime):
    check_burst(runtime, "() => (float[2] y) <float[2] c = {1, 2}> { y = Neg(c) }", [{}] * 3)
