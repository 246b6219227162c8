"""Times one layer on both sides, and checks that they agree."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree
from torch.utils.flop_counter import FlopCounterMode

import laneway
from bench.layers.layer import Layer

SECONDS = 0.04  # for each figure
TF32_TOLERANCE = 5e-3
TOLERANCE = 2e-4  # long sums are added in other orders


@dataclass(frozen=True)
class Timing:
    name: str
    ours: float  # seconds for a call and its wait
    theirs: float
    back_to_back: float  # ours without the wait, where the host keeps ahead of the GPU
    bytes: int  # of the inputs and outputs
    flops: int  # of matmuls and convolutions
    one_pass: bool
    error: float
    tolerance: float


def _median_seconds(call: Callable[[], object]) -> float:
    times: list[float] = []
    end = time.perf_counter() + SECONDS
    while len(times) < 4 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 4 :])


def _error(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    """The largest difference over the largest magnitude. Integers must be equal."""
    if ours.shape != theirs.shape:
        return float("inf")
    if not theirs.is_floating_point():
        return 0 if torch.equal(ours, theirs) else float("inf")
    return float(((ours - theirs).abs().max() / theirs.abs().max()).nan_to_num(float("inf")))


def measure(layer: Layer, model: laneway.Model, place: str) -> Timing:
    module, inputs = layer.build()
    module, inputs = module.to(place).requires_grad_(False), [x.to(place) for x in inputs]
    feeds = {port.name: inputs[int(port.name[1:])] for port in model.inputs}
    wait = torch.cuda.synchronize if place != "cpu" else lambda: None
    with FlopCounterMode(display=False) as counter:
        expected = _pytree.tree_leaves(module(*inputs))
    outputs = [torch.from_dlpack(y) for y in model.run(feeds).values()]
    error = max(_error(y, like) for y, like in zip(outputs, expected, strict=True))
    theirs = _median_seconds(lambda: (module(*inputs), wait()))
    ours = back_to_back = _median_seconds(lambda: model.run(feeds))
    if place != "cpu" and ours < 1e-3:
        calls = 16
        on_stream: dict[str, Any] = {"out": dict(zip((y.name for y in model.outputs), outputs, strict=True))}
        on_stream["stream"] = torch.cuda.Stream()
        back_to_back = _median_seconds(lambda: [model.run(feeds, **on_stream) for _ in range(calls)][-1].wait()) / calls
    flops = counter.get_total_flops()
    is_rounded = (flops > 0 or isinstance(module, torch.nn.RNNBase)) and expected[0].dtype == torch.float32
    moved = sum(x.nbytes for x in (*inputs, *expected))
    tolerance = TF32_TOLERANCE if is_rounded else TOLERANCE
    return Timing(layer.name, ours, theirs, min(ours, back_to_back), moved, flops, layer.one_pass, error, tolerance)
