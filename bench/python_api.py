"""Measures the Python package against the C++ API, the card's copy rate and ONNX Runtime, and gives a verdict on each.

The C++ figures and ONNX Runtime's come from `laneway bench`, right before Python's. ONNX Runtime is the library that
LANEWAY_ORT_CUDA_LIBRARY names, through its C API.
"""

import argparse
import functools
import itertools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx.parser

import laneway
from bench.bare_copies import BareCopies
from bench.command import Laneway
from bench.copy_trace import copy_trace
from bench.models import catalog
from bench.models.requests import Tensors, request
from bench.verdicts import Verdicts, announce

THREADS = 16
TOLERANCE = 1e-2  # of the default precision

TINY = "tiny (float[batch, 16] x) => (float[batch, 16] y) { y = Neg(x) }"

NEGATE = "negate (float[n] x) => (float[n] y) { y = Neg(x) }"
TORCH_TARGETS = {"1 KiB": (1 << 8, 35), "128 MiB": (1 << 25, 125)}  # elements and microseconds

# The sizes of a detector's batch of four, 19.7 MB in and 11.3 MB out, with next to no work between them.
WIDE = """
    wide (float[batch, 3, 640, 640] x) => (float[batch, 84, 8400] y)
    <int64[2] flat = {0, -1}, int64[1] zero = {0}, int64[1] one = {1}, int64[1] end = {705600},
     int64[3] boxes = {0, 84, 8400}> {
        rows = Reshape(x, flat)
        part = Slice(rows, zero, end, one)
        negated = Neg(part)
        y = Reshape(negated, boxes)
    }"""
WIDE_IN, WIDE_OUT = (4, 3, 640, 640), (4, 84, 8400)


class Bench:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.device: str = arguments.device
        self.seconds: float = arguments.seconds
        self.models: list[str] = arguments.models
        self.folder = folder
        program = Path(laneway.__file__).parent / "bin" / "laneway"
        self.command = Laneway(program, self.device, os.environ.get("LANEWAY_ORT_CUDA_LIBRARY"), verbose=False)

    def throughput(self) -> Verdicts:
        for name in self.models:
            path = catalog.path(name)
            cpp = self._in_cpp(path, "--threads", str(THREADS))["laneway"]["items_per_second"]
            requests = [request(name, seed, 1, 128) for seed in range(2 * THREADS)]
            expected = _on_cpu(path, requests)
            model = laneway.Runtime(self.device).load(path)
            model.warm({key: array.shape for key, array in requests[0].items()}, callers=len(requests))
            for label, way in ((f"{THREADS} threads", _from_threads), ("map", _with_map)):
                way(model, requests, self.seconds / 2)
                rate, latest = way(model, requests, self.seconds)
                error = max(_error(outputs, expected[index]) for index, outputs in latest.items())
                yield (
                    f"{name}, {label}: {rate:,.0f}/s, {rate / cpp:.0%} of C++'s {cpp:,.0f}/s (target 80%); "
                    f"largest error {error:.1e}",
                    rate >= 0.8 * cpp and error <= TOLERANCE,
                )

    def overhead(self) -> Verdicts:
        path = self._save("tiny", TINY)
        cpp = self._in_cpp(path, "--threads", "1")["laneway"]["p50_ms"] * 1e3
        model, inputs = laneway.Runtime(self.device).load(path), {"x": np.ones((1, 16), np.float32)}
        model.warm({"x": (1, 16)}, callers=1)
        python = self._median(lambda: model.run(inputs)) * 1e6
        np.testing.assert_array_equal(model.run(inputs)["y"], -inputs["x"])
        yield f"a call: {python:.1f} µs, {python - cpp:+.1f} µs on C++'s {cpp:.1f} µs (target +15)", python - cpp <= 15

    def torch(self) -> Verdicts:
        import torch

        def negate(x: torch.Tensor, y: torch.Tensor) -> None:
            torch.neg(x, out=y)
            current.synchronize()

        current, stream = torch.cuda.current_stream(), torch.cuda.Stream()
        model = laneway.Runtime(self.device).load(self._save("negate", NEGATE))
        for label, (count, target) in TORCH_TARGETS.items():
            x, y = torch.randn(count, device=self.device), torch.empty(count, device=self.device)
            model.warm({"x": (count,)}, callers=1)
            own = self._median(functools.partial(negate, x, y)) * 1e6
            for on_stream, out in itertools.product((None, stream), (None, {"y": y})):
                run = functools.partial(_run_and_wait, model, {"x": x}, out, on_stream)
                ours = self._median(run) * 1e6
                y.zero_()
                way = ("run" if on_stream is None else "on a stream") + ("" if out is None else " with out=")
                yield (
                    f"torch tensors of {label}, {way}: {ours:.1f} µs, and torch takes {own:.1f} (target {target})",
                    ours <= target and torch.equal(torch.from_dlpack(run()["y"]), -x),
                )

    def pinned(self) -> Verdicts:
        model, ordinary, expected = self._wide()
        x, y = model.runtime.pinned_empty(WIDE_IN), model.runtime.pinned_empty(WIDE_OUT)
        x[...] = ordinary
        copies = self._median(BareCopies(model.runtime, x, y).up_and_down)
        y.fill(0)
        seconds = self._median(lambda: model.run({"x": x}, out={"y": y}))
        np.testing.assert_array_equal(y, expected)
        rate, bare_rate = ((x.nbytes + y.nbytes) / taken / 1e9 for taken in (seconds, copies))
        yield (
            f"pinned arrays: {seconds * 1e3:.3f} ms, {rate:.1f} GB/s, {rate / bare_rate:.0%} of bare pinned copies' "
            f"{bare_rate:.1f} GB/s (target 90%)",
            rate >= 0.9 * bare_rate,
        )

    def ordinary(self) -> Verdicts:
        if not self.command.ort:
            raise RuntimeError("name a CUDA build of ONNX Runtime in LANEWAY_ORT_CUDA_LIBRARY")
        path = self._save("wide", WIDE)
        ort = self._in_cpp(path, "--threads", "1", "--dim", "batch=4", against=("--setups", "shared"))["shared"][
            "p50_ms"
        ]
        model, x, expected = self._wide()
        ours = self._median(lambda: model.run({"x": x})) * 1e3
        np.testing.assert_array_equal(model.run({"x": x})["y"], expected)
        yield (
            f"ordinary arrays: {ours:.3f} ms, {ort / ours:.2f} times as fast as ORT's {ort:.3f} ms (target 1.5)",
            ort >= 1.5 * ours,
        )

    def trace(self) -> Verdicts:
        model, x, _ = self._wide()
        pinned_x, y = model.runtime.pinned_empty(WIDE_IN), np.empty(WIDE_OUT, np.float32)
        pinned_y = model.runtime.pinned_empty(WIDE_OUT)
        tiny, rows = model.runtime.load(self._save("tiny", TINY)), [{"x": np.ones((1, 16), np.float32)}] * 64
        tiny.warm({"x": (1, 16)}, callers=32)

        def runs() -> None:
            for _ in range(10):
                model.run({"x": x})
                model.run({"x": x}, out={"y": y})
                model.run({"x": pinned_x}, out={"y": pinned_y})
                tiny.run(rows[0])
                list(tiny.map(rows))

        for _ in range(3):
            runs()
        trace = copy_trace()
        control = trace.watch(BareCopies(model.runtime, x, y).down_synchronously)
        if not any(copy.is_pageable and copy.is_synchronous for copy in control):
            raise RuntimeError(f"the trace missed a pageable, synchronous copy: {control}")
        copies = trace.watch(runs)
        pageable, synchronous = sum(c.is_pageable for c in copies), sum(c.is_synchronous for c in copies)
        moved = sum(copy.size for copy in copies)
        yield (
            f"CUPTI, warm runs: {len(copies)} copies of {moved / 1e6:,.0f} MB, {pageable} pageable, "
            f"{synchronous} synchronous (target 0)",
            moved >= 30 * (x.nbytes + y.nbytes) and pageable == synchronous == 0,
        )

    def _save(self, name: str, graph: str) -> Path:
        path = self.folder / f"{name}.onnx"
        onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}'), path)
        return path

    def _wide(self) -> tuple[laneway.Model, Any, Any]:
        model = laneway.Runtime(self.device).load(self._save("wide", WIDE))
        model.warm({"x": WIDE_IN}, callers=1)
        x = np.random.default_rng(0).standard_normal(WIDE_IN, np.float32)
        return model, x, -x.reshape(4, -1)[:, : 84 * 8400].reshape(WIDE_OUT)

    def _in_cpp(self, model: Path, *options: str, against: tuple[str, ...] | None = None) -> dict[str, Any]:
        run = self.command.bench(model, *options, "--seconds", self.seconds, against=against)
        if not run["ok"]:
            raise RuntimeError(f"laneway bench failed: {[result['error'] for result in run['results']]}")
        return {result["side"]: result for result in run["results"]}

    def _median(self, action: Callable[[], object]) -> float:
        """In seconds, after as long again to warm up."""
        for _ in range(2):
            marks = [time.perf_counter()]
            while marks[-1] - marks[0] < self.seconds / 2:
                action()
                marks.append(time.perf_counter())
        return statistics.median(end - start for start, end in itertools.pairwise(marks))


def _run_and_wait(model: laneway.Model, inputs: Tensors, out: Tensors | None, stream: Any) -> Tensors:
    if stream is None:
        return model.run(inputs, out=out)
    outputs = model.run(inputs, out=out, stream=stream)
    outputs.wait()
    return cast(Tensors, outputs)


def _from_threads(model: laneway.Model, requests: list[Tensors], seconds: float) -> tuple[float, dict[int, Tensors]]:
    """Requests a second, and the latest outputs of each request."""
    latest = {}
    start = time.perf_counter()

    def call(thread: int) -> int:
        for count, index in enumerate(itertools.cycle(range(thread, len(requests), THREADS))):
            if time.perf_counter() - start > seconds:
                return count
            latest[index] = model.run(requests[index])
        raise AssertionError("every thread has requests")

    with ThreadPoolExecutor(THREADS) as pool:
        total = sum(pool.map(call, range(THREADS)))
    return total / (time.perf_counter() - start), latest


def _with_map(model: laneway.Model, requests: list[Tensors], seconds: float) -> tuple[float, dict[int, Tensors]]:
    latest, total = {}, 0
    start = time.perf_counter()
    source = itertools.takewhile(lambda _: time.perf_counter() - start <= seconds, itertools.cycle(requests))
    for outputs in model.map(source):
        latest[total % len(requests)] = outputs
        total += 1
    return total / (time.perf_counter() - start), latest


def _on_cpu(path: Path, requests: list[Tensors]) -> list[Tensors]:
    model = laneway.Runtime("cpu").load(path)
    return [model.run(inputs) for inputs in requests]


def _error(outputs: Tensors, expected: Tensors) -> float:
    errors = [np.abs(outputs[name] - wanted).max() / np.abs(wanted).max() for name, wanted in expected.items()]
    return float(np.nan_to_num(errors, nan=np.inf).max())


def main() -> int:
    # The trace comes last, since CUPTI slows every later call.
    parts = ("overhead", "torch", "pinned", "ordinary", "throughput", "trace")
    parser = argparse.ArgumentParser(prog="python -m bench.python_api", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--models", nargs="+", choices=catalog.FULL + catalog.SMALL, default=("resnet50", "roberta"))
    parser.add_argument("--seconds", type=float, default=1.5)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments, Path(folder))
        return announce({part: getattr(bench, part)() for part in arguments.parts})


if __name__ == "__main__":
    sys.exit(main())
