"""The engine against ONNX Runtime on seeded random graphs. LANEWAY_RANDOM_GRAPHS sets how many a test takes."""

import os

import pytest
from edge_graphs import EdgeGraph
from operator_cases import run_oracle
from random_graphs import RandomGraph, assert_close

PARTS = 10


def seeds(part, device, on_the_host):
    # On a GPU, each graph's kernels have to be compiled.
    count = int(os.environ.get("LANEWAY_RANDOM_GRAPHS", 8 if device == "cuda" else on_the_host))
    return range(part, count * PARTS, PARTS)


@pytest.mark.parametrize("part", range(PARTS))
def test_random_graphs_agree(runtime, device, part):
    for seed in seeds(part, device, 60):
        graph = RandomGraph(seed)
        model, feeds = graph.model(), graph.feeds()
        assert_close(runtime.load(model, precision="fp32").run(feeds), run_oracle(model, feeds), f"seed {seed}")


@pytest.mark.parametrize("part", range(PARTS))
def test_random_graphs_agree_in_tf32(tf32_runtime, device, part):
    for seed in seeds(part, device, 15):
        graph = RandomGraph(seed)
        model, feeds = graph.model(), graph.feeds()
        # TF32 keeps 11 bits of each operand, and a graph can chain several products.
        assert_close(tf32_runtime.load(model).run(feeds), run_oracle(model, feeds), f"seed {seed}", tolerance=1e-2)


@pytest.mark.parametrize("part", range(PARTS))
def test_graphs_of_edge_cases_agree(runtime, tf32_runtime, device, part):
    """A refusal fails the test, and only an opset that the engine lacks may fall back."""
    for seed in seeds(part, device, 20):
        graph = EdgeGraph(seed)
        model, fallback = graph.model(), "on" if graph.falls_back else "off"
        # What these graphs multiply has few digits, so TF32 must not change a result.
        for owner, precision in [(runtime, "fp32"), (tf32_runtime, "default")]:
            outputs = owner.load(model, precision, fallback=fallback).run(graph.feeds)
            graph.assert_agrees(outputs, f"seed {seed}, {precision}")
