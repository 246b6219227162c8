"""Measures detect_and_classify against the same program in OpenCV, NumPy and ONNX Runtime, and gives verdicts.

Both find objects in 1080p frames with YOLOv8n and classify their crops with ResNet-50, from ordinary host memory to
ordinary host memory. ONNX Runtime is the library that LANEWAY_ORT_CUDA_LIBRARY names, in a process of its own, with one
session of each model for all threads. It runs twice: as it is usually written, and with the crops padded to a fixed
batch, which spares it planning for each count. The verdicts are against the faster.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import laneway
from bench.copy_trace import copy_trace
from bench.models import catalog, zoo
from bench.ort_session import OrtSession
from bench.usual_program import Array, Program, Session, overlaps
from bench.utilisation import Utilisation
from bench.verdicts import Verdicts, announce

THREADS = 16
CROPS = 25
FIXED_BATCH = 32
FRAMES_WITH_LABELS_CHECKED = 3

# TF32 moves scores across the threshold, and swaps boxes and labels that are all but tied.
CLEAR_SCORE = 0.253
LEAST_MATCHED = 0.95
TIE = 0.03

Outputs = dict[str, Array]


@dataclass(frozen=True)
class Setup:
    detector: Path
    classifier: Path
    frames: list[Array]
    device: str
    seconds: float

    @property
    def is_on_gpu(self) -> bool:
        return self.device.startswith("cuda")


@dataclass
class Timing:
    rate: float = 0
    busy: float = float("nan")
    latencies: list[float] = field(default_factory=list)
    latest: dict[int, Outputs] = field(default_factory=dict)

    def __str__(self) -> str:
        text = f"{self.rate:,.1f} frames/s" + ("" if np.isnan(self.busy) else f", GPU {self.busy:.0%} busy")
        if not self.latencies:
            return text
        return text + ", p50 {:.2f} ms, p99 {:.2f} ms".format(*np.percentile(self.latencies, (50, 99)) * 1e3)


Way = Callable[[Timing, float], int]


def timed(setup: Setup, way: Way) -> Timing:
    """`way` works until the time that it is given, and says how many frames it did."""
    way(Timing(), time.perf_counter() + setup.seconds / 2)
    timing, gpu = Timing(), None
    try:
        gpu = Utilisation(int(setup.device.partition(":")[2] or 0)) if setup.is_on_gpu else None
    except OSError as error:
        print(error, file=sys.stderr)
    with gpu.watching() if gpu else contextlib.nullcontext():
        start = time.perf_counter()
        timing.rate = way(timing, start + setup.seconds) / (time.perf_counter() - start)
    timing.busy = gpu.share() if gpu else timing.busy
    return timing


def from_threads(setup: Setup, process: Callable[[Array], Outputs], threads: int) -> Way:
    def way(timing: Timing, end: float) -> int:
        def call(thread: int) -> None:
            for turn in itertools.count(thread):
                index, start = turn % len(setup.frames), time.perf_counter()
                timing.latest[index] = process(setup.frames[index])
                timing.latencies.append(time.perf_counter() - start)
                if time.perf_counter() > end:
                    return

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(call, range(threads)))
        return len(timing.latencies)

    return way


def with_map(setup: Setup, pipeline: laneway.Pipeline) -> Way:
    def way(timing: Timing, end: float) -> int:
        frames = itertools.takewhile(lambda _: time.perf_counter() < end, itertools.cycle(setup.frames))
        count = 0
        for outputs in pipeline.map({"frame": frame} for frame in frames):
            timing.latest[count % len(setup.frames)] = outputs
            count += 1
        return count

    return way


def ort_program(setup: Setup, library: str, on_gpu: bool) -> Program:
    return Program(
        OrtSession(library, setup.detector, ("images", "output0"), (84, 8400), on_gpu),
        OrtSession(library, setup.classifier, ("x", "y"), (1000,), on_gpu),
    )


def with_fixed_batch(classifier: Session) -> Session:
    def run(pixels: Array) -> list[Array]:
        padded = np.zeros((-(-len(pixels) // FIXED_BATCH), FIXED_BATCH, *pixels.shape[1:]), np.float32)
        padded.reshape(-1, *pixels.shape[1:])[: len(pixels)] = pixels
        return [np.concatenate([classifier(batch)[0] for batch in padded])[: len(pixels)]]

    return run


def time_ort(setup: Setup, library: str) -> dict[tuple[str, int], Timing]:
    usual = ort_program(setup, library, setup.is_on_gpu)
    timings = {}
    for name, program in (
        ("as usual", usual),
        ("fixed batch", Program(usual.detector, with_fixed_batch(usual.classifier))),
    ):
        for frame in setup.frames:
            program(frame)
        for threads in (1, THREADS):
            timings[name, threads] = timed(setup, from_threads(setup, program, threads))
    return timings


class Oracle:
    """The usual program on the CPU. Of twice as many frames, it picks those whose counts are nearest to CROPS."""

    def __init__(self, detector_path: Path, classifier_path: Path, frame_count: int) -> None:
        cpu = laneway.Runtime("cpu")
        detector, classifier = cpu.load(detector_path), cpu.load(classifier_path)
        self._program = Program(
            lambda pixels: [detector.run({"images": pixels})["output0"]],
            lambda pixels: [classifier.run({"x": pixels})["y"]],
        )
        with ThreadPoolExecutor() as pool:
            frames = list(pool.map(lambda seed: zoo.feeds.scene(seed, 1080, 1920), range(2 * frame_count)))
        found = [self._program.detect(frame) for frame in frames]
        picked = sorted(np.argsort([abs(len(objects["boxes"]) - CROPS) for objects in found])[:frame_count])
        self.frames, self.found = [frames[index] for index in picked], [found[index] for index in picked]

    def judge(self, timing: Timing) -> tuple[str, bool]:
        matched = total = 0
        for index, outputs in timing.latest.items():
            expected = self.found[index]
            is_same = overlaps(outputs["boxes"], expected["boxes"]) >= 0.99
            is_same |= np.abs(outputs["boxes"][:, None] - expected["boxes"]).max(2) < 0.1  # also without an area
            is_same &= outputs["classes"][:, None] == expected["classes"]
            missing = ~is_same.any(0) & (expected["scores"] > CLEAR_SCORE)
            extra = ~is_same.any(1) & (outputs["scores"] > CLEAR_SCORE)
            matched += int(is_same.any(0).sum())
            total += int(is_same.any(0).sum() + max(missing.sum(), extra.sum()))
        right: list[bool] = []
        for index, outputs in sorted(timing.latest.items())[:FRAMES_WITH_LABELS_CHECKED]:
            shares = self._program.classify(self.frames[index], outputs["boxes"])
            chosen = np.take_along_axis(shares, outputs["labels"], 1)[:, 0]
            is_close = np.abs(outputs["label_scores"][:, 0] / chosen - 1) <= TIE
            right += list(is_close & (chosen >= (1 - TIE) * shares.max(1)))
        return (
            f"{matched} of {total} boxes and {sum(right)} of {len(right)} labels agree",
            matched >= LEAST_MATCHED * total > 0 and sum(right) >= LEAST_MATCHED * len(right) > 0,
        )


def bytes_copied(setup: Setup, pipeline: laneway.Pipeline) -> Verdicts:
    copies = copy_trace().watch(lambda: list(pipeline.map({"frame": frame} for frame in setup.frames)))
    over_bus = sum(copy.size for copy in copies if copy.crosses_bus) / len(setup.frames)
    within = sum(copy.size for copy in copies if not copy.crosses_bus) / len(setup.frames)
    ratio = over_bus / setup.frames[0].nbytes
    yield (
        f"{over_bus:,.0f} bytes a frame to and from the GPU, {ratio:.3f} times its size (target 1.05); "
        f"{sum(copy.is_pageable for copy in copies)} pageable copies; {within / 1e6:.0f} MB within the GPU",
        1 <= ratio <= 1.05,
    )


def measure(setup: Setup, oracle: Oracle, library: str | None) -> Verdicts:
    theirs: dict[tuple[str, int], Timing] = {}
    if library:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                theirs = process.submit(time_ort, setup, library).result()
            except (RuntimeError, OSError) as error:
                yield f"ONNX Runtime failed: {error}", False
    else:
        yield "no comparison: name a CUDA build of ONNX Runtime in LANEWAY_ORT_CUDA_LIBRARY", False

    runtime, start = laneway.Runtime(setup.device), time.perf_counter()
    pipeline = laneway.pipelines.detect_and_classify(
        runtime.load(setup.detector), runtime.load(setup.classifier), classifier_size=224
    )
    pipeline.warm({"frame": setup.frames[0].shape}, callers=32)
    print(f"loading and warming took {time.perf_counter() - start:.1f} s", flush=True)
    ours = {
        "1 thread, run": timed(setup, from_threads(setup, lambda frame: pipeline.run({"frame": frame}), 1)),
        "1 thread, map": timed(setup, with_map(setup, pipeline)),
        f"{THREADS} threads": timed(setup, from_threads(setup, lambda frame: pipeline.run({"frame": frame}), THREADS)),
    }
    stats = runtime.stats()
    print(f"peak device memory {stats['peak_device_bytes'] >> 20:,} MiB, {stats['graphs']} graphs", flush=True)

    counts = [len(found["boxes"]) for found in oracle.found]
    print(f"{min(counts)} to {max(counts)} crops a frame, {statistics.mean(counts):.1f} on average", flush=True)
    sides = {f"ORT {name}, {threads} thread{'s' * (threads > 1)}": timing for (name, threads), timing in theirs.items()}
    for label, timing in (sides | {f"Laneway, {way}": timing for way, timing in ours.items()}).items():
        agreement, agrees = oracle.judge(timing)
        yield f"{label}: {timing}; {agreement}", agrees
    for (way, timing), threads, target in zip(ours.items(), (1, 1, THREADS), (5, 5, 2), strict=True):
        if best := max((other.rate for (_, count), other in theirs.items() if count == threads), default=0):
            yield (
                f"{way}: {timing.rate / best:.1f} times ORT's frames a second (target {target})",
                timing.rate >= target * best,
            )
    if setup.is_on_gpu:
        busy = ours["1 thread, map"].busy
        yield f"one Python thread keeps the GPU {busy:.0%} busy (target 85%)", busy >= 0.85
        # Last, since CUPTI slows every later call.
        yield from bytes_copied(setup, pipeline)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.pipeline", description=__doc__)
    parser.add_argument(
        "--seconds", type=float, default=1.8, help="for each figure; over 1 to read the GPU's busy share"
    )
    parser.add_argument("--frames", type=int, default=THREADS)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()

    models = zoo.MODELS["yolov8n"].path(), catalog.path("resnet50")
    oracle = Oracle(*models, arguments.frames)
    setup = Setup(*models, oracle.frames, arguments.device, arguments.seconds)
    return announce({"pipeline": measure(setup, oracle, os.environ.get("LANEWAY_ORT_CUDA_LIBRARY"))})


if __name__ == "__main__":
    sys.exit(main())
