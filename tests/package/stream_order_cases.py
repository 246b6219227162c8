"""What waits for what, and how long memory lives, on the mock driver.

It runs no kernels, so test_gpu_tensors.py checks the results.
"""

import asyncio
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from mock_library import Capture, ExchangedArray, GpuArray, Stall, consume, is_stalled, new_stream
from small_models import NEGATE, encode

import laneway
import laneway.onnxruntime as ort

PRODUCER, OURS, CONSUMER = (new_stream() for _ in range(3))
X = np.arange(4, dtype=np.float32)


@pytest.fixture(params=[GpuArray, ExchangedArray])
def gpu(request):
    runtime = laneway.Runtime("cuda", memory_budget="128MiB")

    def array(values=X, stream=PRODUCER):
        memory = runtime.device_empty(values.shape)
        memory.copy_from(values)
        return request.param(memory, stream)

    yield SimpleNamespace(runtime=runtime, model=runtime.load(NEGATE), array=array, inputs={"x": array()})
    for stall in Stall.all:
        stall.end()
    runtime.synchronize()
    runtime.trim()


def after_stall(stall, action):
    """Checks that `action` ends only once the stall has."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(action)
        try:
            with pytest.raises(TimeoutError):
                future.result(0.05)
        finally:
            stall.end()
        return future.result(60)


WAYS = {
    "run": lambda model, inputs: model.run(inputs),
    "submit": lambda model, inputs: model.submit(inputs).result(),
    "run_async": lambda model, inputs: asyncio.run(model.run_async(inputs)),
    "map": lambda model, inputs: next(model.map([inputs])),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_without_a_stream_a_request_waits_for_the_producer_and_its_outputs_stay_on_the_gpu(gpu, way):
    y = after_stall(Stall(PRODUCER), lambda: way(gpu.model, gpu.inputs))["y"]
    assert (y.device, y.__dlpack_device__(), y.shape) == ("cuda:0", (2, 0), (4,))
    with pytest.raises(TypeError, match="numpy"):
        np.asarray(y)


def test_a_stalled_producer_holds_up_no_other_request(gpu):
    stall = Stall(PRODUCER)
    blocked = threading.Thread(target=gpu.model.run, args=(gpu.inputs,))
    blocked.start()
    blocked.join(0.05)
    assert isinstance(gpu.model.run({"x": gpu.array(stream=CONSUMER)}, output_memory="host")["y"], np.ndarray)
    assert blocked.is_alive()
    stall.end()
    blocked.join()


@pytest.mark.parametrize("stream", [None, OURS], ids=["run", "stream"])
def test_host_and_gpu_tensors_mix(gpu, stream):
    y = gpu.array(-X)
    outputs = gpu.model.run({"x": X}, out={"y": y}, stream=stream)
    assert outputs["y"] is y
    assert gpu.model.run({"x": X}, output_memory="device", stream=stream)["y"].device == "cuda:0"


@pytest.mark.parametrize(
    ("stream", "handle"),
    [(OURS, OURS), (0, 1), (2, 2), (SimpleNamespace(cuda_stream=OURS), OURS), (SimpleNamespace(ptr=OURS), OURS)],
    ids=["raw", "legacy", "per thread", "torch", "cupy"],
)
def test_with_a_stream_nothing_waits_and_the_order_passes_from_producer_to_consumer(gpu, stream, handle):
    stall = Stall(PRODUCER)
    outputs = gpu.model.run(gpu.inputs, stream=stream)
    consume(outputs["y"], CONSUMER)
    assert all([not outputs.ready(), is_stalled(handle), is_stalled(CONSUMER)])
    after_stall(stall, outputs.wait)
    assert outputs.ready()


def test_the_order_passes_from_one_model_to_the_next(gpu):
    stall = Stall(OURS)
    first = gpu.model.run(gpu.inputs, stream=OURS)["y"]
    second = gpu.model.run({"x": first}, stream=CONSUMER)["y"]
    after_stall(stall, second.numpy)


def test_an_output_is_not_overwritten_under_its_consumer(gpu):
    y = gpu.runtime.device_empty(4)
    consume(y, CONSUMER)
    after_stall(Stall(CONSUMER), lambda: gpu.model.run({"x": X}, out={"y": y}))
    after_stall(Stall(CONSUMER), lambda: y.copy_from(-X))
    np.testing.assert_array_equal(y.numpy(), -X)


def test_with_a_stream_only_ordinary_host_outputs_are_waited_for(gpu):
    pinned, ordinary = gpu.runtime.pinned_empty(4), np.empty_like(X)
    stall = Stall(OURS)
    assert not gpu.model.run({"x": X}, out={"y": pinned}, stream=OURS).ready()
    assert isinstance(after_stall(stall, lambda: gpu.model.run({"x": X}, stream=OURS))["y"], np.ndarray)
    after_stall(Stall(OURS), lambda: gpu.model.run({"x": X}, out={"y": ordinary}, stream=OURS))


def test_an_input_lives_until_the_stream_is_done_with_it(gpu):
    x = gpu.array()
    alive = weakref.ref(x)
    stall = Stall(OURS)
    outputs = gpu.model.run({"x": x}, stream=OURS)
    del x
    gpu.runtime.stats()
    assert alive() is not None
    stall.end()
    outputs.wait()
    assert alive() is None


def test_an_output_is_not_reused_until_its_consumer_is_done_with_it(gpu):
    def held():
        gpu.runtime.synchronize()
        return gpu.runtime.stats()["tensor_bytes"]

    before = held()
    y = consume(gpu.model.run(gpu.inputs)["y"], CONSUMER)
    stall = Stall(CONSUMER)
    with Capture(CONSUMER):
        del y
        assert held() > before
    assert held() > before
    stall.end()
    assert held() == before


def test_a_full_budget_waits_for_memory_that_a_stream_is_about_to_give_back(gpu):
    held = gpu.runtime.device_empty(60 << 20, np.uint8)
    with pytest.raises(laneway.OutOfMemoryError):
        gpu.runtime.device_empty(60 << 20, np.uint8)
    stall = Stall(CONSUMER)
    consume(held, CONSUMER)
    del held
    after_stall(stall, lambda: gpu.runtime.device_empty(60 << 20, np.uint8))


def test_a_caller_cannot_run_far_ahead_of_its_stream():
    spread = encode("spread (float x) => (float[n] y) <int64[1] size = {25000000}> { y = Expand(x, size) }")
    model, x = laneway.Runtime("cuda").load(spread), {"x": np.float32(1)}
    stall = Stall(OURS)
    for _ in range(3):
        model.run(x, output_memory="device", stream=OURS)
    assert not is_stalled(CONSUMER)
    after_stall(stall, lambda: model.run(x, output_memory="device", stream=OURS)).wait()


def test_under_capture_ordinary_memory_and_waiting_are_refused(gpu):
    inputs = {"x": gpu.array(stream=OURS)}
    with Capture(OURS):
        outputs = gpu.model.run(inputs, stream=OURS)
        consume(outputs["y"], OURS)
        assert outputs.ready()
        for given, memory in (({"x": X}, "device"), (inputs, "host")):
            with pytest.raises(laneway.InvalidInputError, match="captured"):
                gpu.model.run(given, output_memory=memory, stream=OURS)


def test_what_cannot_be_used_is_refused(gpu):
    with pytest.raises(laneway.InvalidInputError, match='input "x" is on cuda:1'):
        gpu.model.run({"x": laneway.Tensor.from_pointer(256, 4, np.float32, device="cuda:1")})
    with pytest.raises(laneway.InvalidInputError, match="is on cuda:0, and the model is on cpu"):
        laneway.load(NEGATE, device="cpu").run(gpu.inputs)
    with pytest.raises(laneway.InvalidInputError, match=r'input "x".*64 bits'):
        gpu.model.run({"x": GpuArray(X.astype(np.complex64), PRODUCER)})
    with pytest.raises(laneway.InvalidInputError, match=r'output "y".*contiguous'):
        gpu.model.run({"x": X}, out={"y": GpuArray(np.empty(8, np.float32)[::2], PRODUCER)})
    with pytest.raises(TypeError, match="stream: expected"):
        gpu.model.run({"x": X}, stream="default")


@pytest.mark.parametrize("options", [{}, {"user_compute_stream": OURS}], ids=["run", "stream"])
def test_an_output_bound_to_the_gpu_keeps_its_memory_until_its_shape_changes(options):
    session = ort.InferenceSession(NEGATE, providers=[("CUDAExecutionProvider", options)])
    binding = session.io_binding()
    binding.bind_output("y", "cuda")
    results = []
    for x in (X, -X, X[:3]):
        binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(x, "cuda"))
        after_stall(Stall(options.get("user_compute_stream", 0)), lambda: session.run_with_iobinding(binding))
        results += binding.get_outputs()
        assert results[-1].shape() == [len(x)]
    assert results[0] is results[1] is not results[2]
    assert results[2].device_name() == "cuda"
