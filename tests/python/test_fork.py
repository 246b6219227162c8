"""The devices that run on the host go on working in a forked child."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import os, signal, sys
import binding, numpy as np, onnx

def load(nodes):
    header = '<ir_version: 9, opset_import: ["": 18]> model (float[n, 64, 64] x) => (float[] y)'
    return runtime.load(onnx.parser.parse_model(f"{header} {{ {nodes} }}"), fallback="on")

def check(model):
    for outputs in [model.run(feeds), model.submit(feeds).get()]:
        np.testing.assert_array_equal(outputs["y"], [1, 1])

runtime = binding.Runtime(sys.argv[1], max_lanes=1)
feeds = {"x": np.stack([np.eye(64, dtype=np.float32)] * 2)}
before = load("a = MatMul(x, x) y = Det(a)")
check(before)
pending = [before.submit(feeds) for _ in range(8)]
if os.fork() == 0:
    signal.alarm(20)
    for future in pending:
        try:
            np.testing.assert_array_equal(future.get()["y"], [1, 1])
        except binding.Unsupported as error:
            assert "before a fork" in str(error)
    del pending, future
    check(before)
    check(load("y = Det(x)"))
    del before, runtime
    os._exit(0)
assert os.wait()[1] == 0
for future in pending:
    np.testing.assert_array_equal(future.get()["y"], [1, 1])
check(before)
"""


@pytest.mark.parametrize("name", ["cpu", "reference"])
def test_models_from_before_and_after_a_fork_run_in_the_child(name):
    paths = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    subprocess.run(
        [sys.executable, "-c", PROGRAM, name], env=os.environ | {"PYTHONPATH": paths}, check=True, timeout=60
    )
