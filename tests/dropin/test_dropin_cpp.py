"""One C++ program, built against ONNX Runtime's header and against <laneway/onnxruntime.hpp>."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from sample_models import REFUSED_SCORER, SCORER, expected

ROOT = Path(__file__).parents[2]
ORT_INCLUDE = Path(os.environ.get("LANEWAY_ORT_INCLUDE", ROOT / ".cache/ort/include"))


def build(folder, include, library, *flags):
    program = folder / "threads"
    source = Path(__file__).parent / "cpp/threads.cpp"
    link = [library, f"-Wl,-rpath,{library.parent}", "-pthread"]
    subprocess.run(["c++", "-std=c++20", *flags, "-I", include, source, *link, "-o", program], check=True)
    return program


def run(program, model, *arguments, **variables):
    path = program.with_suffix(".onnx")
    parsed = onnx.load_from_string(model)
    for weight in parsed.graph.initializer:
        weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight), weight.name))
    path.with_name("weights").unlink(missing_ok=True)
    onnx.save(parsed, path, save_as_external_data=True, location="weights", size_threshold=0)
    environment = {name: value for name, value in os.environ.items() if name != "LANEWAY_DEVICE"} | variables
    return subprocess.run([program, path, *arguments], capture_output=True, text=True, timeout=120, env=environment)


def threaded_results(output):
    return [[float(word) for word in line.split()[2:]] for line in output.splitlines() if line.startswith("threaded")]


def right_results():
    for seed in range(160):
        batch = 1 + seed % 3
        inputs = {"x": ((seed + 3 * np.arange(3 * batch)) % 29).reshape(-1, 3), "ids": (seed + np.arange(batch)) % 2}
        yield expected(inputs)[0].ravel().tolist()


@pytest.fixture(scope="module")
def with_laneway(build_dir, tmp_path_factory):
    strict = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]
    folder = tmp_path_factory.mktemp("laneway")
    return build(folder, ROOT / "include", build_dir / "liblaneway.so", "-DWITH_LANEWAY", *strict)


@pytest.fixture(scope="module")
def with_ort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ort")
    header = next(ORT_INCLUDE.rglob("onnxruntime_cxx_api.h"), None)
    if header is None:
        pytest.skip(f"ONNX Runtime's headers are not in {ORT_INCLUDE}; set LANEWAY_ORT_INCLUDE")
    library = folder / "libonnxruntime.so.1"
    library.symlink_to(next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")))
    return build(folder, header.parent, library)


def test_the_program_prints_the_same_with_either_header(with_laneway, with_ort):
    real = run(with_ort, SCORER, ORT_DISABLE_TELEMETRY="1")
    assert real.returncode == 0, real.stderr
    assert threaded_results(real.stdout) == list(right_results())
    assert real.stdout.count("refused") == 7
    assert "failed" not in real.stdout

    on_cpu = run(with_laneway, SCORER)
    assert (on_cpu.stdout, on_cpu.stderr) == (real.stdout, "on cpu\n")
    on_engine = run(with_laneway, SCORER, LANEWAY_DEVICE="reference")
    assert (on_engine.stdout, on_engine.stderr) == (real.stdout, "on reference\n")

    refused = run(with_laneway, REFUSED_SCORER, LANEWAY_DEVICE="reference")
    assert refused.stdout == real.stdout
    assert "fall back to ONNX Runtime on the CPU: SequenceConstruct" in refused.stderr
    assert "on reference" in refused.stderr.splitlines()

    whole = run(with_laneway, REFUSED_SCORER, LANEWAY_DEVICE="reference", LANEWAY_FALLBACK="off")
    assert whole.stdout == real.stdout
    assert whole.stderr.startswith("laneway: warning: running a model with ONNX Runtime on cpu")
    assert "SequenceConstruct" in whole.stderr


def test_under_exec_the_real_header_s_program_asks_for_cuda_and_prints_the_same(with_ort, engine, build_dir):
    real = run(with_ort, SCORER, ORT_DISABLE_TELEMETRY="1")

    def printed(*flags):
        command = [build_dir / "laneway", "exec", *flags, "--", with_ort, with_ort.with_suffix(".onnx"), "cuda"]
        taken = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
        assert taken.stderr.startswith("laneway: took threads.onnx")
        return taken.stdout

    assert printed("--host-memory") == real.stdout
    # As for its CUDA provider, ONNX Runtime copies a host input when it is bound, so the later changes do not show.
    as_bound = re.sub(r"((?:bound product|held) \[2\] \[2\]) 5[01]", r"\1 54", real.stdout)
    assert printed() == re.sub(r"(bound y \[2\] \[2\]) 5[78]", r"\1 61", as_bound)


@pytest.mark.gpu
def test_the_cuda_provider_gives_the_engine(with_laneway):
    result = run(with_laneway, SCORER, "cuda")
    assert "on cuda:0" in result.stderr.splitlines()
    assert threaded_results(result.stdout) == list(right_results())
    assert result.stdout == run(with_laneway, SCORER).stdout
