"""Reading model files: encodings, external data, and files that are broken or are something else."""

import io
import json
import pickle
import struct
import subprocess
import zipfile

import binding
import numpy as np
import onnx
import pytest
from fuzz_findings import FINDINGS
from onnx import TensorProto, helper, numpy_helper
from operator_cases import make_model, normal, parse_model

WEIGHTS = normal(3, 5)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 90387606\n"


@pytest.fixture(scope="module")
def engine():
    return binding.Runtime("reference")


def giving(tensor):
    """A model whose output is this initializer."""
    output = helper.make_tensor_value_info("y", tensor.data_type, None)
    return make_model([helper.make_node("Identity", [tensor.name], ["y"])], [], [output], [tensor])


def read_back(engine, source):
    return engine.load(source).run({})["y"]


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def with_graph(graph):
    """A model around an encoded graph."""
    return b"\x08\x0a" + field(7, graph) + field(8, helper.make_opsetid("", 21).SerializeToString())


TYPES = "FLOAT DOUBLE FLOAT16 BFLOAT16 INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 BOOL"


@pytest.mark.parametrize("raw", [False, True], ids=["typed", "raw"])
@pytest.mark.parametrize("name", TYPES.split())
def test_every_element_type(engine, name, raw):
    code = getattr(TensorProto, name)
    values = np.array([[0, 1, -3], [100, -128, 7]]).astype(helper.tensor_dtype_to_np_dtype(code))
    tensor = numpy_helper.from_array(values, "w") if raw else helper.make_tensor("w", code, values.shape, values)
    assert tensor.HasField("raw_data") == raw
    assert read_back(engine, giving(tensor)).tobytes() == values.tobytes()


@pytest.mark.parametrize(
    ("code", "elements"),
    [
        (TensorProto.FLOAT, b"".join(b"\x25" + struct.pack("<f", value) for value in (3, 300))),
        (TensorProto.DOUBLE, b"".join(b"\x51" + struct.pack("<d", value) for value in (3, 300))),
        (TensorProto.INT64, b"\x38" + varint(3) + field(7, varint(300))),
    ],
    ids=["float", "double", "mixed"],
)
def test_elements_that_are_not_packed(engine, code, elements):
    tensor = TensorProto(name="w", data_type=code, dims=[2])
    graph = giving(tensor).graph
    graph.ClearField("initializer")
    encoded = with_graph(graph.SerializeToString() + field(5, tensor.SerializeToString() + elements))
    assert read_back(engine, encoded).tolist() == [3, 300]


def test_an_initializer_among_the_inputs_is_not_fed(engine):
    model = giving(numpy_helper.from_array(WEIGHTS, "w"))
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, WEIGHTS.shape))
    assert engine.load(model).inputs == []
    np.testing.assert_array_equal(read_back(engine, model), WEIGHTS)


def test_a_long_chain_in_reverse_order(engine):
    length = 50_000
    nodes = [helper.make_node("Identity", [f"t{i}"], [f"t{i + 1}"]) for i in reversed(range(length))]
    output = helper.make_tensor_value_info(f"t{length}", TensorProto.FLOAT, None)
    model = make_model(nodes, [], [output], [numpy_helper.from_array(WEIGHTS, "t0")])
    np.testing.assert_array_equal(engine.load(model).run({})[output.name], WEIGHTS)


ODD_NAMES = ["../../up", "/", "a b\tc\nd", '"); */ #error {} %s \\', "größe 尺寸 🙂", "x" * 5000, "0"]


def test_names_may_hold_any_characters_and_reach_no_kernel(engine, build_dir, tmp_path):
    def named(names):
        x, table, index, rows, y, size, node = names
        nodes = [helper.make_node("Gather", [table, index], [rows], node), helper.make_node("Mul", [x, rows], [y])]
        inputs = [
            helper.make_tensor_value_info(x, TensorProto.FLOAT, [size, 5]),
            helper.make_tensor_value_info(index, TensorProto.INT64, [1]),
        ]
        outputs = [helper.make_tensor_value_info(y, TensorProto.FLOAT, None)]
        return make_model(nodes, inputs, outputs, [numpy_helper.from_array(WEIGHTS, table)])

    def sources(names):
        onnx.save(named(names), tmp_path / "model.onnx")
        command = [build_dir / "laneway_load_phases", tmp_path / "model.onnx"]
        subprocess.run(command, env={"LANEWAY_DUMP": tmp_path / "dump"}, check=True, capture_output=True)
        (kernels,) = (tmp_path / "dump").glob("*kernels.cu")
        return kernels.read_text()

    plain = sources("abcdefg")
    assert "laneway_kernel" in plain
    for turn in range(len(ODD_NAMES)):
        names = ODD_NAMES[turn:] + ODD_NAMES[:turn]
        outputs = engine.load(named(names)).run({names[0]: WEIGHTS[:2], names[2]: np.array([2])})
        np.testing.assert_array_equal(outputs[names[4]], WEIGHTS[:2] * WEIGHTS[2])
        assert sources(names) == plain


def test_shapes_need_not_be_declared(engine):
    model = parse_model("(float[2] x) => (float y) { a = Neg(x) y = Transpose(a) }")
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.ClearField("shape")
    loaded = engine.load(model)
    for x in (WEIGHTS, WEIGHTS[0], normal(2, 1, 4)):
        np.testing.assert_array_equal(loaded.run({"x": x})["y"], -x.T)


def test_the_cpu_device_runs_what_only_the_engine_lacks():
    model = parse_model("""(float[2] x) => (float y) <string[2] words = {"1.5", "2"}> {
        numbers = Cast<to = 1>(words)
        y = Add(x, numbers)
    }""")
    assert binding.Runtime("cpu").load(model).run({"x": np.ones(2, np.float32)})["y"].tolist() == [2.5, 3]


def zipped():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    return buffer.getvalue()


SAFETENSORS_HEADER = json.dumps({"w": {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]}}).encode().ljust(640)
FOREIGN_FILES = {
    "is empty": b"",
    "Git LFS pointer.*git lfs pull": LFS_POINTER,
    "HTML": b"\n<!DOCTYPE html><html><body>Not found</body></html>",
    "zip archive.*PyTorch": zipped(),
    "pickle": pickle.dumps({"weight": [1.0]}, protocol=2),
    "safetensors": struct.pack("<Q", len(SAFETENSORS_HEADER)) + SAFETENSORS_HEADER,
    r"\.ort format": b"\x14\0\0\0ORTM" + bytes(32),
    "is not an ONNX model$": b"just some words",
}


@pytest.mark.parametrize("message", FOREIGN_FILES)
def test_another_kind_of_file_is_named(engine, tmp_path, message):
    path = tmp_path / "model.onnx"
    path.write_bytes(FOREIGN_FILES[message])
    with pytest.raises(binding.InvalidModel, match=f"model.onnx .*{message}"):
        engine.load(path)


def test_a_missing_file_or_a_folder(engine, tmp_path):
    with pytest.raises(binding.FileError, match=r"absent\.onnx: No such file"):
        engine.load(tmp_path / "absent.onnx")
    with pytest.raises(binding.FileError, match="Is a directory"):
        engine.load(tmp_path)


def test_every_truncation_is_called_one(engine):
    encoded = with_graph(giving(numpy_helper.from_array(WEIGHTS, "w")).graph.SerializeToString())
    for length in range(1, len(encoded)):
        with pytest.raises(binding.InvalidModel, match="truncated"):
            engine.load(encoded[:length])


def test_a_damaged_byte_gives_a_model_or_a_typed_error(engine):
    encoded = parse_model("""(float[n, 2, 5] x) => (float y)
        <float[1, 2, 2] w = {1, 2, 3, 4}, int64[2] shape = {0, -1}> {
        a = Conv<strides = [2], pads = [1, 0]>(x, w)
        b = Reshape(a, shape)
        y = Softmax<axis = 1>(b)
    }""").SerializeToString()
    outcomes = set()
    for position in range(len(encoded)):
        for byte in (0, 0x7F, 0xFF, encoded[position] ^ 1):
            try:
                engine.load(encoded[:position] + bytes([byte]) + encoded[position + 1 :])
                outcomes.add(None)
            except binding.Error as error:
                outcomes.add(type(error))
    assert outcomes == {None, binding.InvalidModel, binding.Unsupported}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Add(x, y) y = Neg(a)", "cycle through the"),
        ("y = Add(x, ghost)", 'reads "ghost", which nothing defines'),
        ("a = Neg(x)", 'nothing defines the output "y"'),
        ("y = Neg(x) y = Abs(x)", '"y" is defined twice'),
    ],
)
def test_a_broken_graph(engine, body, message):
    with pytest.raises(binding.InvalidModel, match=message):
        engine.load(parse_model(f"(float[2] x) => (float y) {{ {body} }}"))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, "needs 12 bytes, but the file holds 8"),
        ({"dims": [2**40], "float_data": [1]}, "elements, but the file holds 1"),
        ({"dims": [2**40, 2**40]}, "too many elements"),
        ({"dims": [-1]}, "negative size"),
    ],
)
def test_a_tensor_that_disagrees_with_its_shape(engine, fields, message):
    with pytest.raises(binding.InvalidModel, match=f'tensor "w": .*{message}'):
        engine.load(giving(TensorProto(name="w", data_type=TensorProto.FLOAT, **fields)))


@pytest.mark.parametrize("name", FINDINGS)
def test_what_the_fuzzer_found(engine, name):
    graph, message = FINDINGS[name]
    with pytest.raises(binding.InvalidModel, match=message):
        engine.load(parse_model(graph))


def test_nesting_is_limited(engine):
    graph = b""
    for _ in range(2000):
        graph = field(1, field(4, b"If") + field(5, field(1, b"then_branch") + field(6, graph)))
    with pytest.raises(binding.InvalidModel, match="nested more than 32 deep"):
        engine.load(with_graph(graph))


@pytest.mark.parametrize(
    ("declared", "message"),
    [("sparse_tensor(float[2])", "is sparse"), ("seq(complex64[2])", "holds complex64"), ("", "declares no type")],
)
def test_an_input_of_a_type_that_laneway_lacks(engine, declared, message):
    with pytest.raises(binding.Unsupported, match=f'input "x" {message}'):
        engine.load(parse_model(f"({declared} x) => (float y) {{ y = Identity(x) }}"))


def save_external(path, location, **entries):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=WEIGHTS.shape, data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(giving(tensor).SerializeToString())
    return path


def test_external_data_as_onnx_writes_it(engine, tmp_path, monkeypatch):
    model = giving(numpy_helper.from_array(WEIGHTS, "w"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    monkeypatch.chdir(tmp_path)
    np.testing.assert_array_equal(read_back(engine, "model.onnx"), WEIGHTS)


def test_unaligned_external_data_in_a_subfolder(engine, tmp_path):
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights/data").write_bytes(b"odd" + WEIGHTS.tobytes() + b"more")
    path = save_external(tmp_path / "model.onnx", "weights/data", offset=3)
    np.testing.assert_array_equal(read_back(engine, path), WEIGHTS)


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_paths_with_spaces_and_other_letters(tmp_path, device):
    path = save_external(tmp_path / "mes modèles 模型/größe 1.onnx", "poids é 重.bin")
    path.with_name("poids é 重.bin").write_bytes(WEIGHTS.tobytes())
    np.testing.assert_array_equal(read_back(binding.Runtime(device), path), WEIGHTS)


@pytest.mark.full
@pytest.mark.parametrize("is_external", [True, False], ids=["external", "inside"])
def test_weights_over_2_gb(runtime, tmp_path, is_external):
    """The files are sparse. The table's last row lies beyond 4 GiB, or beyond 2 GiB inside the model's own file."""
    rows, width = (2**20 if is_external else 2**19) + 2, 1024
    last, size = normal(width), rows * width * 4
    table = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[rows, width])
    model = parse_model("(int64[n] x) => (float y) { y = Gather(w, x) }")
    path = tmp_path / "model.onnx"
    if is_external:
        table.data_location = TensorProto.EXTERNAL
        table.external_data.add(key="location", value="data")
        model.graph.initializer.append(table)
        path.write_bytes(model.SerializeToString())
        start = b""
    else:  # which protobuf's own library cannot write
        graph = model.graph.SerializeToString()
        model.ClearField("graph")
        start = b""
        for number, before in [(9, table.SerializeToString()), (5, graph), (7, model.SerializeToString())]:
            start = before + varint(number << 3 | 2) + varint(len(start) + size) + start
    with (tmp_path / "data" if is_external else path).open("wb") as file:
        file.write(start)
        file.seek(size - last.nbytes, io.SEEK_CUR)
        file.write(last.tobytes())
    outputs = runtime.load(path).run({"x": np.array([rows - 1, 1])})
    np.testing.assert_array_equal(outputs["y"], [last, np.zeros(width)])


def test_a_file_over_4_gib_is_told_to_use_external_data(engine, tmp_path):
    with (tmp_path / "model.onnx").open("wb") as file:
        file.write(b"\x08\x08" + varint(7 << 3 | 2) + varint(5 << 30))
        file.truncate(file.tell() + (5 << 30))
    with pytest.raises(binding.InvalidModel, match=r"has 5\.0 GiB.*external data"):
        engine.load(tmp_path / "model.onnx")


def test_external_data_in_the_hugging_face_cache(engine, tmp_path):
    save_external(tmp_path / "blobs/1a", "model.onnx_data")
    (tmp_path / "blobs/2b").write_bytes(WEIGHTS.tobytes())
    snapshot = tmp_path / "snapshots/main/onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/1a")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/2b")
    np.testing.assert_array_equal(read_back(engine, snapshot / "model.onnx"), WEIGHTS)


@pytest.mark.parametrize("location", ["../model-other/data", "inner/../../model-other/data", "{outside}", "link"])
def test_external_data_stays_in_the_folder(engine, tmp_path, location):
    outside = tmp_path / "model-other/data"
    outside.parent.mkdir()
    outside.write_bytes(WEIGHTS.tobytes())
    path = save_external(tmp_path / "model/model.onnx", location.format(outside=outside))
    (path.parent / "link").symlink_to(outside)
    with pytest.raises(binding.InvalidModel, match="outside the model's folder"):
        engine.load(path)


@pytest.mark.parametrize(
    ("contents", "entries", "message"),
    [
        (bytes(59), {}, "truncated: it has 59 bytes"),
        (bytes(60), {"offset": 2**64 - 1}, "truncated"),
        (bytes(60), {"offset": -1}, "not a number of bytes"),
        (bytes(64), {"length": 64}, "needs 60 bytes"),
        (LFS_POINTER, {}, "Git LFS pointer"),
    ],
    ids=["short", "far", "negative", "long", "lfs"],
)
def test_bad_external_data(engine, tmp_path, contents, entries, message):
    (tmp_path / "data").write_bytes(contents)
    with pytest.raises(binding.InvalidModel, match=message):
        engine.load(save_external(tmp_path / "model.onnx", "data", **entries))


def test_external_data_that_cannot_be_found(engine, tmp_path):
    path = save_external(tmp_path / "model.onnx", "absent")
    with pytest.raises(binding.FileError, match='"absent", which belongs beside the model'):
        engine.load(path)
    with pytest.raises(binding.InvalidModel, match="loaded by its path"):
        engine.load(path.read_bytes())
