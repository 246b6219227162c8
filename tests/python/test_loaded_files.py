"""Nothing that happens to a model's files matters once it has loaded."""

import contextlib
import os
import threading
from pathlib import Path

import binding
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from test_stages import parse

WIDTH = 32
ONES = np.ones((2, WIDTH), np.float32)


def scaling(factor):
    return factor * np.eye(WIDTH, dtype=np.float32)


def plain(factor):
    return parse("(float[n, 32] x) => (float[] y) { y = MatMul(x, w) }", w=scaling(factor))


def tied(factor):
    chain = " ".join(f"t{i + 1} = Neg(t{i})" for i in range(64))
    graph = f"(float[n, 32] x, float[m, 32] zero) => (float[] y) {{ t0 = Add(x, zero) {chain} y = MatMul(t64, w) }}"
    return parse(graph, w=scaling(factor))


def recurrent(factor):
    graph = '(float[t, 1, 32] x) => (float[] y) { y = RNN<hidden_size = 32, activations = ["Relu"]>(x, w, r) }'
    return parse(graph, w=scaling(factor)[None], r=scaling(0)[None])


def in_a_late_region(factor):
    """The subgraph's weight is read only once a request shows the rank of x."""
    model = parse("""(float[] x) => (float[] y) {
        a = Neg(x)
        items = SequenceConstruct(a)
        mapped = SequenceMap<body = each (float[] item) => (float[] out) { b = MatMul(item, w) out = Neg(b) }>(items)
        y = ConcatFromSequence<axis = 0>(mapped)
    }""")
    model.graph.node[2].attribute[0].g.initializer.append(numpy_helper.from_array(scaling(factor), "w"))
    return model


def in_an_attribute(factor):
    model = parse("(float[n, 32] x) => (float[] y) { y = MatMul(x, w) }")
    model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(scaling(factor))))
    return model


REQUESTS = {
    plain: {"x": ONES},
    tied: {"x": ONES, "zero": 0 * ONES[:1]},
    recurrent: {"x": ONES[:, None]},
    in_a_late_region: {"x": ONES},
    in_an_attribute: {"x": ONES},
}


@pytest.fixture(scope="module", params=["reference", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def any_runtime(request):
    return binding.Runtime(request.param)


def save(model, folder, external):
    folder.mkdir(exist_ok=True)
    path = folder / "model.onnx"
    onnx.save(model, path, save_as_external_data=external, location="data", convert_attribute=True)
    return path


def overwrite(path, other):
    with path.open("r+b") as file:
        file.write(other.read_bytes())


CHANGES = {
    "overwritten": overwrite,
    "truncated": lambda path, _: os.truncate(path, 0),
    "deleted": lambda path, _: path.unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("external", [False, True], ids=["one file", "external"])
@pytest.mark.parametrize("make", REQUESTS)
def test_a_loaded_model_keeps_its_weights(any_runtime, tmp_path, make, external, change):
    path, twin = (save(make(3), tmp_path / name, external) for name in ["loaded", "twin"])
    other = save(make(7), tmp_path / "other", external)
    model = any_runtime.load(path, fallback="on")
    for file in path.parent.iterdir():
        CHANGES[change](file, other.parent / file.name)
    for loaded, factor in [
        (model, 3),
        (any_runtime.load(twin, fallback="on"), 3),
        (any_runtime.load(other, fallback="on"), 7),
    ]:
        assert np.unique(loaded.run(REQUESTS[make])["y"]).tolist() == [factor]


def test_files_that_change_during_the_load_give_an_error_or_one_version(tmp_path):
    def version(number):
        weights = np.full(1 << 20, number, np.float32)
        graph = "(int64[2] at) => (float[] a, float[] b) { a = Gather(outside, at) b = Identity(inside) }"
        return save(parse(graph, outside=weights, inside=weights[:1]), tmp_path / str(number), True).parent

    versions, path = [version(1), version(2)], version(3) / "model.onnx"
    runtime, stop = binding.Runtime("reference"), threading.Event()

    def keep_writing():
        while not stop.is_set():
            for folder in versions:
                overwrite(path.parent / "data", folder / "data")
                path.write_bytes((folder / "model.onnx").read_bytes())

    def check_one_version():
        outputs = runtime.load(path).run({"at": [0, -1]})
        assert len({*outputs["a"], *outputs["b"]}) == 1

    writer = threading.Thread(target=keep_writing)
    writer.start()
    try:
        for _ in range(10):
            with contextlib.suppress(binding.FileError, binding.InvalidModel):
                check_one_version()
    finally:
        stop.set()
        writer.join()
    check_one_version()


def test_a_plain_model_keeps_no_copy_of_its_file(tmp_path):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    model = plain(1)
    model.graph.initializer.append(numpy_helper.from_array(np.zeros(16 << 20, np.float32), "unused"))
    path = save(model, tmp_path, False)
    runtime = binding.Runtime("reference")
    before = resident()
    loaded = runtime.load(path)
    assert resident() - before < 16 << 20
    np.testing.assert_array_equal(loaded.run({"x": ONES})["y"], ONES)


@pytest.mark.parametrize("make", [plain, in_a_late_region])
def test_the_folder_of_external_data_can_be_named(any_runtime, tmp_path, make):
    path = save(make(3), tmp_path / "weights", True).rename(tmp_path / "model.onnx")
    for source in [path, path.read_bytes()]:
        model = any_runtime.load(source, external_data_folder=tmp_path / "weights", fallback="on")
        np.testing.assert_array_equal(model.run({"x": ONES})["y"], 3 * ONES)
    with pytest.raises(binding.InvalidModel, match="external_data_folder"):
        any_runtime.load(path.read_bytes())
    (tmp_path / "links").mkdir()
    (tmp_path / "links/data").symlink_to(tmp_path / "weights/data")
    with pytest.raises(binding.InvalidModel, match="outside"):
        any_runtime.load(path.read_bytes(), external_data_folder=tmp_path / "links")


def test_external_data_of_a_type_that_the_engine_lacks(any_runtime, tmp_path):
    numbers = (np.arange(4097) % 16 - 8).astype(helper.tensor_dtype_to_np_dtype(TensorProto.INT4))
    model = parse("(float scale) => (float[] y) { y = DequantizeLinear(w, scale) }", w=numbers)
    model.ir_version, model.opset_import[0].version = 10, 21
    loaded = any_runtime.load(save(model, tmp_path, True), fallback="on")
    os.truncate(tmp_path / "data", 0)
    np.testing.assert_array_equal(loaded.run({"scale": np.float32(2)})["y"], 2 * numbers.astype(np.float32))
