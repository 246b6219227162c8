"""The `laneway` command in a folder of its own, with a small model of text and inputs for it."""

import json
import os
import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

VOCABULARY = 100
TABLE = np.random.default_rng(0).standard_normal((VOCABULARY, 24), dtype=np.float32)
WEIGHT = np.random.default_rng(1).standard_normal((24, 8), dtype=np.float32)
IDS = np.array([[3, 99, 0], [7, 7, 42]])
MASK = np.array([[1, 1, 0], [1, 1, 1]], np.float32)
DEVICES = ["reference", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def save_model(path, nodes, inputs, outputs, weights=None):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(*input) for input in inputs],
        [helper.make_tensor_value_info(*output) for output in outputs],
        [numpy_helper.from_array(value, name) for name, value in (weights or {}).items()],
    )
    opsets = [helper.make_opsetid(domain, 1 if domain else 17) for domain in {node.domain for node in nodes}]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def save_text_model(path, weight=WEIGHT, activation="Tanh", domain=""):
    """Computes in the type of `weight`, between float32 inputs and outputs."""
    nodes = [
        helper.make_node("Gather", ["table", "input_ids"], ["embedded"]),
        helper.make_node("MatMul", ["embedded", "weight"], ["product"]),
        helper.make_node("Cast", ["product"], ["wide"], to=TensorProto.FLOAT),
        helper.make_node(activation, ["wide"], ["active"], domain=domain),
        helper.make_node("Unsqueeze", ["attention_mask", "axes"], ["mask"]),
        helper.make_node("Mul", ["active", "mask"], ["hidden"]),
    ]
    free = ["batch", "sequence"]
    inputs = [("input_ids", TensorProto.INT64, free), ("attention_mask", TensorProto.FLOAT, free)]
    weights = {"table": TABLE.astype(weight.dtype), "weight": weight, "axes": np.array([2])}
    save_model(path, nodes, inputs, [("hidden", TensorProto.FLOAT, [*free, 8])], weights)


class Command:
    def __init__(self, program, folder):
        self.program = program
        self.folder = folder
        save_text_model(folder / "text.onnx")
        save_text_model(folder / "unknown.onnx", activation="Frobnicate", domain="example.org")
        np.save(folder / "ids.npy", IDS)
        np.save(folder / "mask.npy", MASK)

    def __call__(self, *arguments, status=0, **environment):
        words = [self.program, *map(str, arguments)]
        done = subprocess.run(
            words, cwd=self.folder, env=os.environ | environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def error_of(self, *arguments, status=1, **environment):
        """Runs a command that must fail with one line and no outputs, and gives the line."""
        (line,) = self(*arguments, status=status, **environment).stderr.splitlines()
        assert line.startswith("laneway: error: ")
        assert not (self.folder / "out").exists()
        return line

    def json_of(self, *arguments, **keywords):
        self(*arguments, "--json", "report.json", **keywords)
        return json.loads((self.folder / "report.json").read_text())
