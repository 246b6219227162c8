"""Loading ONNX Runtime without its headers, and the `cpu` device's handling of what ORT gives back."""

import os
import shutil
import subprocess

import binding
import numpy as np
import onnx
import onnx.parser
import pytest


def model_of(graph):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "example.org": 1]> {graph}')


@pytest.fixture
def library_in_use(cli, tmp_path):
    """Runs a copy of the command, away from any .venv, with only these variables; gives its log."""
    (tmp_path / "project/build").mkdir(parents=True)
    command = shutil.copy(cli, tmp_path / "project/build")
    onnx.save(model_of("g () => (float y) { y = Constant<value = float {1}>() }"), tmp_path / "one.onnx")

    def call(**environment):
        arguments = [command, "run", "one.onnx", "--output-dir", "out", "--device", "cpu"]
        environment["LANEWAY_LOG"] = "debug"
        return subprocess.run(arguments, cwd=tmp_path, env=environment, capture_output=True, text=True).stderr

    return call


def install_wheel(prefix):
    library = prefix / "lib/python3.12/site-packages/onnxruntime/capi/libonnxruntime.so.1.2.3"
    library.parent.mkdir(parents=True)
    library.symlink_to(os.environ["LANEWAY_ORT_LIBRARY"])
    return f"from {library}"


def test_each_place_for_the_library_comes_before_the_last(library_in_use, tmp_path):
    (tmp_path / "python/bin").mkdir(parents=True)
    (tmp_path / "python/bin/python3").touch()
    places = {"HOME": tmp_path / "home", "PATH": tmp_path / "python/bin"}
    places |= {"CONDA_PREFIX": tmp_path / "conda", "VIRTUAL_ENV": tmp_path / "active"}
    for prefix in ["home/.local", "python", "project/.venv", "conda", "active"]:
        assert install_wheel(tmp_path / prefix) in library_in_use(**places)
    assert "from LANEWAY_ORT_LIBRARY: absent.so" in library_in_use(**places, LANEWAY_ORT_LIBRARY="absent.so")


def test_a_venv_in_a_folder_that_anyone_can_write_is_passed_over(library_in_use, tmp_path):
    (tmp_path / "project").chmod(0o777)
    assert install_wheel(tmp_path / "project/.venv") not in library_in_use()


def test_a_missing_library_comes_with_advice(library_in_use):
    log = library_in_use()
    if "using ONNX Runtime" in log:
        pytest.skip("the system's loader finds ONNX Runtime")
    assert "pip install onnxruntime" in log


def test_ort_errors_are_typed_and_the_next_run_works():
    cpu = binding.Runtime("cpu")
    with pytest.raises(binding.Unsupported, match="Frobnicate"):
        cpu.load(model_of("g (float[2] x) => (float[2] y) { y = example.org.Frobnicate(x) }"))
    with pytest.raises(binding.InvalidModel):
        cpu.load(model_of("g (float[2] x) => (float[2] y) { y = Add(x) }"))

    model = cpu.load(model_of("g (float[n] x, int64[m] i) => (float[n] y) { t = Gather(x, i) y = Add(t, x) }"))
    x = np.array([1, 2, 3], np.float32)
    with pytest.raises(binding.InvalidInput, match="idx=3"):
        model.run({"x": x, "i": np.array([0, 1, 3])})
    with pytest.raises(binding.InvalidInput, match="broadcast") as caught:
        model.run({"x": x, "i": np.array([0, 1])})
    assert ".h:" not in str(caught.value)
    assert model.run({"x": x, "i": np.array([2, 1, 0])})["y"].tolist() == [4, 4, 4]
