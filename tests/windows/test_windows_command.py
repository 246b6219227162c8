"""laneway.exe, as a user calls it. ONNX Runtime on Linux is the oracle."""

import json
import os
import re
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from bench.models import catalog
from bench.models.requests import request
from bench.models.zoo import comparisons
from bench.models.zoo.entry import TOLERANCES

WEIGHTS = np.arange(4, dtype=np.float32)


@pytest.fixture
def laneway(run, build_dir):
    return lambda *arguments, **keywords: run(build_dir / "laneway.exe", *arguments, **keywords)


def save_sums(path, output_names=("y",), location=None):
    """Output i is x + (i + 1) * WEIGHTS. With `location`, the weights are expected there."""
    weights = numpy_helper.from_array(WEIGHTS, "w")
    if location is not None:
        weights.ClearField("raw_data")
        weights.data_location = TensorProto.EXTERNAL
        weights.external_data.add(key="location", value=location)
    names = ["x", *output_names]
    nodes = [helper.make_node("Add", [names[i], "w"], [name]) for i, name in enumerate(output_names)]
    x, *outputs = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [4]) for name in names)
    graph = helper.make_graph(nodes, "sums", [x], outputs, [weights])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    path.write_bytes(model.SerializeToString())
    np.save(path.with_name("entrée.npy"), np.ones(4, np.float32))


def run_sums(laneway, model, device="reference", **keywords):
    return laneway("run", model, "--device", device, "--input", "x=entrée.npy", "--output-dir", "出力", **keywords)


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("name", catalog.SMALL)
def test_models_agree_with_onnx_runtime(laneway, folder, name, device):
    path, inputs = catalog.path(name, "hidden"), request(name, 0, 2, 13)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for key, array in inputs.items():
        np.save(folder / key, array)
    given = [f"{key}={key}.npy" for key in inputs]
    printed = laneway("run", path, "--device", device, "--precision", "fp32", "--output-dir", "out", "--input", *given)
    files = re.findall(r"-> out\\(.*\.npy)", printed)
    for file, expected in zip(files, session.run(None, inputs), strict=True):
        assert comparisons.error("values", np.load(folder / "out" / file), expected) < TOLERANCES["fp32"], file


def test_an_operator_falls_back(laneway, folder):
    graph = "inverse (float[4] x) => (float y) <int64[2] square = {2, 2}> { m = Reshape(x, square)  y = Det(m) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}'), folder / "det.onnx")
    np.save(folder / "entrée.npy", np.array([1, 2, 3, 4], np.float32))
    assert "fall back" in run_sums(laneway, "det.onnx")
    assert np.load(folder / "出力/y.npy") == pytest.approx(-2)


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_paths_keep_their_letters(laneway, folder, device):
    save_sums(folder / "größe 1.onnx", ["résultat"], "données/重.bin")
    (folder / "données").mkdir()
    (folder / "données/重.bin").write_bytes(WEIGHTS.tobytes())
    assert "出力\\résultat.npy" in run_sums(laneway, "größe 1.onnx", device)
    np.testing.assert_array_equal(np.load(folder / "出力/résultat.npy"), 1 + WEIGHTS)


def test_outputs_get_files_that_windows_tells_apart(laneway, folder):
    save_sums(folder / "model.onnx", ["y", "Y", "nul", "a:b"])
    run_sums(laneway, "model.onnx")
    for number, file in enumerate(["y", "Y-2", "_nul", "a_b"], 1):
        np.testing.assert_array_equal(np.load(folder / f"出力/{file}.npy"), 1 + number * WEIGHTS)


@pytest.mark.parametrize("location", ["..\\data", "inner\\..\\..\\data", "Z:{}", "Z:..\\data", "{}", "\\\\?\\Z:{}"])
def test_external_data_stays_in_the_folder(laneway, folder, location):
    (outside := folder.with_name("data")).write_bytes(WEIGHTS.tobytes())
    save_sums(folder / "model.onnx", location=location.format(str(outside).replace("/", "\\")))
    assert "outside the model's folder" in run_sums(laneway, "model.onnx", status=1)


@pytest.mark.parametrize("location", ["absent", "NUL", "CON"])
def test_external_data_must_be_a_file(laneway, folder, location):
    save_sums(folder / "model.onnx", location=location)
    assert f'data file "{location}"' in run_sums(laneway, "model.onnx", status=1)


def test_bench_runs_each_side_in_a_process_of_its_own(laneway, folder, example):
    library = os.environ["VIRTUAL_ENV"] + "/Lib/site-packages/onnxruntime/capi/onnxruntime.dll"
    options = ["--threads", "1,8", "--seconds", "0.2", "--json", "résumé.json", "--trace", "tracé.json"]
    np.save(folder / "ids.npy", np.array([1]))
    options += ["--input", "ids=ids.npy"]
    laneway("bench", example, "--device", "reference", "--against", library, "--setups", "shared", *options)
    results = json.loads((folder / "résumé.json").read_text())["results"]
    assert len(results) == 4
    assert all(result["items_per_second"] > 0 for result in results)
    assert json.loads((folder / "tracé.json").read_text())["traceEvents"]


def test_the_doctor_finds_the_wheels_and_misses_the_driver(laneway):
    printed = laneway("doctor")
    for part, file in [
        ("NVRTC", "nvrtc64"),
        ("cuBLASLt", "cublasLt64"),
        ("cuDNN", "cudnn64"),
        ("ONNX Runtime", "onnx"),
    ]:
        assert re.search(rf"^{part} +ok .*site-packages.*\\{file}\w*\.dll", printed, re.MULTILINE), printed
    assert re.search(r"^driver +missing .*nvcuda\.dll", printed, re.MULTILINE)
    assert re.search(r"^cache +ok .*AppData\\Local\\laneway", printed, re.MULTILINE)
    assert "models run on cpu" in printed


def test_cuda_without_a_driver_is_an_error(laneway, folder, build_dir):
    """One in the current folder does not count."""
    save_sums(folder / "model.onnx")
    shutil.copy(build_dir / "mock-gpu/nvcuda.dll", folder)
    assert "no NVIDIA driver was found" in run_sums(laneway, "model.onnx", "cuda", status=1)
    assert "models run on cuda:0" in laneway("doctor", WINEPATH=f"Z:{build_dir}/mock-gpu")


def test_serve_says_where_it_runs(laneway, example):
    assert "only on Linux" in laneway("serve", example, status=1)
