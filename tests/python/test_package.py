"""The shared library, the installed CMake package and the examples."""

import os
import re
import subprocess

import numpy as np
import onnx
import pytest
from binding import ROOT

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def run(*command, env=None, status=0):
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, env=os.environ | (env or {}))
    assert result.returncode == status, result.stdout + result.stderr
    return result


def first_elements(result):
    return [float(number) for number in re.findall(r"y float32 starts with (\S+)", result.stdout)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """With x all v and ids all zero, the first element of y is 6 v + 5."""
    proto = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        example (float[batch, 3] x, int64[batch] ids) => (float[batch, 2] y)
        <float[3, 2] weights = {1, 0, 2, 0, 3, 1}, float[2, 2] table = {5, 6, 7, 8}> {
            product = MatMul(x, weights)
            rows = Gather(table, ids)
            y = Add(product, rows)
        }""")
    path = tmp_path_factory.mktemp("model") / "example.onnx"
    onnx.save(proto, path)
    return path


@pytest.fixture(scope="module")
def prefix(build_dir, tmp_path_factory):
    """An installation that has been moved, as a package manager would."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", build_dir, "--prefix", folder / "staging")
    return (folder / "staging").rename(folder / "final place")


@pytest.fixture(scope="module")
def installed_examples(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    strict = "-Wall -Wextra -Wpedantic -Wshadow -Werror"
    flags = [f"-DCMAKE_C_FLAGS=-std=c99 {strict}", f"-DCMAKE_CXX_FLAGS={strict}", "-DCMAKE_NO_SYSTEM_FROM_IMPORTED=ON"]
    run("cmake", "-S", ROOT / "examples", "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}", *flags)
    run("cmake", "--build", folder, "--parallel", "2")
    return folder


def test_the_library_exports_the_c_api_and_nothing_else(build_dir):
    header = "".join(file.read_text() for file in (ROOT / "include/laneway").glob("*.h"))
    declared = set(re.findall(r"^LANEWAY_API [^(]*\b(laneway_\w+)\(", header, re.MULTILINE))
    symbols = run("nm", "--dynamic", "--defined-only", build_dir / "liblaneway.so").stdout
    assert "laneway_model_run" in declared
    assert {line.split()[-1] for line in symbols.splitlines()} == declared


def test_the_library_has_a_soname_and_links_only_the_system_libraries(build_dir):
    dynamic = run("readelf", "--dynamic", build_dir / "liblaneway.so").stdout
    assert re.findall(r"\(SONAME\).*\[(.*)\]", dynamic) == ["liblaneway.so.0"]
    needed = set(re.findall(r"\(NEEDED\).*\[(lib.*?)\.so", dynamic))
    assert "libc" in needed
    assert needed <= {"libc", "libdl", "libgcc_s", "libm", "libpthread", "libstdc++"}


def test_the_package_refuses_another_major_version(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.24)\nproject(user C)\nfind_package(laneway 1.0 REQUIRED)\n"
    )
    result = run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}", status=1)
    assert "laneway-config.cmake, version: 0." in result.stderr


def test_the_examples_build_and_run_against_an_installation(installed_examples, model):
    assert first_elements(run(installed_examples / "plain_c", model, "reference")) == [11]
    threads = run(installed_examples / "many_threads", model, "reference")
    assert first_elements(threads) == [6 * thread + 5 for thread in range(16)]


def test_the_examples_run_in_the_build_tree(build_dir, model, device):
    assert first_elements(run(build_dir / "examples/plain_c", model, device)) == [11]
    threads = run(build_dir / "examples/many_threads", model, device)
    assert first_elements(threads) == [6 * thread + 5 for thread in range(16)]


@pytest.mark.gpu
def test_the_stream_example_gives_each_stream_its_own_result(build_dir, model):
    assert first_elements(run(build_dir / "examples/stream_per_run", model)) == [5, 11, 17, 23]


def test_without_a_gpu_auto_takes_the_cpu_and_says_why(build_dir, model):
    result = run(build_dir / "examples/plain_c", model, env=NO_GPU | {"LANEWAY_LOG": "notice"})
    assert " on cpu\n" in result.stdout
    assert first_elements(result) == [11]
    assert re.fullmatch(r"laneway: using cpu, since cuda:0 is not available: .+\n", result.stderr)


def test_without_a_gpu_cuda_is_an_error(build_dir, model):
    result = run(build_dir / "examples/plain_c", model, "cuda", env=NO_GPU, status=1)
    assert result.stdout == ""
    assert result.stderr.startswith("error: ")


def test_with_no_device_at_all_the_error_gives_both_reasons(build_dir, model, tmp_path):
    env = NO_GPU | {"LANEWAY_ORT_LIBRARY": str(tmp_path / "absent.so")}
    result = run(build_dir / "examples/plain_c", model, env=env, status=1)
    assert re.match(r"error: no device is available\. cuda:0: .+ cpu: .*absent\.so", result.stderr)


def test_the_binding_describes_and_runs_a_model(runtime, model):
    loaded = runtime.load(model)
    assert [(info.name, info.dtype, info.shape) for info in loaded.inputs] == [
        ("x", np.float32, ("batch", 3)),
        ("ids", np.int64, ("batch",)),
    ]
    inputs = {"x": np.arange(6, dtype=np.float32).reshape(3, 2).T, "ids": np.array([1, 0])}
    loaded.warm(inputs)
    np.testing.assert_array_equal(loaded.run(inputs)["y"], [[23, 12], [27, 11]])
