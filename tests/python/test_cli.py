"""`laneway run` and `inspect`, as a user calls them."""

import io
import os

import numpy as np
import pytest
from command_line import DEVICES, IDS, MASK, TABLE, WEIGHT, Command, save_model
from onnx import TensorProto, helper


@pytest.fixture
def laneway(cli, tmp_path):
    return Command(cli, tmp_path)


def run_text(device="reference", model="text.onnx", ids="input_ids=ids.npy"):
    inputs = ["--input", ids, "--input", "attention_mask=mask.npy"]
    return ["run", model, *inputs, "--output-dir", "out", "--device", device]


def test_version_and_help(laneway):
    assert laneway("--version").stdout.startswith("laneway 0.")
    assert "bench-side" not in laneway("--help").stdout


@pytest.mark.parametrize("arguments", [[], ["walk"], ["run", "text.onnx"], ["inspect", "text.onnx", "--fast"]])
def test_a_wrong_command_line(laneway, arguments):
    assert "--help" in laneway.error_of(*arguments, status=2)


@pytest.mark.parametrize("name", DEVICES)
def test_run_gives_the_right_output(laneway, tmp_path, name):
    done = laneway(*run_text(name), "--precision", "fp32")
    assert done.stdout == "hidden: float32 [2, 3, 8] -> out/hidden.npy\n"
    expected = np.tanh(TABLE[IDS] @ WEIGHT) * MASK[..., None]
    np.testing.assert_allclose(np.load(tmp_path / "out/hidden.npy"), expected, atol=1e-5)


def test_run_takes_a_provider_from_the_library_that_it_is_given(laneway):
    arguments = [*run_text("ort:CPU"), "--deterministic", "--ort-library", os.environ["LANEWAY_ORT_LIBRARY"]]
    assert "[2, 3, 8]" in laneway(*arguments, LANEWAY_ORT_LIBRARY="absent.so").stdout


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


def test_run_writes_all_outputs_or_none(laneway, tmp_path):
    (tmp_path / "taken/second.npy").mkdir(parents=True)
    assert "second.npy" in laneway.error_of(*save_multiples(tmp_path, ["first", "second"]), "taken")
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
    "expected int64 [batch, sequence], got string [1]": saved(np.array(["text"])),
    "not Unicode": saved(np.array([0x110000], "u4").view("U1")),
    "complex": saved(IDS * 1j),
    "named fields": saved(np.zeros(2, [("a", "i8")])),
    "too many elements": saved(IDS).replace(b"(2, 3), }" + b" " * 20, b"(99999999999, 99999999999), }"),
    "expected int64 [batch, sequence], got int32 [2, 3]": saved(IDS.astype(np.int32)),
    "expected int64 [batch, sequence], got int64 [3]": saved(IDS[0]),
}


@pytest.mark.parametrize("cause", BAD_ARRAYS)
def test_run_names_the_fault_in_an_array(laneway, tmp_path, cause):
    (tmp_path / "ids.npy").write_bytes(BAD_ARRAYS[cause])
    line = laneway.error_of(*run_text())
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
        ([*run_text(), "--memory-budget", "lots"], '--memory-budget is "lots"'),
        ([*run_text(), "--memory-budget", "1MiB"], "budget"),
        ([*run_text("cpu"), "--memory-budget", "1GiB"], "budget"),
        ([*run_text("cpu"), "--ort-library", "absent.so"], "absent.so"),
        ([*run_text("ort:CPU"), "--provider-option", "fast"], "expected --provider-option KEY=VALUE"),
        ([*run_text(), "--provider-option", "device_id=1"], "provider"),
    ],
)
def test_bad_arguments_are_named(laneway, arguments, cause):
    assert cause in laneway.error_of(*arguments)


@pytest.mark.parametrize("name", DEVICES)
def test_run_reports_what_only_the_device_finds(laneway, tmp_path, name):
    assert "Frobnicate" in laneway.error_of(*run_text(name, model="unknown.onnx"))
    np.save(tmp_path / "ids.npy", IDS + 1)
    assert "Gather" in laneway.error_of(*run_text(name))


def test_inspect_shows_the_signature_and_the_kernels(laneway):
    shown = laneway("inspect", "text.onnx").stdout
    assert "  input_ids: int64 [batch, sequence]\n" in shown
    assert "  hidden: float32 [batch, sequence, 8]\n" in shown
    assert "matmul" in shown.lower()
    assert "cannot run" not in shown


def test_inspect_shows_the_signature_of_a_model_that_cannot_run(laneway):
    signature, unsupported = laneway("inspect", "unknown.onnx").stdout.split("The model cannot run: ")
    assert "hidden: float32" in signature
    assert "Frobnicate" in unsupported
