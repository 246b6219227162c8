"""`laneway run`, `inspect` and `bench`, as a user calls them."""

import io
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

VOCABULARY = 100
TABLE = np.random.default_rng(0).standard_normal((VOCABULARY, 16), dtype=np.float32)
WEIGHT = np.random.default_rng(1).standard_normal((16, 8), dtype=np.float32)
IDS = np.array([[3, 99, 0], [7, 7, 42]])
MASK = np.array([[1, 1, 0], [1, 1, 1]], np.float32)
DEVICES = ["reference", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
BRIEFLY = ["--seconds", "0.05"]


@pytest.fixture
def laneway(cli, tmp_path):
    def call(*arguments, status=0, **environment):
        done = subprocess.run(
            [cli, *arguments], cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return call


@pytest.fixture
def error_of(laneway, tmp_path):
    """Runs a command that must fail with one line and no outputs, and gives the line."""

    def call(*arguments, status=1, **environment):
        (line,) = laneway(*arguments, status=status, **environment).stderr.splitlines()
        assert line.startswith("laneway: error: ")
        assert not (tmp_path / "out").exists()
        return line

    return call


@pytest.fixture
def bench(laneway, tmp_path):
    def call(*arguments, model="text.onnx", **keywords):
        laneway("bench", model, *BRIEFLY, "--json", "report.json", *arguments, **keywords)
        return json.loads((tmp_path / "report.json").read_text())

    return call


@pytest.fixture
def ort_library():
    return os.environ["LANEWAY_ORT_LIBRARY"]


def save_model(path, nodes, inputs, outputs, weights=None):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(*input) for input in inputs],
        [helper.make_tensor_value_info(*output) for output in outputs],
        [numpy_helper.from_array(value, name) for name, value in (weights or {}).items()],
    )
    opsets = [helper.make_opsetid(domain, 1 if domain else 17) for domain in {node.domain for node in nodes}]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def save_text_model(path, weight=WEIGHT, activation="Tanh", domain=""):
    """Computes in the type of `weight`, between float32 inputs and outputs."""
    nodes = [
        helper.make_node("Gather", ["table", "input_ids"], ["embedded"]),
        helper.make_node("MatMul", ["embedded", "weight"], ["product"]),
        helper.make_node("Cast", ["product"], ["wide"], to=TensorProto.FLOAT),
        helper.make_node(activation, ["wide"], ["active"], domain=domain),
        helper.make_node("Unsqueeze", ["attention_mask", "axes"], ["mask"]),
        helper.make_node("Mul", ["active", "mask"], ["hidden"]),
    ]
    free = ["batch", "sequence"]
    inputs = [("input_ids", TensorProto.INT64, free), ("attention_mask", TensorProto.FLOAT, free)]
    weights = {"table": TABLE.astype(weight.dtype), "weight": weight, "axes": np.array([2])}
    save_model(path, nodes, inputs, [("hidden", TensorProto.FLOAT, [*free, 8])], weights)


@pytest.fixture(autouse=True)
def text_model(tmp_path):
    save_text_model(tmp_path / "text.onnx")
    save_text_model(tmp_path / "unknown.onnx", activation="Frobnicate", domain="example.org")
    np.save(tmp_path / "ids.npy", IDS)
    np.save(tmp_path / "mask.npy", MASK)


def run_text(device="reference", model="text.onnx", ids="input_ids=ids.npy"):
    inputs = ["--input", ids, "--input", "attention_mask=mask.npy"]
    return ["run", model, *inputs, "--output-dir", "out", "--device", device]


def test_version_and_help(laneway):
    assert laneway("--version").stdout.startswith("laneway 0.")
    assert "bench-side" not in laneway("--help").stdout


@pytest.mark.parametrize("arguments", [[], ["walk"], ["run", "text.onnx"], ["inspect", "text.onnx", "--fast"]])
def test_a_wrong_command_line(error_of, arguments):
    assert "--help" in error_of(*arguments, status=2)


@pytest.mark.parametrize("name", DEVICES)
def test_run_gives_the_right_output(laneway, tmp_path, name):
    done = laneway(*run_text(name), "--precision", "fp32")
    assert done.stdout == "hidden: float32 [2, 3, 8] -> out/hidden.npy\n"
    expected = np.tanh(TABLE[IDS] @ WEIGHT) * MASK[..., None]
    np.testing.assert_allclose(np.load(tmp_path / "out/hidden.npy"), expected, atol=1e-5)


def test_one_input_option_takes_several_files_and_the_model_may_follow(laneway):
    inputs = ["--input", "input_ids=ids.npy", "attention_mask=mask.npy"]
    assert "[2, 3, 8]" in laneway("run", *inputs, "text.onnx", "--output-dir", "out", "--device", "reference").stdout


@pytest.mark.parametrize("name", ["reference", "cpu"])
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_run_reads_every_layout(laneway, tmp_path, name, version):
    cube = np.arange(24).reshape(2, 3, 4) * 5
    arrays = [cube.astype(dtype) for dtype in ["i1", "u1", "<i2", ">u2", ">i4", "<u4", ">i8", "<u8", ">f2", ">f8"]]
    arrays += [np.asfortranarray(cube, dtype) for dtype in ["<f4", ">i8", "u1"]]
    arrays += [cube % 3 == 0, np.array(2.5, ">f4"), np.zeros((0, 3), "f4"), np.arange(5)]
    inputs, outputs, nodes, arguments = [], [], [], []
    for i, array in enumerate(arrays):
        with (tmp_path / f"{i}=.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version)
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype.newbyteorder("="))
        inputs.append((f"x={i}", dtype, array.shape))
        outputs.append((f"y{i}", dtype, array.shape))
        nodes.append(helper.make_node("Identity", [f"x={i}"], [f"y{i}"]))
        arguments += ["--input", f"x={i}={i}=.npy"]
    save_model(tmp_path / "copy.onnx", nodes, inputs, outputs)

    laneway("run", "copy.onnx", *arguments, "--output-dir", "out", "--device", name)
    for i, array in enumerate(arrays):
        expected = array.astype(array.dtype.newbyteorder("="))
        np.testing.assert_array_equal(np.load(tmp_path / f"out/y{i}.npy"), expected, strict=True)


def save_multiples(tmp_path, names):
    """Output number i is its input times i. Gives the command that runs it."""
    nodes = [helper.make_node("Mul", ["x", f"factor{i}"], [name]) for i, name in enumerate(names)]
    factors = {f"factor{i}": np.array(i, np.float32) for i in range(len(names))}
    outputs = [(name, TensorProto.FLOAT, [2, 3]) for name in names]
    save_model(tmp_path / "multiples.onnx", nodes, [("x", TensorProto.FLOAT, [2, 3])], outputs, factors)
    return ["run", "multiples.onnx", "--input", "x=mask.npy", "--device", "reference", "--output-dir"]


def test_run_keeps_odd_names_apart_and_inside_the_folder(laneway, tmp_path):
    names = ["/layer/out:0", "../beside", "a/b", "a_b", "x" * 400]
    lines = laneway(*save_multiples(tmp_path, names), "new/out").stdout.splitlines()
    paths = [tmp_path / line.split(" -> ")[1] for line in lines]
    assert sorted(paths) == sorted((tmp_path / "new/out").iterdir())
    assert paths[3].name == "a_b.npy"
    for i in range(len(names)):
        np.testing.assert_array_equal(np.load(paths[i]), MASK * i)


def test_run_writes_all_outputs_or_none(error_of, tmp_path):
    (tmp_path / "taken/second.npy").mkdir(parents=True)
    assert "second.npy" in error_of(*save_multiples(tmp_path, ["first", "second"]), "taken")
    assert [path.name for path in (tmp_path / "taken").iterdir()] == ["second.npy"]


def saved(array, save=np.save):
    stream = io.BytesIO()
    save(stream, array)
    return stream.getvalue()


BAD_ARRAYS = {
    "it is empty": b"",
    "cut short, inside its header": saved(IDS)[:40],
    "cut short: int64 [2, 3] takes 48 bytes": saved(IDS)[:-1],
    "more than one array": saved(IDS) * 2,
    "not a .npy file": b"3,99,0\n",
    ".npz": saved(IDS, np.savez),
    "Python objects": saved(np.array([None, 1])),
    "strings": saved(np.array(["text"])),
    "complex": saved(IDS * 1j),
    "named fields": saved(np.zeros(2, [("a", "i8")])),
    "too many elements": saved(IDS).replace(b"(2, 3), }" + b" " * 20, b"(99999999999, 99999999999), }"),
    "expected int64 [batch, sequence], got int32 [2, 3]": saved(IDS.astype(np.int32)),
    "expected int64 [batch, sequence], got int64 [3]": saved(IDS[0]),
}


@pytest.mark.parametrize("cause", BAD_ARRAYS)
def test_run_names_the_fault_in_an_array(error_of, tmp_path, cause):
    (tmp_path / "ids.npy").write_bytes(BAD_ARRAYS[cause])
    line = error_of(*run_text())
    assert cause in line
    assert "ids.npy" in line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (run_text(ids="ids=ids.npy"), 'no input "ids"; it has "input_ids", "attention_mask"'),
        (run_text(ids="ids.npy"), "expected --input NAME=FILE.npy"),
        (run_text(ids="input_ids=absent.npy"), "absent.npy: No such file"),
        (run_text(ids="attention_mask=mask.npy"), "given twice"),
        (["run", "text.onnx", "--output-dir", "out"], 'input "input_ids" is missing'),
        (run_text(model="absent.onnx"), "absent.onnx: No such file"),
        (run_text(model="ids.npy"), "ids.npy"),
        (run_text("tpu"), "tpu"),
        (run_text("cuda:99"), "cuda"),
        ([*run_text(), "--precision", "fp8"], "fp8"),
        ([*run_text("cpu"), "--precision", "fp16"], "cannot use precision fp16"),
        (["inspect", "absent.onnx"], "absent.onnx: No such file"),
        (["bench", "text.onnx", "--dim", "length=8"], 'no free dimension "length"; it has "batch", "sequence"'),
        (["bench", "text.onnx", "--dim", "batch=1.5"], "whole number"),
        (["bench", "text.onnx", "--dim", "batch=4", "--input", "input_ids=ids.npy"], "it is 2 in the file"),
        (["bench", "text.onnx", "--threads", "1,0"], "--threads"),
        (["bench", "text.onnx", "--seconds", "0"], "--seconds"),
        (["bench", "text.onnx", "--device", "cuda:x"], "cuda:x"),
        (["bench", "text.onnx", "--json", "out/report.json"], "a folder that exists"),
        (["bench", "text.onnx", "--against", "absent.so"], "absent.so"),
        (["bench", "text.onnx", "--against", "absent.so", "--precision", "fp16"], "--against-model"),
    ],
)
def test_bad_arguments_are_named(error_of, arguments, cause):
    assert cause in error_of(*arguments)


@pytest.mark.parametrize("name", DEVICES)
def test_run_reports_what_only_the_device_finds(error_of, tmp_path, name):
    assert "Frobnicate" in error_of(*run_text(name, model="unknown.onnx"))
    np.save(tmp_path / "ids.npy", IDS + 1)
    assert "Gather" in error_of(*run_text(name))


def test_inspect_shows_the_signature_and_the_kernels(laneway):
    shown = laneway("inspect", "text.onnx").stdout
    assert "  input_ids: int64 [batch, sequence]\n" in shown
    assert "  hidden: float32 [batch, sequence, 8]\n" in shown
    assert "matmul" in shown.lower()
    assert "cannot run" not in shown


def test_inspect_shows_the_signature_of_a_model_that_cannot_run(laneway):
    signature, unsupported = laneway("inspect", "unknown.onnx").stdout.split("The engine cannot run")
    assert "hidden: float32" in signature
    assert "Frobnicate" in unsupported


@pytest.mark.parametrize("name", DEVICES)
def test_bench_measures_each_thread_count(bench, name):
    report = bench("--device", name, "--threads", "3,1", "--dim", "batch=2", "--precision", "fp32")
    assert report["ok"]
    assert [input["shape"] for input in report["inputs"]] == [[2, 128], [2, 128]]
    assert report["oracle"]["separation"] > report["oracle"]["tolerance"] == 1e-4
    assert [(result["side"], result["threads"]) for result in report["results"]] == [("laneway", 1), ("laneway", 3)]
    for result in report["results"]:
        assert 0 < result["p50_ms"] <= result["p99_ms"]
        assert 0 < result["items_per_second"] <= 2 * result["requests"] / report["seconds"]
        assert 2 * result["threads"] <= result["checked"] <= result["requests"]
        assert (result["device_mib"] is not None) == (name == "cuda")


def test_bench_compares_with_the_cpu_provider(bench, ort_library):
    report = bench("--device", "reference", "--threads", "2", "--against", ort_library, "--input", "input_ids=ids.npy")
    assert report["inputs"][1]["shape"] == [2, 3]
    assert report["ort_version"] in report["oracle"]["name"]
    ours, *others = report["results"]
    assert [other["side"] for other in others] == ["shared", "sessions"]
    for other in others:
        assert other["ratios"]["throughput"] == pytest.approx(ours["items_per_second"] / other["items_per_second"])
        assert other["ratios"]["p50"] == pytest.approx(ours["p50_ms"] / other["p50_ms"])


def test_bench_compares_fp16_only_with_fp16(bench, error_of, tmp_path, ort_library):
    save_text_model(tmp_path / "half.onnx", WEIGHT.astype(np.float16))
    against = ["--device", "reference", "--against", ort_library, "--against-model", "half.onnx", "--setups", "shared"]
    assert "equal precision" in error_of("bench", "text.onnx", *against)
    report = bench(*against, "--precision", "fp16")
    assert report["oracle"]["tolerance"] == 3e-2
    assert [result["largest_error"] > 1e-4 for result in report["results"]] == [True, True]


def test_bench_fails_on_wrong_outputs(bench, tmp_path, ort_library):
    save_text_model(tmp_path / "other.onnx", WEIGHT * 1.1)
    report = bench("--device", "reference", "--against", ort_library, "--against-model", "other.onnx", status=1)
    ours, shared, _ = report["results"]
    assert not report["ok"]
    assert ours["error"] is None
    assert 'output "hidden" of thread 0 is wrong' in shared["error"]
    assert shared["ratios"] is None


def test_bench_goes_on_after_a_side_fails(bench, tmp_path, ort_library):
    save_text_model(tmp_path / "contrib.onnx", activation="Inverse", domain="com.microsoft")
    arguments = ["--device", "reference", "--threads", "1,2", "--dim", "sequence=8", "--against", ort_library]
    results = bench(*arguments, "--setups", "shared", model="contrib.onnx", status=1)["results"]
    assert ["Inverse" in (result["error"] or "") for result in results] == [True, True, False, False]
    assert [result["p50_ms"] is None for result in results] == [True, True, False, False]


def test_bench_checks_with_the_reference_device_where_there_is_no_ort(bench):
    report = bench("--device", "reference", LANEWAY_ORT_LIBRARY="absent.so")
    assert report["ok"]
    assert report["oracle"]["name"] == "the reference device"


@pytest.mark.gpu
@pytest.mark.skipif("LANEWAY_ORT_CUDA_LIBRARY" not in os.environ, reason="LANEWAY_ORT_CUDA_LIBRARY is not set")
def test_bench_compares_with_the_cuda_provider(bench):
    library = Path(os.environ["LANEWAY_ORT_CUDA_LIBRARY"]).absolute()
    report = bench("--device", "cuda", "--threads", "1,2", "--precision", "fp32", "--against", library)
    assert report["gpu"]["name"]
    assert [result["side"] for result in report["results"][::2]] == ["laneway", "shared", "sessions", "expert"]
    for result in report["results"][2:]:
        assert result["fallback"] is None
        assert result["ratios"]["throughput"] > 0
