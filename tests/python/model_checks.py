"""How the outputs of whole models are compared with ONNX Runtime's CPU provider."""

import functools
import math
import os
from collections.abc import Callable
from pathlib import Path

import binding
import numpy as np
import onnxruntime
import pytest

from bench.models.requests import Tensors
from bench.models.zoo import comparisons
from bench.models.zoo.entry import TOLERANCES

runtime_of = functools.cache(binding.Runtime)


def ort_model(source: Path) -> Callable[[Tensors], Tensors]:
    options = onnxruntime.SessionOptions()
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    options.intra_op_num_threads = math.ceil(len(os.sched_getaffinity(0)) / workers)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest error over the largest magnitude. Infinite for a NaN."""
    assert actual.shape == expected.shape
    return comparisons.error("values", actual, expected)


def assert_agrees(actual: Tensors, expected: Tensors, tolerance: float) -> float:
    """Checks every output, and gives the worst error."""
    assert list(actual) == list(expected)
    errors = {name: relative_error(actual[name], expected[name]) for name in expected}
    wrong = [
        f"{name} {list(expected[name].shape)} by {error:.1e}" for name, error in errors.items() if error > tolerance
    ]
    assert not wrong, f"over the tolerance of {tolerance}: {', '.join(wrong)}"
    return max(errors.values())


def assert_check_fails(actual: Tensors, expected: Tensors) -> None:
    """What fails at the loosest tolerance fails in every precision."""
    with pytest.raises(AssertionError, match="over the tolerance"):
        assert_agrees(actual, expected, max(TOLERANCES.values()))


def report(line: str) -> None:
    """Shows a measured figure. The Makefile prints the file, since pytest hides the output of a test that passes."""
    print(line)
    if path := os.environ.get("LANEWAY_TEST_REPORT"):
        with Path(path).open("a") as file:
            file.write(line + "\n")
