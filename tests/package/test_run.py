"""Loading, describing and running a model with host arrays."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import numpy as np
import onnx
import pytest
from small_models import NEGATE, SCORER, check, encode, identity, request

import laneway


def test_a_model_loads_from_a_path_or_bytes(any_device, tmp_path):
    path = tmp_path / "modèle.onnx"
    path.write_bytes(SCORER)
    for source in (path, str(path), SCORER, bytearray(SCORER), memoryview(SCORER)):
        check(laneway.load(source, device=any_device, precision="fp32").run(request(0)), request(0))


def test_a_model_describes_itself(any_device):
    proto = onnx.load_from_string(encode("named (float[batch, 3, ?] x) => (float[batch, 3, ?] y) { y = Neg(x) }"))
    proto.producer_name, proto.producer_version, proto.domain, proto.model_version = "maker", "1.2", "org.example", 7
    proto.doc_string, proto.graph.doc_string = "whole", "part"
    onnx.helper.set_model_props(proto, {"names": "猫, dog", "empty": ""})
    model = laneway.load(proto.SerializeToString(), device=any_device)
    assert model.inputs == (laneway.TensorInfo("x", "float32", ("batch", 3, None)),)
    assert (model.outputs[0].name, model.outputs[0].dtype) == ("y", np.float32)
    properties = {"names": "猫, dog", "empty": ""}
    assert model.metadata == laneway.Metadata("maker", "1.2", "org.example", "whole", "named", "part", 7, properties)
    assert laneway.load(NEGATE, device=any_device).metadata == laneway.Metadata("", "", "", "", "negate", "", None, {})


def unaligned(x):
    array = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    array[...] = x
    return array


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=0)[::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        lambda x: x.astype(x.dtype.newbyteorder()),
        unaligned,
        np.ndarray.tolist,
        laneway.Tensor.from_dlpack,
    ],
    ids=["fortran", "strided", "reversed", "read-only", "swapped", "unaligned", "list", "tensor"],
)
def test_any_layout_of_an_input_works(scorer, disguise):
    inputs = request(1, rows=5)
    disguised = MappingProxyType({name: disguise(array) for name, array in inputs.items()})
    check(scorer.run(disguised), inputs)
    check(scorer.submit(disguised).result(), inputs)


def test_empty_arrays_work(scorer):
    check(scorer.run(request(0, rows=0)), request(0, rows=0))


@pytest.mark.parametrize("scalar", [np.array(7), np.int64(7), 7])
def test_rank_0_works(any_device, scalar):
    y = laneway.load(identity("int64"), device=any_device).run({"x": scalar})["y"]
    np.testing.assert_array_equal(y, np.array(7), strict=True)


@pytest.mark.parametrize(
    "kind", ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "double"]
)
def test_every_type_goes_in_and_out(kind):
    x = np.arange(3).astype(kind)
    y = laneway.load(identity(f"{kind}[3]"), device="reference").run({"x": x})["y"]
    np.testing.assert_array_equal(y, x, strict=True)


def test_bfloat16_goes_in_and_out_through_ml_dtypes():
    x = np.array([1, -2.5, 3], pytest.importorskip("ml_dtypes").bfloat16)
    y = laneway.load(identity("bfloat16[3]"), device="reference").run({"x": x})["y"]
    assert (y.dtype, y.tolist()) == (x.dtype, [1, -2.5, 3])


def test_out_is_written_and_returned(scorer):
    y = np.empty((2, 2), np.float32)
    for seed, run in enumerate((scorer.run, lambda inputs, out: scorer.submit(inputs, out=out).result())):
        outputs = run(request(seed), out={"y": y})
        assert outputs["y"] is y
        check(outputs, request(seed))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.empty((2, 4), np.float32)[:, ::2], "contiguous, writable"),
        (np.frombuffer(bytes(16), np.float32).reshape(2, 2), "contiguous, writable"),
        (np.empty((3, 2), np.float32), r"\[2, 2\]"),
        (np.empty((2, 2), np.float64), "float32"),
    ],
)
def test_an_unfit_out_is_refused(scorer, y, message):
    with pytest.raises(laneway.InvalidInputError, match=message):
        scorer.run(request(0), out={"y": y})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.zeros((2, 3))}, '"x".*float32.*float64'),
        ({"x": np.zeros((2, 3), np.complex64)}, '"x".*complex64'),
        ({"x": None}, '"x".*object'),
        ({"x": [[1, 2, 3], [4]]}, '"x"'),
        ({"ids": [0.5, 1]}, '"ids".*int64.*float64'),
        ({"idz": np.zeros(2, np.int64)}, "idz"),
    ],
)
def test_a_bad_input_is_named(scorer, change, message):
    with pytest.raises(laneway.InvalidInputError, match=message):
        scorer.run(request(0) | change)


def test_what_is_not_a_dict_of_names_is_a_type_error(scorer):
    for inputs in (None, np.zeros(3), {0: np.zeros(3)}, {"x\0": np.zeros(3)}):
        with pytest.raises(TypeError, match="inputs: expected"):
            scorer.run(inputs)


def test_errors_have_types(tmp_path):
    with pytest.raises(laneway.FileError, match="absent"):
        laneway.load(tmp_path / "absent.onnx", device="reference")
    with pytest.raises(laneway.InvalidModelError):
        laneway.load(SCORER[:40], device="reference")
    with pytest.raises(laneway.InvalidArgumentError, match="fp16"):
        laneway.load(SCORER, device="reference", precision="fp17")
    with pytest.raises(laneway.DeviceUnavailableError):
        laneway.Runtime("cuda:99")


def test_threads_get_their_own_results(scorer):
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda seed: check(scorer.run(request(seed)), request(seed)), range(400)))


def test_a_run_keeps_no_reference(scorer):
    inputs, y = request(0), np.empty((2, 2), np.float32)
    before = sys.getrefcount(inputs["x"]), sys.getrefcount(y)
    scorer.run(inputs, out={"y": y})
    list(scorer.map([inputs] * 3))
    assert (sys.getrefcount(inputs["x"]), sys.getrefcount(y)) == before


def test_results_outlive_the_runtime_and_holding_them_blocks_no_run(any_device):
    model = laneway.Runtime(any_device, pinned_budget="8MiB").load(NEGATE)
    held = [model.run({"x": np.full(1 << 17, i, np.float32)})["y"] for i in range(40)]
    del model
    gc.collect()
    assert all((y == -i).all() and y.flags.writeable for i, y in enumerate(held))


def test_pinned_arrays_are_ordinary_arrays(any_device):
    x, y = (laneway.pinned_empty(1000, device=any_device) for _ in range(2))
    assert (type(x), x.shape, x.dtype) == (np.ndarray, (1000,), np.float32)
    x[:] = np.arange(1000)
    laneway.load(NEGATE, device=any_device).run({"x": x}, out={"y": y})
    np.testing.assert_array_equal(y, -x)
    assert laneway.pinned_empty((0, 3), "int8", device=any_device).shape == (0, 3)


def test_the_default_device_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("LANEWAY_DEVICE", "reference")
    assert laneway.load(NEGATE).runtime is laneway.default_runtime("reference")
    assert laneway.Runtime().device == "reference"
    assert laneway.Runtime("cpu").device == "cpu"


def test_the_budget_is_set_changed_and_enforced():
    runtime = laneway.Runtime("reference", memory_budget="128MiB")
    model = runtime.load(SCORER)
    model.warm({"x": (2, 3), "ids": (2,)}, callers=2)
    check(model.run(request(0)), request(0))
    stats = runtime.stats()
    assert (stats["memory_budget"], stats["models"], stats["succeeded"], stats["batch_sizes"][0]) == (
        128 << 20,
        1,
        1,
        1,
    )
    with pytest.raises(laneway.OutOfMemoryError):
        runtime.device_empty(200 << 20, np.uint8)
    with pytest.raises(laneway.OutOfMemoryError):
        runtime.set_memory_budget("1MiB")
    with pytest.raises(laneway.InvalidArgumentError, match="size"):
        runtime.set_memory_budget("plenty")
    for size in ("1.5 GB", "2G", "512MiB", 1 << 30):
        runtime.set_memory_budget(size)
        assert (
            runtime.stats()["memory_budget"]
            == laneway.Runtime("reference", memory_budget=size).stats()["memory_budget"]
        )
    runtime.set_memory_budget(None)
    runtime.trim()
    assert stats["arena_bytes"] > 0
    assert (runtime.stats()["memory_budget"], runtime.stats()["arena_bytes"]) == (0, 0)


def test_a_host_tensor_shares_its_memory():
    array = np.zeros((2, 3), np.float32)
    tensor = laneway.Tensor.from_pointer(array.ctypes.data, array.shape, np.float32, owner=array)
    assert (tensor.shape, tensor.dtype, tensor.nbytes, tensor.device) == ((2, 3), np.float32, 24, "cpu")
    tensor.copy_from(np.arange(6, dtype=np.float32).reshape(3, 2).T)
    assert array.tolist() == [[0, 2, 4], [1, 3, 5]]
    assert all(np.shares_memory(view, array) for view in (tensor.numpy(), np.asarray(tensor), np.from_dlpack(tensor)))
    with pytest.raises(laneway.InvalidInputError, match="cannot copy"):
        tensor.copy_from(np.zeros(6, np.float32))
    with pytest.raises(laneway.InvalidArgumentError, match="null"):
        laneway.Tensor.from_pointer(0, 3, np.float32)


@pytest.mark.full
def test_torch_tensors_on_the_host_go_in_and_out():
    torch = pytest.importorskip("torch")
    model, inputs, y = laneway.load(SCORER, device="reference"), request(0), torch.empty(2, 2)
    x = torch.from_numpy(inputs["x"].T.copy()).requires_grad_().T
    outputs = model.run({"x": x, "ids": torch.from_numpy(inputs["ids"])}, out={"y": y}, output_memory="device")
    assert outputs["y"] is y
    check({"y": y.numpy(), "negated": torch.from_dlpack(outputs["negated"]).numpy()}, inputs)

    half = torch.tensor([1, -2.5, 3], dtype=torch.bfloat16)
    same = laneway.load(identity("bfloat16[3]"), device="reference").run({"x": half}, output_memory="device")["y"]
    assert torch.equal(torch.from_dlpack(same), half)
