"""src/ort against ONNX Runtime's own headers and libraries."""

import ctypes
import os
import shutil
import subprocess
from pathlib import Path

import binding
import onnxruntime
import pytest

ROOT = Path(__file__).parents[2]
ORT_INCLUDE = Path(os.environ.get("LANEWAY_ORT_INCLUDE", ROOT / ".cache/ort/include"))

HEADER_CHECK = """
#include <onnxruntime_c_api.h>
#include <dml_provider_factory.h>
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
LW_ORT_FUNCTIONS(FUNCTION)

#define DML SessionOptionsAppendExecutionProvider_DML
static_assert(offsetof(OrtDmlApi, DML) == offsetof(lw::ort::DmlApi, DML), "index of DML");
static_assert(std::is_same_v<Plain<decltype(OrtDmlApi::DML)>::type, decltype(lw::ort::DmlApi::DML)>, "type of DML");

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
    headers = [next(ORT_INCLUDE.rglob(name), None) for name in ["onnxruntime_c_api.h", "dml_provider_factory.h"]]
    if None in headers:
        pytest.skip(f"ONNX Runtime's headers are not in {ORT_INCLUDE}; set LANEWAY_ORT_INCLUDE")
    (folder / "d3d12.h").write_text("struct ID3D12CommandQueue; struct ID3D12Resource;")
    (folder / "DirectML.h").write_text("struct IDMLDevice;")
    (folder / "api.h").write_text(api)
    (folder / "check.cpp").write_text(HEADER_CHECK)
    includes = [f"-I{path}" for path in [".", ROOT / "include", *(header.parent for header in headers)]]
    command = ["c++", "-std=c++20", "-w", "-fsyntax-only", *includes, "check.cpp"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stderr


def test_the_declarations_agree_with_the_real_header(tmp_path):
    assert compile_check((ROOT / "src/ort/api.h").read_text(), tmp_path) == ""


def test_the_header_check_sees_a_wrong_index_type_or_value(tmp_path):
    api = (ROOT / "src/ort/api.h").read_text()
    api = api.replace("X(9, Run", "X(8, Run").replace("int64_t))", "int))").replace("NO_SUCHFILE, 3", "NO_SUCHFILE, 4")
    complaints = compile_check(api.replace("int device_id", "size_t device_id"), tmp_path)
    assert "index of Run" in complaints
    assert "type of AddFreeDimensionOverrideByName" in complaints
    assert "type of DML" in complaints
    assert "value of kNoSuchFile" in complaints


def test_a_provider_is_refused_where_another_build_has_loaded_its_bridge(build_dir, tmp_path):
    bridge = Path(onnxruntime.__file__).parent / "capi/libonnxruntime_providers_shared.so"
    ctypes.CDLL(str(bridge))
    library = shutil.copy(build_dir / "libfake_ort.so", tmp_path)
    source = """#include "ort/fake/fake_ort.h"
        [[maybe_unused]] static auto& added = fake_ort()->providers.emplace_back("CUDAExecutionProvider");"""
    compile_to = ["c++", "-std=c++20", "-shared", "-fPIC", f"-I{ROOT / 'tests'}", "-o", tmp_path / "offers_cuda.so"]
    subprocess.run([*compile_to, "-xc++", "-", "-xnone", library], input=source, text=True, check=True)
    ctypes.CDLL(str(tmp_path / "offers_cuda.so"))
    own = tmp_path / bridge.name
    own.symlink_to(bridge)
    assert binding.Runtime("ort:CUDA", ort_library=library).device == "ort:CUDA"
    own.unlink()
    shutil.copy(bridge, own)
    with pytest.raises(binding.DeviceUnavailable, match="from another build of ONNX Runtime"):
        binding.Runtime("ort:CUDA", ort_library=library)
