"""The engine against ONNX Runtime on seeded random graphs. LANEWAY_RANDOM_GRAPHS sets how many a test takes."""

import os

import numpy as np
import pytest
from operator_cases import run_oracle
from random_graphs import RandomGraph

PARTS = 10


@pytest.mark.parametrize("part", range(PARTS))
def test_random_graphs_agree(runtime, device, part):
    # On a GPU, each graph's kernels have to be compiled.
    count = int(os.environ.get("LANEWAY_RANDOM_GRAPHS", 8 if device == "cuda" else 60))
    for seed in range(part, count * PARTS, PARTS):
        graph = RandomGraph(seed)
        model = graph.model()
        outputs = runtime.load(model, precision="fp32").run(graph.feeds)
        for (name, got), wanted in zip(outputs.items(), run_oracle(model, graph.feeds), strict=True):
            assert got.shape == wanted.shape, f"seed {seed}, {name}"
            # A sum that cancels is only as exact as its terms, which are near 1.
            assert np.abs(got - wanted).max() <= 1e-4 * max(np.abs(wanted).max(), 0.1), f"seed {seed}, {name}"
