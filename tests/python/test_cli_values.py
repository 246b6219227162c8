"""Strings, optionals and containers on the command line."""

import subprocess

import numpy as np
import onnx
import pytest


@pytest.fixture
def laneway(cli, tmp_path):
    def run(command, graph, *arguments, **arrays):
        header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]> model '
        onnx.save(onnx.parser.parse_model(header + graph), tmp_path / "model.onnx")
        for name, array in arrays.items():
            np.save(tmp_path / f"{name}.npy", array)
        inputs = [f"--input={name}={name}.npy" for name in arrays]
        settings = ["--device=reference", "--output-dir=."] if command == "run" else []
        line = [cli, command, "model.onnx", *inputs, *settings, *arguments]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)

    return run


WORDS = np.array([["", "naïve 🙂"], ["a\0b", "a//b/"]])
ZIP = """(float[n, 2] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 9]>(x) }"""


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (WORDS, WORDS),
        (np.asfortranarray(WORDS.astype(">U9")), WORDS),
        (np.char.encode(WORDS), WORDS),
        (np.array([[b"\xff", b"ab"]]), np.array([[b"\xff", b"ab"]])),
        (np.array([[b"ab\xc3"]]), np.array([[b"ab\xc3"]])),
        (np.zeros((0, 2), "U1"), np.zeros((0, 2), "U1")),
    ],
)
def test_run_reads_and_writes_strings(laneway, tmp_path, given, wanted):
    done = laneway("run", "(string[n, m] x) => (string[n, m] y) { y = Identity(x) }", x=given)
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), wanted, strict=True)


def test_an_optional_without_a_value_has_no_file(laneway, tmp_path):
    graph = "(optional(float[1]) x) => (optional(float[1]) y) { y = Identity(x) }"
    assert laneway("run", graph, x=np.float32([3])).stdout == "y: float32 [1] -> ./y.npy\n"
    assert np.load(tmp_path / "y.npy") == 3
    assert laneway("run", graph).stdout == "y: no value\n"
    assert not (tmp_path / "y.npy").exists()


def test_an_output_without_a_type_is_written(laneway, tmp_path):
    assert laneway("run", "(float[n] x) => (y) { y = Neg(x) }", x=np.float32([2])).returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), np.float32([-2]), strict=True)


def test_containers_are_shown_and_refused_by_name(laneway):
    shown = laneway("inspect", ZIP).stdout
    assert "y: sequence of map from int64 to float32" in shown
    assert "fall back to ONNX Runtime: ai.onnx.ml.ZipMap" in shown
    for command, cause in [("run", "a .npy file cannot hold"), ("bench", "neither generate nor check")]:
        done = laneway(command, ZIP, x=np.ones((1, 2), np.float32))
        assert done.returncode == 1
        assert '"y" is' in done.stderr
        assert cause in done.stderr
