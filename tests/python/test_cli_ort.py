"""Loading ONNX Runtime without its headers, and the `cpu` device's handling of what ORT gives back."""

import os
import shutil
import subprocess
from pathlib import Path

import binding
import numpy as np
import onnx
import onnx.parser
import pytest

ROOT = Path(__file__).parents[2]
ORT_INCLUDE = Path(os.environ.get("LANEWAY_ORT_INCLUDE", ROOT / ".cache/ort/include"))

HEADER_CHECK = """
#include <onnxruntime_c_api.h>
#include <laneway/laneway.h>
#include "api.h"

// A type of ORT's as api.h spells it: with int for an enumeration, and without noexcept.
template <typename T> struct Plain { using type = T; };
template <typename T> requires std::is_enum_v<T> && (sizeof(T) == sizeof(int)) struct Plain<T> { using type = int; };
template <typename T> struct Plain<T*> { using type = typename Plain<T>::type*; };
template <typename Result, typename... Args, bool kNoexcept> struct Plain<Result(Args...) noexcept(kNoexcept)> {
  using type = typename Plain<Result>::type(typename Plain<Args>::type...);
};

#define FUNCTION(index, name, ...) \\
  static_assert(offsetof(OrtApi, name) == index * sizeof(void*), "index of " #name); \\
  static_assert(std::is_same_v<Plain<decltype(OrtApi::name)>::type, decltype(lw::ort::Api::name)>, "type of " #name);
LW_ORT_CPU_FUNCTIONS(FUNCTION)
LW_ORT_CUDA_FUNCTIONS(FUNCTION)

#define CONSTANT(name, ort_name, value) static_assert(lw::ort::name == ort_name, "value of " #name);
LW_ORT_CONSTANTS(CONSTANT)

static_assert(offsetof(OrtApiBase, GetApi) == offsetof(lw::ort::ApiBase, GetApi));
static_assert(offsetof(OrtApiBase, GetVersionString) == offsetof(lw::ort::ApiBase, GetVersionString));

#define TYPE(ours, theirs) static_assert(int{LANEWAY_##ours} == int{ONNX_TENSOR_ELEMENT_DATA_TYPE_##theirs});
#define SAME(name) TYPE(name, name)
TYPE(FLOAT32, FLOAT) TYPE(FLOAT64, DOUBLE) SAME(FLOAT16) SAME(BFLOAT16) SAME(BOOL)
SAME(INT8) SAME(INT16) SAME(INT32) SAME(INT64) SAME(UINT8) SAME(UINT16) SAME(UINT32) SAME(UINT64)
"""


def compile_check(api, folder):
    """The compiler's complaints about this text of api.h."""
    header = next(ORT_INCLUDE.rglob("onnxruntime_c_api.h"), None)
    if header is None:
        pytest.skip(f"ONNX Runtime's headers are not in {ORT_INCLUDE}; set LANEWAY_ORT_INCLUDE")
    (folder / "api.h").write_text(api)
    (folder / "check.cpp").write_text(HEADER_CHECK)
    command = ["c++", "-std=c++20", "-w", "-fsyntax-only", "-I", header.parent, "-I", ROOT / "include", "check.cpp"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stderr


def test_the_declarations_agree_with_the_real_header(tmp_path):
    assert compile_check((ROOT / "src/ort/api.h").read_text(), tmp_path) == ""


def test_the_header_check_sees_a_wrong_index_type_or_value(tmp_path):
    api = (ROOT / "src/ort/api.h").read_text()
    api = api.replace("X(9, Run", "X(8, Run").replace("int64_t))", "int))").replace("NO_SUCHFILE, 3", "NO_SUCHFILE, 4")
    complaints = compile_check(api, tmp_path)
    assert "index of Run" in complaints
    assert "type of AddFreeDimensionOverrideByName" in complaints
    assert "value of kNoSuchFile" in complaints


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
