"""Torch's and CuPy's tensors and streams, on a GPU."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from small_models import NEGATE, SCORER, check, request

import laneway

pytestmark = pytest.mark.gpu

SIZE = 1 << 18
STALL_CYCLES = 600_000_000  # about a third of a second


@pytest.fixture(scope="module")
def torch():
    torch = pytest.importorskip("torch")
    # A kernel's first launch loads its code, which can wait for a stalled stream.
    torch.cuda._sleep(1)
    torch.zeros(SIZE, device="cuda").fill_(1).clone()
    torch.cuda.synchronize()
    return torch


@pytest.fixture(scope="module")
def model():
    # Without graphs, nothing is captured while a test synchronises the device.
    model = laneway.Runtime("cuda", graphs="load").load(NEGATE)
    model.warm({"x": (SIZE,)}, callers=1)
    return model


@pytest.fixture
def late_input(torch):
    """Makes a tensor that holds `value` only once the current stream has got through a stall."""

    def make(value):
        x = torch.zeros(SIZE, device="cuda")
        torch.cuda._sleep(STALL_CYCLES)
        return x.fill_(value)

    return make


def test_torch_tensors_go_in_and_out(torch):
    model, inputs = laneway.load(SCORER, device="cuda", precision="fp32"), request(0, rows=5)
    x = torch.from_numpy(inputs["x"].T.copy()).cuda().requires_grad_().T
    for ids in (inputs["ids"], torch.from_numpy(inputs["ids"]).pin_memory(), torch.from_numpy(inputs["ids"]).cuda()):
        outputs = model.run({"x": x, "ids": ids})
        shared = {name: torch.from_dlpack(tensor) for name, tensor in outputs.items()}
        assert shared["y"].is_cuda
        assert shared["y"].data_ptr() == outputs["y"].data_ptr()
        check({name: tensor.cpu().numpy() for name, tensor in shared.items()}, inputs)


def test_empty_gpu_tensors_work(torch, model):
    assert torch.from_dlpack(model.run({"x": torch.zeros(0, device="cuda")})["y"]).shape == (0,)


def test_without_a_stream_a_run_waits_for_torch(torch, model, late_input):
    assert (model.run({"x": late_input(3)})["y"].numpy() == -3).all()
    with torch.cuda.stream(torch.cuda.Stream()):
        assert (model.submit({"x": late_input(4)}, output_memory="host").result()["y"] == -4).all()


@pytest.mark.parametrize("kind", ["torch", "raw", "legacy", "per thread"])
def test_the_order_passes_from_producer_to_stream_to_consumer(torch, model, late_input, kind):
    producer, ours, consumer = (torch.cuda.Stream() for _ in range(3))
    stream = {"torch": ours, "raw": ours.cuda_stream, "legacy": 0, "per thread": 2}[kind]
    with torch.cuda.stream(producer):
        model.run({"x": torch.zeros(SIZE, device="cuda")}, stream=stream).wait()
        outputs = model.run({"x": late_input(5)}, stream=stream)
    assert not outputs.ready()
    with torch.cuda.stream(consumer):
        assert (torch.from_dlpack(outputs["y"]).cpu() == -5).all()


def test_an_output_is_not_reused_under_its_consumer(torch, model):
    with torch.cuda.stream(torch.cuda.Stream()):
        y = torch.from_dlpack(model.run({"x": np.full(SIZE, 6, np.float32)}, output_memory="device")["y"])
        torch.cuda._sleep(STALL_CYCLES)
        copy = y.clone()
        del y
        for _ in range(4):
            model.run({"x": np.zeros(SIZE, np.float32)}, output_memory="device")
        assert (copy.cpu() == -6).all()


def test_outputs_come_from_a_pool_that_yields_to_the_budget():
    runtime = laneway.Runtime("cuda", memory_budget="128MiB")
    model, x = runtime.load(NEGATE), runtime.device_empty(SIZE)
    x.copy_from(np.ones(SIZE, np.float32))
    assert len({model.run({"x": x})["y"].data_ptr() for _ in range(20)}) == 1
    runtime.device_empty(60 << 20, np.uint8)
    assert runtime.stats()["arena_bytes"] >= 60 << 20
    assert (model.run({"x": np.ones(4 << 20, np.float32)})["y"] == -1).all()
    runtime.device_empty(70 << 20, np.uint8)
    del x
    runtime.trim()
    assert runtime.stats()["tensor_bytes"] == 0


def test_pinned_tensors_are_ordered_on_the_stream(torch, model):
    x, y = torch.ones(SIZE).pin_memory(), model.runtime.pinned_empty(SIZE)
    stream = torch.cuda.Stream()
    model.run({"x": x}, out={"y": y}, stream=stream).wait()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(STALL_CYCLES)
    outputs = model.run({"x": x}, out={"y": y}, stream=stream)
    x.numpy().fill(7)  # seen only if the input was not staged
    assert not outputs.ready()
    outputs.wait()
    assert (y == -7).all()


def test_a_late_error_is_raised_by_wait_or_else_warned_of(torch):
    model = laneway.load(SCORER, device="cuda", precision="fp32")
    bad = request(0) | {"ids": torch.tensor([0, 2]).cuda()}
    stream = torch.cuda.Stream()
    with pytest.raises(laneway.InvalidInputError):
        model.run(bad, stream=stream).wait()
    model.run(bad, stream=stream)
    stream.synchronize()
    with pytest.warns(RuntimeWarning, match="earlier request"):
        model.runtime.trim()


def test_a_run_can_be_captured_in_a_torch_graph(torch, model):
    x, y, graph = torch.zeros(SIZE, device="cuda"), torch.empty(SIZE, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model.run({"x": x}, out={"y": y}, stream=torch.cuda.current_stream())
    for value in (8, 9):
        x.fill_(value)
        graph.replay()
        assert (y.cpu() == -value).all()


def test_cupy_arrays_and_streams_work(model):
    cupy = pytest.importorskip("cupy")
    x = np.arange(SIZE, dtype=np.float32)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        y = cupy.from_dlpack(model.run({"x": cupy.asarray(x)}, stream=stream)["y"])
        np.testing.assert_array_equal(y.get(), -x)
    del stream  # the output must keep it alive
    out = cupy.empty(SIZE, np.float32)
    assert model.run({"x": y}, out={"y": out})["y"] is out
    del y
    model.runtime.trim()
    np.testing.assert_array_equal(out.get(), x)


def test_warm_runs_make_no_pageable_or_synchronous_copy():
    command = [sys.executable, "-m", "bench.python_api", "--parts", "trace"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=240, cwd=Path(__file__).parents[2])
    assert result.returncode == 0, result.stdout + result.stderr
