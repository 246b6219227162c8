"""The Windows build under Wine. `make test-windows` builds it and runs these."""

import os
import subprocess
from pathlib import Path

import onnx.parser
import pytest


@pytest.fixture(scope="session")
def build_dir():
    return Path(os.environ["LANEWAY_BUILD_DIR"])


@pytest.fixture
def folder(tmp_path):
    """No code page holds all the letters of its name."""
    (made := tmp_path / "mes modèles 模型").mkdir()
    return made


@pytest.fixture
def run(folder):
    """Runs a program in `folder`, and gives all that it prints. One that ends in .exe runs under Wine."""

    def call(program, *arguments, status=0, **environment):
        words = [*(["wine"] if str(program).endswith(".exe") else []), program, *map(str, arguments)]
        done = subprocess.run(
            words, cwd=folder, env=os.environ | environment, capture_output=True, encoding="utf-8", timeout=600
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return call


@pytest.fixture
def example(folder):
    """With x all v and ids all zero, the first element of y is 6 v + 5."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        example (float[batch, 3] x, int64[batch] ids) => (float[batch, 2] y)
        <float[3, 2] weights = {1, 0, 2, 0, 3, 1}, float[2, 2] table = {5, 6, 7, 8}> {
            product = MatMul(x, weights)  rows = Gather(table, ids)  y = Add(product, rows)
        }""")
    onnx.save(model, folder / "example.onnx")
    return "example.onnx"
