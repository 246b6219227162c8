"""How loading grows with the number of nodes. With -s it prints the times."""

import subprocess

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from bench.models import catalog

ROBERTA_NODES = 1078


def deepened(least_nodes):
    """The small RoBERTa with its last layer repeated, each time with weights of its own."""
    model = onnx.load(catalog.path("roberta_small"))
    graph, nodes = model.graph, list(model.graph.node)
    layer = [node for node in nodes if "/layer.1/" in node.name]
    weights = {weight.name: numpy_helper.to_array(weight) for weight in graph.initializer if ".layer.1." in weight.name}
    own = {*weights, *(name for node in layer for name in node.output)}
    (entrance,) = {name for node in layer for name in node.input if "/layer.0/" in name}
    result = latest = layer[-1].output[0]
    readers = [node for node in nodes if result in node.input]
    while len(graph.node) < least_nodes:
        renamed = {name: f"{name}#{len(graph.node)}" for name in own} | {entrance: latest}
        for name, array in weights.items():
            graph.initializer.append(numpy_helper.from_array(array + np.float32(len(graph.node) / 1e6), renamed[name]))
        for node in layer:
            graph.node.append(node)
            for names in (graph.node[-1].input, graph.node[-1].output):
                names[:] = [renamed.get(name, name) for name in names]
        latest = renamed[result]
    for node in readers:
        node.input[:] = [latest if name == result else name for name in node.input]
    return model


def measure(build_dir, path, times):
    """The least of three loads, in seconds of processor time by phase, and the peak of memory."""
    model = deepened(times * ROBERTA_NODES)
    onnx.save(model, path)
    runs = [subprocess.check_output([build_dir / "laneway_load_phases", path], text=True).split() for _ in range(3)]
    figures = {runs[0][i]: min(float(run[i + 1]) for run in runs) for i in range(0, len(runs[0]), 2)}
    print(len(model.graph.node), "nodes:", figures)
    return figures


@pytest.mark.parametrize("times", [1, pytest.param(10, marks=pytest.mark.full)])
def test_ten_times_the_nodes_cost_about_ten_times_as_much(build_dir, tmp_path, times):
    small, large = (measure(build_dir, tmp_path / "model.onnx", factor * times) for factor in (1, 10))
    assert large["peak_kib"] < 12 * small["peak_kib"]
    # A square would give 100. The rest of the margin is for caches, and for a busy machine.
    for phase in ("read", "lower", "plan", "generate", "weights"):
        assert large[phase] < 40 * small[phase], phase
    assert large["lower"] > 3 * small["lower"], "the added layers are live"
