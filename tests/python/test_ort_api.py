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
#include <dml_provider_factory.h>
#include "ort/library.h"

#define DML SessionOptionsAppendExecutionProvider_DML
static_assert(offsetof(OrtDmlApi, DML) == offsetof(lw::ort::DmlApi, DML));
static_assert(std::is_convertible_v<decltype(OrtDmlApi::DML), decltype(lw::ort::DmlApi::DML)>);

#define TYPE(ours, theirs) static_assert(int{LANEWAY_##ours} == int{ONNX_TENSOR_ELEMENT_DATA_TYPE_##theirs});
#define SAME(name) TYPE(name, name)
TYPE(FLOAT32, FLOAT) TYPE(FLOAT64, DOUBLE) SAME(FLOAT16) SAME(BFLOAT16) SAME(BOOL)
SAME(INT8) SAME(INT16) SAME(INT32) SAME(INT64) SAME(UINT8) SAME(UINT16) SAME(UINT32) SAME(UINT64)
"""


def test_element_types_and_the_directml_function_agree_with_the_real_headers(tmp_path):
    if not (ORT_INCLUDE / "dml_provider_factory.h").exists():
        pytest.skip(f"ONNX Runtime's headers are not in {ORT_INCLUDE}; set LANEWAY_ORT_INCLUDE")
    (tmp_path / "d3d12.h").write_text("struct ID3D12CommandQueue; struct ID3D12Resource;")
    (tmp_path / "DirectML.h").write_text("struct IDMLDevice;")
    includes = [f"-I{path}" for path in [tmp_path, ROOT / "include", ROOT / "src", ORT_INCLUDE]]
    command = ["c++", "-std=c++20", "-w", "-fsyntax-only", *includes, "-xc++", "-"]
    assert subprocess.run(command, input=HEADER_CHECK, capture_output=True, text=True).stderr == ""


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
