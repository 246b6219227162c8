"""ONNX's own node cases. Each must give its expected outputs or be refused as unsupported."""

import functools
import warnings

import binding
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from operator_cases import TOLERANCES, check_in_a_batch, run_oracle

LEAST_FOUND = 1800
LEAST_RUN = 1200
SHARDS = 4

# The inputs that steer an operator. The cases feed them; models hold them as initializers.
STEERING = {
    "AffineGrid": [1],
    "BlackmanWindow": [0],
    "CenterCropPad": [1],
    "Col2Im": [1, 2],
    "ConstantOfShape": [0],
    "CumProd": [1],
    "CumSum": [1],
    "DFT": [1, 2],
    "Dropout": [2],
    "Expand": [1],
    "HammingWindow": [0],
    "HannWindow": [0],
    "If": [0],
    "MaxUnpool": [2],
    "OneHot": [1],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Reshape": [1],
    "Resize": [2, 3],
    "STFT": [1, 3],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "Squeeze": [1],
    "Tile": [1],
    "Unsqueeze": [1],
    "Upsample": [1],
}

# These align the corners of a fractional result size. ONNX Runtime and PyTorch use the whole size, as Laneway does.
JUDGED_BY_ONNX_RUNTIME = {
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
}


@functools.cache
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def to_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def prepare(case):
    """The case's model with its steering inputs as initializers, and the remaining feeds."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    feeds = {info.name: to_array(value) for info, value in zip(model.graph.input, case.data_sets[0][0], strict=True)}
    for node in model.graph.node:
        for position in [1] if node.op_type.startswith("Reduce") else STEERING.get(node.op_type, []):
            if position < len(node.input) and (name := node.input[position]) in feeds:
                model.graph.initializer.append(numpy_helper.from_array(np.asarray(feeds.pop(name)), name))
    return model, feeds


def run_case(runtime, case):
    """Whether the engine supports the case. Raises if it gives a wrong answer."""
    model, feeds = prepare(case)
    try:
        loaded = runtime.load(model, precision="fp32")
        outputs = loaded.run(feeds)
    except binding.Unsupported:
        return False
    expected = run_oracle(model, feeds) if case.name in JUDGED_BY_ONNX_RUNTIME else case.data_sets[0][1]
    for got, wanted in zip(outputs.values(), (np.asarray(to_array(value)) for value in expected), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if rounding := TOLERANCES.get(wanted.dtype.name):
            # The expected values are rounded at every step, in the case's own type.
            relative, absolute = max(case.rtol, rounding), max(case.atol, rounding / 10)
            np.testing.assert_allclose(got.astype(np.float64), wanted.astype(np.float64), relative, absolute)
        else:
            np.testing.assert_array_equal(got, wanted)
    check_in_a_batch(runtime, loaded, feeds)
    return True


@pytest.mark.parametrize("shard", range(SHARDS))
def test_node_cases(runtime, shard):
    assert len(node_cases()) >= LEAST_FOUND
    cases = node_cases()[shard::SHARDS]
    failures, ran = [], 0
    for case in cases:
        try:
            ran += run_case(runtime, case)
        except (AssertionError, binding.Error) as error:
            failures.append(f"{case.name}: {type(error).__name__}: {error}")
    assert not failures, "\n".join(failures)
    assert ran >= LEAST_RUN / SHARDS
