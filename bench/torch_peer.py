"""Throughput at a large batch in fp16 with data on the GPU: Laneway's Python package, and torch.compile.

Each side is captured in a CUDA graph on each of two streams, and the graphs are replayed. Without a GPU nothing is
compiled or captured, which only shows that the rest works.
"""

import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.optimization import fuse

import laneway
from bench.companion import Measure, serve
from bench.models import catalog
from bench.models.export import architecture
from bench.models.requests import FIRST_WORD_TOKEN, Tensors, request

STREAMS = 2
REPLAYS_BETWEEN_WAITS = 20

Call = Callable[[], Any]  # gives the output


class Replays:
    def __init__(self, calls: list[Call], on_gpu: bool, runs_before_capture: int = 0) -> None:
        self._calls = calls  # they hold the memory that the graphs name
        self._on_gpu = on_gpu
        self._outputs: list[Any] = []
        self._replays = [self._capture(call, runs_before_capture) for call in calls]

    def _capture(self, call: Call, runs_before: int) -> Callable[[], object]:
        if not self._on_gpu:
            self._outputs.append(call())
            return call
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(runs_before):
                call()
        with torch.cuda.graph(graph, stream=stream):
            self._outputs.append(call())
        # Only a replay can now make it right.
        self._outputs[-1].zero_()
        torch.cuda.synchronize()

        def replay() -> None:
            with torch.cuda.stream(stream):
                graph.replay()

        return replay

    def per_second(self, seconds: float) -> float:
        """After half as long to warm up."""
        for duration in (seconds / 2, seconds):
            start, count = time.perf_counter(), 0
            while time.perf_counter() - start < duration:
                for replay in self._replays * (REPLAYS_BETWEEN_WAITS if self._on_gpu else 1):
                    replay()
                    count += 1
                if self._on_gpu:
                    torch.cuda.synchronize()
        return count / (time.perf_counter() - start)

    def error(self, expected: list[Any]) -> float | None:
        """The largest error over the largest magnitude; None where that is not a number."""
        actual, wanted = (np.stack([y.float().cpu().numpy() for y in side]) for side in (self._outputs, expected))
        error = float(np.abs(actual - wanted).max() / np.abs(wanted).max())
        return error if np.isfinite(error) else None


def torch_calls(name: str, requests: list[Tensors], on_gpu: bool) -> tuple[list[Call], list[Any]]:
    """And the outputs without compiling. Torch gets every advantage: no mask, and images in fp16 and channels last."""
    place: dict[str, Any] = {"device": "cuda", "dtype": torch.float16} if on_gpu else {"device": "cpu"}
    module = architecture(name).module.eval()
    if name.startswith("resnet50"):
        place["memory_format"] = torch.channels_last
        module = fuse(module)
    module = module.to(**place)
    is_text = "input_ids" in requests[0]
    inputs = [torch.from_numpy(tensors["input_ids" if is_text else "x"]) for tensors in requests]
    inputs = [x.to(place["device"]) if is_text else x.to(**place) for x in inputs]

    def forward(x: Any) -> Any:
        return module(input_ids=x).logits if is_text else module(x)

    compiled = torch.compile(forward, dynamic=False, disable=not on_gpu)

    def call_with(x: Any) -> Call:
        return lambda: compiled(x)

    return [call_with(x) for x in inputs], [forward(x) for x in inputs]


def laneway_calls(name: str, requests: list[Tensors], device: str) -> tuple[list[Call], list[Any]]:
    """And the outputs of ONNX Runtime's CPU provider."""
    on_gpu = device.startswith("cuda")
    oracle = laneway.Runtime("cpu").load(catalog.path(name))
    expected = [torch.from_numpy(oracle.run(tensors)["y"].copy()) for tensors in requests]
    model = laneway.Runtime(device).load(catalog.path(name), precision="fp16")
    model.warm({key: values.shape for key, values in requests[0].items()}, callers=1)

    def call_with(tensors: Tensors) -> Call:
        place = "cuda" if on_gpu else "cpu"
        inputs = {key: torch.from_numpy(values).to(place) for key, values in tensors.items()}
        y = torch.empty_like(expected[0], device=place)

        def call() -> Any:
            model.run(inputs, out={"y": y}, stream=torch.cuda.current_stream() if on_gpu else None)
            return y

        return call

    return [call_with(tensors) for tensors in requests], expected


def prepare(device: str, name: str, batch: str, sequence: str, seconds: str) -> Measure:
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    if on_gpu := device.startswith("cuda"):
        torch.cuda.set_device(int(device.partition(":")[2] or 0))
    requests = [request(name, seed, int(batch), int(sequence)) for seed in range(STREAMS)]
    for tensors in (tensors for tensors in requests if "input_ids" in tensors):
        tensors["input_ids"][tensors["attention_mask"] == 0] = FIRST_WORD_TOKEN
        tensors["attention_mask"][...] = 1
    their_calls, uncompiled = torch_calls(name, requests, on_gpu)
    theirs = Replays(their_calls, on_gpu, runs_before_capture=3)

    def figures(replays: Replays, expected: list[Any]) -> dict[str, float | None]:
        rate = replays.per_second(float(seconds)) * int(batch)
        return {"items_per_second": rate, "largest_error": replays.error(expected)}

    def measure() -> dict[str, Any]:
        our_calls, expected = laneway_calls(name, requests, device)
        ours = Replays(our_calls, on_gpu)
        return {
            "device": device,
            "gpu": {"name": torch.cuda.get_device_name()} if on_gpu else None,
            "torch_version": torch.__version__,
            "batch": int(batch),
            "torch": figures(theirs, uncompiled),
            "laneway": figures(ours, expected),
        }

    return measure


if __name__ == "__main__":
    serve(prepare)
