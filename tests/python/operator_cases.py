"""Small models built in code, and their comparison with ONNX Runtime's CPU provider."""

import subprocess
import zlib
from dataclasses import dataclass

import binding
import numpy as np
import onnx
import onnxruntime
import pytest
from bursts import run_burst
from onnx import helper, numpy_helper

IR_VERSION = 10
# Of each element, relative to its own magnitude plus that of the largest one.
TOLERANCES = {"float64": 1e-6, "float32": 1e-5, "float16": 2e-3, "bfloat16": 2e-2}


def _generator(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def normal(*shape, dtype=np.float32, seed=0):
    return np.asarray(_generator(shape, seed).standard_normal(shape), dtype)


def uniform(low, high, *shape, dtype=np.float32, seed=0):
    return np.asarray(_generator(shape, low, high, seed).uniform(low, high, shape), dtype)


def integers(low, high, *shape, dtype=np.int64, seed=0):
    return np.asarray(_generator(shape, low, high, seed).integers(low, high, shape), dtype)


def flags(*shape, seed=0):
    return integers(0, 2, *shape, dtype=bool, seed=seed)


@dataclass(frozen=True)
class Fixed:
    """An operand that is an initializer rather than an input."""

    array: np.ndarray


def fixed(values, dtype=None):
    return Fixed(np.asarray(values, dtype))


def floats(values):
    return fixed(values, np.float32)


def make_model(nodes, inputs, outputs, initializers=(), opset=21):
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def parse_model(graph, opset=21, functions=""):
    """A model from ONNX's text form."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["": {opset}, "local": 1]>'
    return onnx.parser.parse_model(f"{header} test {graph} {functions}")


def declare(name, array, free=False):
    shape = [f"{name}_{axis}" for axis in range(array.ndim)] if free else array.shape
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


def oracle_of(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def run_oracle(model, feeds):
    return oracle_of(model)(feeds)


def assert_same(outputs, expected, steps=0):
    """Integers may differ by `steps`."""
    for (name, got), wanted in zip(outputs.items(), expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), name
        if tolerance := TOLERANCES.get(wanted.dtype.name):
            wanted = wanted.astype(np.float64)
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(got.astype(np.float64), wanted, tolerance, tolerance * largest, err_msg=name)
        elif steps:
            np.testing.assert_allclose(got.astype(np.int64), wanted.astype(np.int64), 0, steps, err_msg=name)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=name)


def check_in_a_batch(runtime, model, feeds, may_have_stages=False):
    """Beside neighbours with the same elements in another order, each request gets what it gets alone."""
    neighbour = {name: np.roll(array, 1) for name, array in feeds.items()}
    try:
        model.run(neighbour)
    except (binding.InvalidInput, ValueError):  # an index has moved to an axis that it does not fit
        neighbour = {name: array if array.dtype.kind == "i" else neighbour[name] for name, array in feeds.items()}
    requests = [neighbour, feeds, neighbour]
    for given, outputs in zip(requests, run_burst(runtime, model, requests, may_have_stages)[0], strict=True):
        assert_same(outputs, model.run(given).values())


def check_model(runtime, model, *requests):
    loaded = runtime.load(model, precision="fp32")
    for feeds in requests:
        assert_same(loaded.run(feeds), run_oracle(model, feeds))
        check_in_a_batch(runtime, loaded, feeds)


def plan_of(cli, model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    return subprocess.run([cli, "inspect", tmp_path / "model.onnx"], capture_output=True, text=True, check=True).stdout


class Case:
    """One node. An operand is an array, a Fixed, or None where it is left out."""

    def __init__(self, operator, *operands, opset=21, outputs=1, **attributes):
        names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
        named = dict(zip(names, operands, strict=True))
        self.feeds = {name: value for name, value in named.items() if isinstance(value, np.ndarray)}
        self.initializers = [
            numpy_helper.from_array(v.array, name) for name, v in named.items() if isinstance(v, Fixed)
        ]
        domain, _, op_type = operator.rpartition(".")
        results = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
        self.node = helper.make_node(op_type, names, results, name="tested", domain=domain, **attributes)
        self.opset = opset

    def with_attribute(self, name, value):
        """For a name that the constructor takes for itself."""
        self.node.attribute.append(helper.make_attribute(name, value))
        return self

    def model(self, outputs, free=False):
        inputs = [declare(name, array, free) for name, array in self.feeds.items()]
        return make_model([self.node], inputs, outputs, self.initializers, self.opset)

    def typed_model(self, *types, free=False):
        """For a node that the oracle would refuse."""
        names = filter(None, self.node.output)
        return self.model([helper.make_tensor_value_info(n, t, None) for n, t in zip(names, types, strict=True)], free)

    def check(self, runtime, free, steps=0, may_have_stages=False):
        untyped = [helper.make_empty_tensor_value_info(name) for name in self.node.output if name]
        expected = run_oracle(self.model(untyped), self.feeds)
        model = self.typed_model(*(helper.np_dtype_to_tensor_dtype(array.dtype) for array in expected), free=free)
        loaded = runtime.load(model, precision="fp32")
        assert_same(loaded.run(self.feeds), expected, steps)
        check_in_a_batch(runtime, loaded, self.feeds, may_have_stages)


def each_case(*cases):
    """Runs a test on each case, once with fixed sizes and once with every size of every input free."""

    def decorate(test):
        by_case = pytest.mark.parametrize("case", cases, ids=[f"{c.node.op_type}-{i}" for i, c in enumerate(cases)])
        return by_case(pytest.mark.parametrize("free", [False, True], ids=["fixed", "free"])(test))

    return decorate
