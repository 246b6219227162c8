"""The engine against ONNX Runtime on seeded random graphs. LANEWAY_RANDOM_GRAPHS sets how many a test takes."""

import os

import pytest
from operator_cases import run_oracle
from random_graphs import RandomGraph, assert_close

PARTS = 10


@pytest.mark.parametrize("part", range(PARTS))
def test_random_graphs_agree(runtime, device, part):
    # On a GPU, each graph's kernels have to be compiled.
    count = int(os.environ.get("LANEWAY_RANDOM_GRAPHS", 8 if device == "cuda" else 60))
    for seed in range(part, count * PARTS, PARTS):
        graph = RandomGraph(seed)
        model, feeds = graph.model(), graph.feeds()
        assert_close(runtime.load(model, precision="fp32").run(feeds), run_oracle(model, feeds), f"seed {seed}")
