"""Each layer of a DenseNet may join its result to the concatenation before."""

import re

import numpy as np
import pytest
from onnx import numpy_helper
from operator_cases import check_model, normal, parse_model, plan_of

LAYERS, GROWTH = 40, 12


def dense_block(stem):
    layers = " ".join(
        f"new{i} = Conv<pads = [1, 1, 1, 1]>(all{i}, w{i}) all{i + 1} = Concat<axis = 1>(all{i}, new{i})"
        for i in range(LAYERS)
    )
    model = parse_model(
        f"(float[b, {GROWTH}, h, w] x) => (float[b, c, 1, 1] y) {{ all0 = {stem} {layers} "
        f"y = GlobalAveragePool(all{LAYERS}) }}"
    )
    for i in range(LAYERS):
        filters = normal(GROWTH, GROWTH * (i + 1), 3, 3) / np.float32(10 * (i + 1) ** 0.5)
        model.graph.initializer.append(numpy_helper.from_array(filters, f"w{i}"))
    return model


@pytest.mark.parametrize("stem", ["Identity(x)", "Conv(x, w0)"])
def test_the_engine_runs_it(runtime, stem):
    check_model(runtime, dense_block(stem), {"x": normal(2, GROWTH, 5, 4)})


def test_each_layer_stores_in_place(cli, tmp_path):
    printed = plan_of(cli, dense_block("Conv(x, w0)"), tmp_path)
    steps = re.findall(r"^ +\d+  (\w+)", printed, re.MULTILINE)
    assert steps[: LAYERS + 2] == ["copy", *["conv"] * (LAYERS + 1)]
