"""ONNX's own node cases. Each must give its expected outputs or be refused as unsupported."""

import contextlib
import functools
import warnings
from concurrent.futures import ThreadPoolExecutor

import binding
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from operator_cases import TOLERANCES, check_in_a_batch, run_oracle

LEAST_FOUND = 1800
LEAST_SHARE = 0.939  # of each shard's plain cases, that run without fallback
SHARDS = 4

PLAIN_TYPES = {
    "bool",
    "float16",
    "float32",
    "float64",
    *(f"{u}int{bits}" for u in ["", "u"] for bits in [8, 16, 32, 64]),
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


def is_plain(case):
    """Whether all its inputs and outputs are tensors of the common types."""
    codes = [info.type.tensor_type.elem_type for info in [*case.model.graph.input, *case.model.graph.output]]
    return all(code and onnx.helper.tensor_dtype_to_np_dtype(code).name in PLAIN_TYPES for code in codes)


def run_case(runtime, case):
    """Whether the engine supports the case. Raises if it gives a wrong answer."""
    model, given = case.model, case.data_sets[0][0]
    feeds = {info.name: to_array(value) for info, value in zip(model.graph.input, given, strict=True)}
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
    check_in_a_batch(runtime, loaded, feeds, may_have_parts=True)
    return True


def compile_ahead(runtime, cases):
    """Fills the kernel cache from several threads. The cases themselves run one at a time."""

    def load(case):
        with contextlib.suppress(binding.Error):
            runtime.load(case.model, precision="fp32")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(load, cases))


@pytest.mark.parametrize("shard", range(SHARDS))
def test_node_cases(runtime, shard):
    assert len(node_cases()) >= LEAST_FOUND
    cases = node_cases()[shard::SHARDS]
    if runtime.device.startswith("cuda"):
        compile_ahead(runtime, cases)
    failures, ran = [], 0
    for case in cases:
        try:
            ran += run_case(runtime, case) and is_plain(case)
        except (AssertionError, binding.Error) as error:
            failures.append(f"{case.name}: {type(error).__name__}: {error}")
    assert not failures, "\n".join(failures)
    assert ran >= LEAST_SHARE * sum(map(is_plain, cases))
