"""What waits for what, and how long memory lives, with a fake driver. test_gpu_tensors.py has the real one."""

import asyncio
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from fake_gpu import FakeDriver, GpuArray, consume, fake_gpu_runtime
from small_models import NEGATE, SCORER, check, request

import laneway
from laneway import _backlog, _cuda

PRODUCER, OURS, CONSUMER = 11, 12, 13
X = np.arange(4, dtype=np.float32)


@pytest.fixture
def gpu(monkeypatch):
    runtime, driver = fake_gpu_runtime(monkeypatch, memory_budget="128MiB")
    return SimpleNamespace(
        runtime=runtime,
        driver=driver,
        model=runtime.load(NEGATE),
        inputs=lambda x=X, stream=PRODUCER: {"x": GpuArray(x, driver, stream)},
    )


def after_stall(stall, action):
    """Checks that `action` ends only once the stall has."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(action)
        try:
            with pytest.raises(TimeoutError):
                future.result(0.05)
        finally:
            stall.set()
        return future.result(60)


WAYS = {
    "run": lambda model, inputs: model.run(inputs),
    "submit": lambda model, inputs: model.submit(inputs).result(),
    "run_async": lambda model, inputs: asyncio.run(model.run_async(inputs)),
    "map": lambda model, inputs: next(model.map([inputs])),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_without_a_stream_a_request_waits_for_the_producer_and_its_outputs_stay_on_the_gpu(gpu, way):
    y = after_stall(gpu.driver.stall(PRODUCER), lambda: way(gpu.model, gpu.inputs()))["y"]
    assert (y.device, y.__dlpack_device__(), y.shape) == ("cuda:0", (2, 0), (4,))
    np.testing.assert_array_equal(y.numpy(), -X)
    with pytest.raises(TypeError, match="numpy"):
        np.asarray(y)


def test_a_stalled_producer_holds_up_no_other_request(gpu):
    stall = gpu.driver.stall(PRODUCER)
    blocked = threading.Thread(target=gpu.model.run, args=(gpu.inputs(),))
    blocked.start()
    np.testing.assert_array_equal(gpu.model.run(gpu.inputs(stream=CONSUMER), output_memory="host")["y"], -X)
    assert blocked.is_alive()
    stall.set()


def test_host_and_gpu_tensors_mix(gpu):
    inputs, y = request(0), np.empty((2, 2), np.float32)
    out = {"y": GpuArray(y, gpu.driver)}
    mixed = inputs | {"x": GpuArray(np.asfortranarray(inputs["x"]), gpu.driver)}
    for stream in (None, OURS):
        y.fill(0)
        outputs = gpu.runtime.load(SCORER).run(mixed, out=out, stream=stream)
        assert outputs["y"] is out["y"]
        check(outputs | {"y": y, "negated": outputs["negated"].numpy()}, inputs)
    assert gpu.model.run({"x": X}, output_memory="device")["y"].device == "cuda:0"


@pytest.mark.parametrize(
    ("stream", "handle"),
    [(OURS, OURS), (0, 1), (2, 2), (SimpleNamespace(cuda_stream=OURS), OURS), (SimpleNamespace(ptr=OURS), OURS)],
)
def test_with_a_stream_nothing_waits_and_the_order_passes_from_producer_to_consumer(gpu, stream, handle):
    stall = gpu.driver.stall(PRODUCER)
    outputs = gpu.model.run(gpu.inputs(), stream=stream)
    y = consume(outputs["y"], CONSUMER)
    assert not any([outputs.ready(), gpu.driver.has_passed(handle), gpu.driver.has_passed(CONSUMER)])
    after_stall(stall, outputs.wait)
    assert outputs.ready()
    np.testing.assert_array_equal(y, -X)


def test_the_order_passes_from_one_model_to_the_next(gpu):
    stall = gpu.driver.stall(OURS)
    first = gpu.model.run(gpu.inputs(), stream=OURS)["y"]
    second = gpu.model.run({"x": first}, stream=CONSUMER)["y"]
    np.testing.assert_array_equal(after_stall(stall, second.numpy), X)


def test_an_output_is_not_overwritten_under_its_consumer(gpu):
    y = gpu.runtime.device_empty(4)
    consume(y, CONSUMER)
    after_stall(gpu.driver.stall(CONSUMER), lambda: gpu.model.run({"x": X}, out={"y": y}))
    after_stall(gpu.driver.stall(CONSUMER), lambda: y.copy_from(X))
    np.testing.assert_array_equal(y.numpy(), X)


def test_with_a_stream_only_ordinary_host_outputs_are_waited_for(gpu):
    pinned = np.empty_like(X)
    gpu.driver.pinned.add(pinned.ctypes.data)
    stall = gpu.driver.stall(OURS)
    assert not gpu.model.run({"x": X}, out={"y": pinned}, stream=OURS).ready()
    np.testing.assert_array_equal(after_stall(stall, lambda: gpu.model.run({"x": X}, stream=OURS))["y"], -X)
    np.testing.assert_array_equal(pinned, -X)


def test_an_input_lives_until_the_stream_is_done_with_it(gpu):
    x = X.copy()
    alive = weakref.ref(x)
    stall = gpu.driver.stall(OURS)
    gpu.model.run(gpu.inputs(x), stream=OURS)
    del x
    gpu.runtime.trim()
    assert alive() is not None
    stall.set()
    gpu.runtime.trim()
    assert alive() is None


@pytest.mark.parametrize("is_capturing", [False, True])
def test_an_output_is_not_reused_until_its_consumer_is_done_with_it(gpu, is_capturing):
    def held():
        gpu.runtime.trim()
        return gpu.runtime.stats()["tensor_bytes"]

    y = consume(gpu.model.run(gpu.inputs())["y"], CONSUMER)
    stall = gpu.driver.stall(CONSUMER)
    if is_capturing:
        gpu.driver.capturing.add(CONSUMER)
    del y
    assert held() > 0
    gpu.driver.capturing.clear()
    assert held() > 0
    stall.set()
    assert held() == 0


def test_a_full_budget_waits_for_memory_that_a_stream_is_about_to_give_back(gpu):
    consume(gpu.runtime.device_empty(60 << 20, np.uint8), CONSUMER)
    held = gpu.runtime.device_empty(60 << 20, np.uint8)
    with pytest.raises(laneway.OutOfMemoryError):
        gpu.runtime.device_empty(60 << 20, np.uint8)
    stall = gpu.driver.stall(CONSUMER)
    consume(held, CONSUMER)
    del held
    after_stall(stall, lambda: gpu.runtime.device_empty(60 << 20, np.uint8))


def test_a_caller_cannot_run_far_ahead_of_its_stream(gpu, monkeypatch):
    monkeypatch.setattr(_backlog, "_MOST_BYTES_AHEAD", 4 * X.nbytes)
    stall = gpu.driver.stall(OURS)
    for _ in range(5):
        gpu.model.run(gpu.inputs(), stream=OURS)
    gpu.model.run(gpu.inputs(), stream=CONSUMER).wait()
    after_stall(stall, lambda: gpu.model.run(gpu.inputs(), stream=OURS))


def test_under_capture_nothing_touches_the_stream_and_ordinary_memory_is_refused(gpu):
    gpu.driver.capturing.add(OURS)
    outputs = gpu.model.run(gpu.inputs(stream=OURS), stream=OURS)
    np.testing.assert_array_equal(consume(outputs["y"], OURS), -X)
    with pytest.raises(laneway.InvalidInputError, match="captured"):
        gpu.model.run({"x": X}, output_memory="device", stream=OURS)


def test_what_cannot_be_used_is_refused(gpu):
    with pytest.raises(laneway.InvalidInputError, match='input "x" is on cuda:1'):
        gpu.model.run({"x": GpuArray(X, gpu.driver, ordinal=1)})
    with pytest.raises(laneway.InvalidInputError, match="is on cuda:0, and the model is on cpu"):
        laneway.load(NEGATE, device="cpu").run(gpu.inputs())
    with pytest.raises(laneway.InvalidInputError, match=r'input "x".*64 bits'):
        gpu.model.run(gpu.inputs(X.astype(np.complex64)))
    with pytest.raises(laneway.InvalidInputError, match=r'output "y".*contiguous'):
        gpu.model.run({"x": X}, out={"y": GpuArray(np.empty(8, np.float32)[::2], gpu.driver)})
    with pytest.raises(TypeError, match="stream: expected"):
        gpu.model.run({"x": X}, stream="default")


def test_of_several_gpus_the_one_that_holds_the_inputs_orders_the_request(gpu, monkeypatch):
    second = _cuda.Gpu(1)
    second.driver = FakeDriver()
    monkeypatch.setitem(_cuda._gpus, 1, second)
    gpu.runtime._allocator.gpus.append(second)
    there = GpuArray(X, second.driver, PRODUCER, ordinal=1)

    y = after_stall(second.driver.stall(PRODUCER), lambda: gpu.model.run({"x": there}))["y"]
    assert y.__dlpack_device__() == (2, 1)
    np.testing.assert_array_equal(consume(y, CONSUMER), -X)
    with pytest.raises(laneway.InvalidInputError, match="an earlier tensor is on another GPU"):
        gpu.model.run({"x": there}, out={"y": GpuArray(X.copy(), gpu.driver)})
