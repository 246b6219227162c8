"""Times one workload on the GPU alone, for Laneway and for each peer, and checks every output against float32."""

import contextlib
import math
import statistics
import time
import warnings
from dataclasses import dataclass

import torch

import laneway
from bench.capture import Call, Captured, laneway_call
from bench.kernels.workload import Tensors, Workload

SECONDS_OF_A_GRAPH = 1e-3
MOST_CALLS = 32
ROUNDS = 7


@dataclass(frozen=True)
class Timing:
    by: str
    seconds: float
    error: float


def _error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The largest difference over the largest magnitude, in the worst row: late rows of causal attention are small."""
    errors = (actual.float() - expected).abs().amax(-1) / expected.abs().amax(-1)
    return float(errors.nan_to_num(math.inf, math.inf).max())


def _set_libraries(as_oracle: bool) -> None:
    """The oracle must not round to TF32, and is not worth autotuning."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = not as_oracle
    torch.backends.cudnn.benchmark = not as_oracle


def _seconds_of_a_call(graph: Captured, on_gpu: bool) -> float:
    if not on_gpu:
        began = time.perf_counter()
        graph.replay()
        return (time.perf_counter() - began) / graph.calls
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    # The first replay hides the launch of the second.
    graph.replay()
    start.record(graph.stream)
    graph.replay()
    end.record(graph.stream)
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / graph.calls


def _capture(call: Call, on_gpu: bool, runs_before: int) -> Captured:
    single = Captured(call, on_gpu, runs_before)
    calls = min(MOST_CALLS, int(SECONDS_OF_A_GRAPH / _seconds_of_a_call(single, on_gpu)))
    return Captured(call, on_gpu, runs_before, calls) if on_gpu and calls > 1 else single


def measure(workload: Workload, model: laneway.Model, with_peers: bool) -> list[Timing]:
    """Laneway's, then those of the peers that take the workload, fastest first."""
    on_gpu = model.device.startswith("cuda")
    place = model.device if on_gpu else "cpu"
    inputs = workload.inputs(place)
    given: Tensors = inputs | {name: w.to(workload.dtype).to(place) for name, w in workload.weights().items()}
    _set_libraries(as_oracle=True)
    exact = {name: x.float() for name, x in given.items()}
    expected, of_peers = workload.expected(exact), workload.expected_of_peers(exact)
    y = torch.empty(expected.shape, dtype=workload.dtype, device=place)
    graphs = {"Laneway": _capture(laneway_call(model, inputs, {"y": y}), on_gpu, runs_before=0)}
    _set_libraries(as_oracle=False)
    # A back end that refuses also warns of each of its reasons.
    with warnings.catch_warnings(action="ignore"):
        for name, call in workload.peers(given).items() if with_peers else ():
            with contextlib.suppress(RuntimeError):
                graphs[name] = _capture(call, on_gpu, runs_before=1)
        # In turns, since the clock falls as the card heats.
        rounds = [[_seconds_of_a_call(graph, on_gpu) for graph in graphs.values()] for _ in range(ROUNDS)]
    wanted = [expected, *[expected if of_peers is None else of_peers] * (len(graphs) - 1)]
    ours, *theirs = (
        Timing(name, statistics.median(times), _error(graph.outputs[0], like))
        for (name, graph), times, like in zip(graphs.items(), zip(*rounds, strict=True), wanted, strict=True)
    )
    return [ours, *sorted(theirs, key=lambda timing: timing.seconds)]
