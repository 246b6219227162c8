"""laneway.backend. ONNX's node cases go through it in tests/python/test_operators_conformance.py."""

import numpy as np
import onnx
import pytest
from onnx import helper

import laneway
from laneway import backend


def parse(graph):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]> model ' + graph)


DIFFERENCE = parse("(float[n] a, float[n] b) => (float[n] y, float[n] z) { y = Sub(a, b) z = Neg(a) }")
DETERMINANT = parse("(float[2, 2] x) => (float y) { y = Det(x) }")
A, B = np.float32([5, 7]), np.float32([1, 2])


def test_inputs_and_outputs_go_by_position_or_by_name(any_device):
    prepared = backend.prepare(DIFFERENCE, any_device, rtol=1e-3, atol=1e-7)
    assert prepared.model.device.startswith(any_device)
    for inputs in [[A, B], {"b": B, "a": A}]:
        outputs = prepared.run(inputs)
        assert (outputs[0].tolist(), outputs["z"].tolist(), outputs.y.tolist()) == ([4, 5], [-5, -7], [4, 5])
    with pytest.raises(laneway.InvalidInputError, match=r"each of the inputs \['a', 'b'\], got 1"):
        prepared.run(A)


def test_devices_have_onnx_s_names_too():
    assert backend.prepare(DIFFERENCE, "CPU").model.device == "cpu"
    assert backend.supports_device("CPU")
    assert backend.supports_device("CUDA") == backend.supports_device("cuda:0")
    assert not backend.supports_device("CUDA:99")
    assert not backend.supports_device("TPU")


def test_fallback_can_be_turned_off():
    assert backend.run_model(DETERMINANT, np.float32([[2, 0], [0, 3]]), "reference")[0] == 6
    assert backend.is_compatible(DETERMINANT, "reference")
    assert not backend.is_compatible(DETERMINANT, "reference", fallback=False)


def test_a_node_runs_by_itself(any_device):
    def run(operator, names, inputs, attributes=(), **options):
        node = helper.make_node(operator, names, ["y"], **dict(attributes))
        return backend.run_node(node, inputs, any_device, **options)[0].tolist()

    assert run("Mul", ["a", "a"], [A, A]) == [25, 49]
    assert run("Clip", ["a", "", "most"], [A, np.float32(6)]) == [5, 6]
    assert run("Clip", ["a"], [A], {"max": 5.5}, opset_version=10, outputs_info=[(np.float32, (2,))]) == [5, 5.5]
    assert run("ConcatFromSequence", ["items"], [[A, B]], {"axis": 0}) == [5, 7, 1, 2]
    assert run("StringConcat", ["a", "b"], [np.array(["a"]), np.array(["b"], object)]) == ["ab"]
