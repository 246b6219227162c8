"""`laneway exec`, over programs that know nothing of Laneway."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest
from plugin_sessions import COMMAND, NAMES_CUDA, ORT_MINOR, under_exec
from sample_models import REFUSED_SCORER, SCORER

ROOT = Path(__file__).parents[2]
ORT_INCLUDE = Path(os.environ.get("LANEWAY_ORT_INCLUDE", ROOT / ".cache/ort/include"))
ORT_LIBRARY = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*"))

TOOK = "laneway: took scorer.onnx\n"
ASKED_FOR_CPU = "laneway: took no model: the program asked for the CPU; see --cpu\n"
OPENED_NONE = "laneway: took no model: the program opened none with a shared library of ONNX Runtime\n"

SCRIPT = """
import os, sys, numpy as np, onnxruntime as ort
options = ort.SessionOptions()
options.optimized_model_filepath = os.environ.get("SAVE_AT", "")
providers = ["CPUExecutionProvider"] if "cpu" in sys.argv else ort.get_available_providers()
if "weights" in sys.argv:
    table = ort.OrtValue.ortvalue_from_numpy(np.zeros((2, 2), np.float32))
    options.add_initializer("table", table)
session = ort.InferenceSession(sys.argv[1], options, providers)
x, ids = np.full((1, 3), 10, np.float32), np.zeros(1, np.int64)
if "bind" in sys.argv:
    bound = session.io_binding()
    on_gpu = ort.OrtValue.ortvalue_from_numpy(0 * x, "cuda")
    bound.bind_ortvalue_input("x", on_gpu)
    bound.bind_cpu_input("ids", ids)
    bound.bind_output("y", "cuda")
    on_gpu.update_inplace(x)
    bound.synchronize_inputs()
    session.run_with_iobinding(bound)
    (y,) = bound.copy_outputs_to_cpu()
else:
    (y,) = session.run(["y"], {"x": x, "ids": ids})
print(session.get_providers()[0], y[0, 0])
"""


@pytest.fixture
def model(tmp_path):
    (path := tmp_path / "scorer.onnx").write_bytes(SCORER)
    return path


@pytest.fixture(scope="module")
def loads_ort(tmp_path_factory):
    if not ORT_INCLUDE.exists():
        pytest.skip(f"ONNX Runtime's headers are not in {ORT_INCLUDE}; set LANEWAY_ORT_INCLUDE")
    program = tmp_path_factory.mktemp("exec") / "loads_ort"
    subprocess.run(["cc", "-I", ORT_INCLUDE, Path(__file__).with_name("loads_ort.c"), "-o", program], check=True)
    return program


@pytest.mark.parametrize(
    ("flags", "how", "line"),
    [
        ([], "cuda", TOOK),
        pytest.param([], "cuda-stream", TOOK, marks=pytest.mark.skipif(ORT_MINOR < 24, reason="needs 1.24")),
        ([], "tensorrt", TOOK),
        ([], "symbol", TOOK),
        (["--host-memory", "--precision", "fp16", "--memory-budget", "1GiB"], "cuda", TOOK),
        ([], "cpu", ASKED_FOR_CPU),
        (["--cpu"], "cpu", TOOK),
    ],
)
def test_a_program_that_loads_the_library(device, loads_ort, model, flags, how, line):
    result = under_exec(*flags, "--", loads_ort, ORT_LIBRARY, model, how)
    assert (result.stdout, result.stderr) == ("65\n", line)


def test_the_line_says_what_was_left_and_why_none_was_taken(loads_ort, model):
    words = ["--", loads_ort, ORT_LIBRARY, model, "cuda"]
    without_gpu = under_exec(*words, CUDA_VISIBLE_DEVICES="", LANEWAY_DEVICE="")
    assert without_gpu.stdout == "65\n"
    assert without_gpu.stderr == "laneway: took no model: there is no GPU, or the device is cpu\n"
    model.write_bytes(REFUSED_SCORER)
    last = under_exec("--device", "reference", *words).stderr.splitlines()[-1]
    assert last == "laneway: took scorer.onnx but for ConcatFromSequence/SequenceConstruct"
    assert "budget" in under_exec("--device", "reference", "--memory-budget", "1", *words, status=3).stdout


@pytest.mark.parametrize(
    ("flags", "word", "printed", "line"),
    [
        ([], "gpu", "CUDAExecutionProvider 65.0\n", TOOK),
        pytest.param([], "bind", "CUDAExecutionProvider 65.0\n", TOOK, marks=NAMES_CUDA),
        ([], "cpu", "CPUExecutionProvider 65.0\n", ASKED_FOR_CPU),
        (["--cpu"], "cpu", "LanewayExecutionProvider 65.0\n", TOOK),
    ],
)
def test_a_python_script(device, model, flags, word, printed, line):
    result = under_exec(*flags, "--", sys.executable, "-c", SCRIPT, model, word)
    assert (result.stdout, result.stderr) == (printed, line)


def test_a_session_with_replaced_weights_stays_with_ort(model):
    result = under_exec("--device", "reference", "--", sys.executable, "-c", SCRIPT, model, "weights")
    assert result.stdout.endswith(" 60.0\n")
    assert "AddInitializer" in result.stderr


def test_a_program_still_gets_its_optimised_model(loads_ort, model):
    for words in ([loads_ort, ORT_LIBRARY, model, "cuda"], [sys.executable, "-c", SCRIPT, model]):
        saved = model.with_name("saved.onnx")
        assert under_exec("--device", "reference", "--", *words, SAVE_AT=str(saved)).stderr.endswith(TOOK)
        assert saved.stat().st_size > 0
        saved.unlink()


def test_another_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('customised')")
    assert under_exec("--", sys.executable, "-c", "", PYTHONPATH=str(tmp_path)).stdout == "customised\n"


def test_arguments_input_and_status_pass_through(tmp_path):
    script = 'printf "[%s]" "$@"; cat; exit 7'
    command = [COMMAND, "exec", "--", "sh", "-c", script, "sh", "--help", "a b", "", "--", "--input", "a=1", "b=2"]
    result = subprocess.run(command, input="in", capture_output=True, text=True, env=os.environ | {"TMPDIR": tmp_path})
    assert result.stdout == "[--help][a b][][--][--input][a=1][b=2]in"
    assert (result.returncode, result.stderr) == (7, OPENED_NONE)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("trap", "status"), [("trap 'exit 9' TERM;", 9), ("", -signal.SIGTERM)])
def test_a_signal_reaches_the_program_and_its_end_is_the_commands(trap, status):
    command = [COMMAND, "exec", "--", "sh", "-c", f"{trap} echo ready; while true; do sleep 0.05; done"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.readline() == b"ready\n"
        process.terminate()
        assert process.wait(60) == status


def test_a_program_that_goes_on_gets_its_line_meanwhile(loads_ort, model):
    words = ["sh", "-c", '"$@" && cat', "sh", loads_ort, ORT_LIBRARY, model, "cuda"]
    command = [COMMAND, "exec", "--device", "reference", "--", *words]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline() == TOOK
        assert process.communicate("")[1] == ""


def test_mistakes_are_named():
    assert "-- PROGRAM" in under_exec(status=2).stderr
    assert 'cannot run "absent-program"' in under_exec("--", "absent-program", status=127).stderr
    assert 'did you mean "fp16"' in under_exec("--precision", "fq16", "--", "true", status=1).stderr
    assert "such as cuda:0" in under_exec("--device", "cpu", "--", "true", status=1).stderr
