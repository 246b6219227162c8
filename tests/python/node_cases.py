"""ONNX's own node cases, run through laneway.backend and, for comparison, on ONNX Runtime's CPU provider."""

import ctypes
import functools
import warnings
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from bursts import LikeBinding
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests
from operator_cases import TOLERANCES, check_in_a_batch

import laneway
from laneway import backend

LEAST_FOUND = 1800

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

# Their expected values are one draw of NumPy's, so only types and shapes are compared.
RANDOM_OPERATORS = {"Bernoulli", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


@functools.cache
def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = sorted(load_model_tests(kind="node"), key=lambda case: case.name)
    assert len(cases) >= LEAST_FOUND
    return cases


def _port_types(case):
    """NumPy's type for each input and output that is a tensor, and None for the others."""
    codes = [info.type.tensor_type.elem_type for info in [*case.model.graph.input, *case.model.graph.output]]
    return [helper.tensor_dtype_to_np_dtype(code) if code else None for code in codes]


def is_plain(case):
    """Whether all its inputs and outputs are tensors of the common types."""
    return all(dtype is not None and dtype.name in PLAIN_TYPES for dtype in _port_types(case))


def _as_value(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list):
        return [_as_value(item) for item in value]
    return None if value is None else np.asarray(value)


def is_random(case):
    drops_out = case.name.startswith("test_training_dropout") and "zero_ratio" not in case.name
    return drops_out or any(node.op_type in RANDOM_OPERATORS for node in case.model.graph.node)


def feeds_of(case):
    return {info.name: _as_value(v) for info, v in zip(case.model.graph.input, case.data_sets[0][0], strict=True)}


def _assert_value(case, got, wanted):
    if not isinstance(wanted, np.ndarray):
        assert type(got) is type(wanted)
        assert len(got or ()) == len(wanted or ())
        for pair in zip(got or (), wanted or (), strict=True):
            _assert_value(case, *pair)
        return
    assert isinstance(got, np.ndarray)
    assert (got.dtype, got.shape) == (object if wanted.dtype.kind == "U" else wanted.dtype, wanted.shape)
    if is_random(case):
        return
    if rounding := TOLERANCES.get(wanted.dtype.name):
        # The expected values are rounded at every step, in the case's own type.
        relative, absolute = max(case.rtol, rounding), max(case.atol, rounding / 10)
        np.testing.assert_allclose(got.astype(np.float64), wanted.astype(np.float64), relative, absolute)
    elif wanted.dtype.isbuiltin == 2:  # ml_dtypes
        np.testing.assert_array_equal(got.astype(np.float32), wanted.astype(np.float32))
    else:
        np.testing.assert_array_equal(got, wanted)


def assert_right(case, outputs):
    expected = run_on_ort(case) if case.name in JUDGED_BY_ONNX_RUNTIME else case.data_sets[0][1]
    _assert_value(case, list(outputs), _as_value(list(expected)))


def run_on_ort(case, options=None):
    """On the CPU provider, unless the options have providers."""
    providers = None if options else ["CPUExecutionProvider"]
    options = options or onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(case.model.SerializeToString(), options, providers, enable_fallback=0)
    if all(dtype is None or dtype.isbuiltin != 2 for dtype in _port_types(case)):
        return session.run(None, feeds_of(case))

    # Its module takes and gives the types of ml_dtypes only as raw memory.
    def write(array):
        stored = numpy_helper.from_array(array)
        value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, stored.data_type)
        ctypes.memmove(value.data_ptr(), stored.raw_data, len(stored.raw_data))
        return value

    def read(value):
        data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
        return numpy_helper.to_array(
            onnx.TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data)
        )

    feeds = {name: write(array) for name, array in feeds_of(case).items()}
    return [read(value) for value in session.run_with_ort_values(None, feeds)]


def passes_on_ort(case):
    try:
        assert_right(case, run_on_ort(case))
    except Exception:  # its errors have no base of their own
        return False
    return True


@dataclass
class Outcome:
    case: object
    on_ort: bool
    in_engine: bool = False
    with_fallback: bool = False
    fault: str | None = None
    """A wrong answer of the engine's, or a failure with fallback where ONNX Runtime passes."""


def judge(runtime, case):
    """`runtime` needs max_lanes=1."""
    outcome, feeds = Outcome(case, passes_on_ort(case)), feeds_of(case)
    inputs = list(feeds.values())
    try:
        prepared = backend.prepare(case.model, runtime, precision="fp32", fallback=False)
        assert_right(case, prepared.run(inputs))
        outcome.in_engine = True
        if not is_random(case):
            check_in_a_batch(LikeBinding.of(runtime), LikeBinding(prepared.model), feeds, may_have_stages=True)
    except laneway.UnsupportedError:
        assert not outcome.in_engine
    except (AssertionError, laneway.Error) as error:
        outcome.fault = f"{case.name}: {type(error).__name__}: {error}"
    try:
        assert_right(case, backend.run_model(case.model, inputs, runtime, precision="fp32", fallback=True))
        outcome.with_fallback = True
    except (AssertionError, laneway.Error) as error:
        if outcome.on_ort or outcome.in_engine or isinstance(error, laneway.InternalError):
            outcome.fault = f"{case.name}, with fallback: {type(error).__name__}: {error}"
    return outcome


def judge_all():
    runtime = laneway.Runtime("reference", max_lanes=1)
    return [judge(runtime, case) for case in all_cases()]
