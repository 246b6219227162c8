"""Calls that are captured in a CUDA graph, so that timing them leaves the host out."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils import _pytree

import laneway

Call = Callable[[], Any]  # gives its output, or several


def laneway_call(model: laneway.Model, inputs: Mapping[str, torch.Tensor], out: dict[str, torch.Tensor]) -> Call:
    """On PyTorch's current stream."""
    on_gpu = model.device.startswith("cuda")

    def call() -> list[torch.Tensor]:
        model.run(inputs, out=out, stream=torch.cuda.current_stream() if on_gpu else None)
        return list(out.values())

    return call


class Captured:
    """`calls` calls in a row, on a stream of their own. Without a GPU nothing is captured, and a replay makes them."""

    def __init__(self, call: Call, on_gpu: bool, runs_before: int = 0, calls: int = 1) -> None:
        self._call = call  # it holds the memory that the graph names
        self._graph = torch.cuda.CUDAGraph() if on_gpu else None
        self.calls = calls
        self.outputs: list[torch.Tensor] = []
        if self._graph is None:
            self._make_calls()
            return
        self.stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            for _ in range(runs_before):
                call()
            with torch.cuda.graph(self._graph, stream=self.stream, capture_error_mode="thread_local"):
                self._make_calls()
        # Only a replay can now make them right.
        for output in self.outputs:
            output.zero_()
        torch.cuda.synchronize()

    def _make_calls(self) -> None:
        for _ in range(self.calls):
            self.outputs = _pytree.tree_leaves(self._call())

    def replay(self) -> None:
        """Does not wait for the GPU."""
        if self._graph is None:
            self._make_calls()
            return
        with torch.cuda.stream(self.stream):
            self._graph.replay()
