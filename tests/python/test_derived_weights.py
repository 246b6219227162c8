"""Weights that a model computes from its constants are computed once, while it loads."""

import re

import numpy as np
import pytest
from binding import InvalidInput
from onnx import numpy_helper
from operator_cases import check_model, normal, parse_model, plan_of

CONSTANTS = {
    "stored": normal(24, 40),
    "down": normal(24, 4),
    "up": normal(4, 40),
    "left": normal(24),
    "order": np.arange(-20, 20)[::-1].copy(),
    "places": np.arange(24 * 40).reshape(24, 40) * 7 % 40,
    **{name: normal(24) for name in ("gain", "shift", "means", "variances")},
}

DERIVATIONS = {
    "an adapter": "change = MatMul(down, up)  weights = Add(stored, change)",
    "a spectral norm": "right = MatMul(left, stored)  back = MatMul(stored, right)  norm = MatMul(left, back) "
    "weights = Div(stored, norm)",
    "a network": "hidden = MatMul(down, up)  active = Relu(hidden)  mixer = Gemm<transA = 1>(up, up) "
    "weights = MatMul(active, mixer)",
    "gathered columns": "weights = Gather<axis = 1>(stored, order)",
    "gathered elements": "weights = GatherElements<axis = 1>(stored, places)",
    "standardised": "rows = Transpose(stored) "
    "even, mean, variance = BatchNormalization<training_mode = 1>(rows, gain, shift, means, variances) "
    "weights = Transpose(even)",
}


def projection(derivation, **changed):
    model = parse_model(f"(float[n, 24] x) => (float[n, 40] y) {{ {derivation} y = MatMul(x, weights) }}")
    used = {name: array for name, array in (CONSTANTS | changed).items() if re.search(rf"\b{name}\b", derivation)}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in used.items())
    return model


@pytest.mark.parametrize("kind", DERIVATIONS)
def test_results(runtime, kind):
    check_model(runtime, projection(DERIVATIONS[kind]), {"x": normal(3, 24)})


@pytest.mark.parametrize("kind", DERIVATIONS)
def test_deriving_takes_no_kernel(cli, tmp_path, kind):
    printed = plan_of(cli, projection(DERIVATIONS[kind]), tmp_path)
    assert re.findall(r"^ +\d+  (\w+)", printed, re.MULTILINE) == ["matmul"]


@pytest.mark.parametrize("index", [40, -41])
def test_a_constant_index_out_of_range_fails_the_request(runtime, index):
    model = runtime.load(projection(DERIVATIONS["gathered columns"], order=np.array([*range(39), index])))
    with pytest.raises(InvalidInput, match=f"index {index} "):
        model.run({"x": normal(3, 24)})
