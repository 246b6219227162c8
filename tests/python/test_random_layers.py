"""Random layer nodes against ONNX Runtime, with fixed sizes and with free ones. Refusing one that it runs is a failure.
LANEWAY_RANDOM_LAYERS sets how many seeds each family takes.

ONNX Runtime departs from the specification here and there: in STFT of a complex signal, AffineGrid along a size of 1,
the hidden scores of Attention and its causal mask for a lone query, and Resize of an axis that keeps its size. So where
a result is not ONNX Runtime's, it must be that of ONNX's reference evaluator."""

import os
import warnings

import binding
import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from operator_cases import run_oracle
from random_layers import FAMILIES, random_case

# Of the largest finite element, or of 1.
TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-4}


def allowed_steps(node):
    """Where a float that is rounded to an integer was itself computed in another order."""
    interpolates = any(attribute.name == "mode" and attribute.s != b"nearest" for attribute in node.attribute)
    return int(interpolates or node.op_type.startswith(("QLinear", "QGemm")))


def is_close(got, wanted, steps):
    if got.shape != wanted.shape:
        return False
    wanted = wanted.astype(np.float64)
    largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
    tolerance = TOLERANCES[got.dtype.name] * largest if got.dtype.kind == "f" else steps
    return np.allclose(got.astype(np.float64), wanted, 0, tolerance, equal_nan=True)


def run_reference(model, feeds):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ReferenceEvaluator(model).run(None, feeds)


def run_engine(runtime, model, feeds):
    """The outputs, and whether they took no fallback."""
    try:
        return runtime.load(model, precision="fp32").run(feeds), True
    except binding.Unsupported:
        return runtime.load(model, precision="fp32", fallback="on").run(feeds), False


def check_case(runtime, case, free):
    """Whether the engine itself has run the case."""
    untyped = [helper.make_empty_tensor_value_info(name) for name in case.node.output if name]
    try:
        expected = run_oracle(case.model(untyped, free), case.feeds)
    except Exception:  # its errors have no base of their own
        return False
    if any(array is None for array in expected):
        return False
    model = case.typed_model(*(helper.np_dtype_to_tensor_dtype(array.dtype) for array in expected), free=free)
    outputs, is_in_engine = run_engine(runtime, model, case.feeds)
    steps = allowed_steps(case.node)
    for position, (got, wanted) in enumerate(zip(outputs.values(), expected, strict=True)):
        assert got.dtype == wanted.dtype
        assert is_close(got, wanted, steps) or is_close(got, run_reference(model, case.feeds)[position], steps)
    return is_in_engine


@pytest.mark.parametrize("family", FAMILIES)
def test_random_layers_agree(runtime, device, family):
    # On a GPU, each case's kernels have to be compiled.
    count = int(os.environ.get("LANEWAY_RANDOM_LAYERS", 12 if device == "cuda" else 40))
    in_engine = 0
    for seed in range(count):
        case, free = random_case(family, seed), seed % 2 == 1
        try:
            in_engine += check_case(runtime, case, free)
        except Exception as error:
            raise AssertionError(f"seed {seed}: {helper.printable_node(case.node)}") from error
    assert in_engine >= count / 6, "too few cases are valid, or too many fall back"
