"""A model's file on Laneway in fp16, and on ONNX Runtime's CPU provider as an oracle."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import torch

import laneway
from bench.capture import laneway_call
from bench.models.requests import Tensors
from bench.torch_peer.replays import Replays
from bench.torch_peer.subject import DISTINCT_ROWS, with_rows
from laneway._runtime import Precision

Inputs = Mapping[str, torch.Tensor]


def on_onnx_runtime(path: Path, requests: list[Tensors], batch: int) -> list[Tensors]:
    """For requests that repeat their first rows."""
    oracle = laneway.Runtime("cpu").load(path)
    return [with_rows(oracle.run(with_rows(tensors, min(batch, DISTINCT_ROWS))), batch) for tensors in requests]


def warmed(path: Path, device: str, requests: list[Inputs], precision: Precision = "fp16") -> Replays:
    model = laneway.Runtime(device).load(path, precision=precision)
    on_gpu = device.startswith("cuda")

    def run(inputs: Inputs) -> list[torch.Tensor]:
        return [torch.from_dlpack(y) for y in model.run(inputs).values()]

    model.warm({name: x.shape for name, x in requests[0].items()}, callers=1)
    # A run may find that a tensor overflows fp16, which changes the plan that is captured.
    outputs = [[torch.empty_like(y) for y in run(inputs)] for inputs in requests]
    model.warm({name: x.shape for name, x in requests[0].items()}, callers=1)
    names = [port.name for port in model.outputs]
    calls = [laneway_call(model, x, dict(zip(names, y, strict=True))) for x, y in zip(requests, outputs, strict=True)]
    try:
        return Replays(calls, on_gpu, capture=True)
    except laneway.Error:
        # A model whose host code needs a value from the GPU is refused under a capture.
        return Replays([partial(run, inputs) for inputs in requests], on_gpu, capture=False)
