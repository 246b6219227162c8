"""One side of a comparison: a call for each stream, repeated for a time."""

import time
from collections.abc import Sequence

import torch

from bench.capture import Call, Captured

SECONDS_BETWEEN_WAITS = 0.04


class Replays:
    """Of CUDA graphs if `capture`, and otherwise of the calls themselves."""

    def __init__(self, calls: Sequence[Call], on_gpu: bool, capture: bool, runs_before_capture: int = 0) -> None:
        self.is_captured = on_gpu and capture
        self._wait = torch.cuda.synchronize if on_gpu else lambda: None
        self._graphs = [Captured(call, self.is_captured, runs_before_capture) for call in calls]

    def _seconds(self, rounds: int) -> float:
        start = time.perf_counter()
        for graph in self._graphs * rounds:
            graph.replay()
        self._wait()
        return time.perf_counter() - start

    def outputs(self) -> list[list[torch.Tensor]]:
        """Of each call, once they have run side by side."""
        self._seconds(2)
        return [graph.outputs for graph in self._graphs]

    def per_second(self, seconds: float) -> float:
        """After half as long to warm up."""
        rounds = 1
        for duration in (seconds / 2, seconds):
            elapsed, count = 0.0, 0
            while elapsed < duration:
                elapsed, count = elapsed + self._seconds(rounds), count + rounds
                rounds = max(1, int(SECONDS_BETWEEN_WAITS * count / elapsed))
        return count * len(self._graphs) / elapsed
