"""Times single layers of awkward shape beside eager PyTorch and the limits of the card, and checks their outputs."""

import argparse
import dataclasses
import json
import re
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch

import laneway
from bench import card
from bench.layers.catalog import LAYERS
from bench.layers.timing import Timing, measure

MOST_RATIO = 1.25
MOST_MEAN_RATIO = 0.7
LEAST_BYTES_TO_JUDGE = 32 << 20
LEAST_SHARE_OF_MEMORY_RATE = 0.5


def export(position: int, free_sizes: bool) -> bytes:
    torch.set_num_threads(1)
    return LAYERS[position].export(free_sizes)


def share_of_limit(timing: Timing, limits: dict[str, Any]) -> tuple[float, bool]:
    """Also whether that limit is the memory's."""
    moving = timing.bytes / limits["bytes_per_second"]
    computing = timing.flops / limits["flops_per_second"]["default"]
    return max(moving, computing) / timing.back_to_back, moving > computing


def misses(timing: Timing, limits: dict[str, Any]) -> Iterator[str]:
    share, is_bound_by_memory = share_of_limit(timing, limits)
    if timing.error > timing.tolerance:
        yield f"WRONG by {timing.error:.1e}"
    if timing.ours > MOST_RATIO * timing.theirs:
        yield "slower"
    is_judged = is_bound_by_memory and timing.one_pass and timing.bytes >= LEAST_BYTES_TO_JUDGE
    if is_judged and share < LEAST_SHARE_OF_MEMORY_RATE:
        yield "under half of the memory's rate"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.layers", description=__doc__)
    parser.add_argument("--only", type=re.compile, default="", metavar="PATTERN", help="of the layers' names")
    parser.add_argument("--free-sizes", action="store_true", help="export every axis of the inputs as free")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--json", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    chosen = [position for position, layer in enumerate(LAYERS) if arguments.only.search(layer.name)]
    if not chosen:
        parser.error("no layer has such a name")

    def load(file: bytes, position: int) -> laneway.Model:
        model = runtime.load(file, fallback=False)
        model.warm({port.name: shapes[position][int(port.name[1:])] for port in model.inputs}, callers=1)
        return model

    shapes = {at: [tuple(x().shape) if callable(x) else x for x in LAYERS[at].inputs] for at in chosen}
    # The exporters fork before CUDA starts. The tuner times one kernel at a time, however many models warm.
    with ProcessPoolExecutor() as exporters, ThreadPoolExecutor(8) as loaders:
        files = [exporters.submit(partial(export, position, arguments.free_sizes)) for position in chosen]
        runtime = laneway.Runtime(arguments.device)
        models = [loaders.submit(lambda f, at: load(f.result(), at), *pair) for pair in zip(files, chosen, strict=True)]
    limits = card.prepare(arguments.device)()
    print(f"{'layer':36} {'ours, us':>9} {'PyTorch':>9} {'ratio':>6} {'on GPU':>8} {'of limit':>8}")
    timings, missed = [], 0
    for position, model in zip(chosen, models, strict=True):
        try:
            timing = measure(LAYERS[position], model.result(), arguments.device if limits["gpu"] else "cpu")
        except (laneway.Error, RuntimeError) as error:
            print(f"{LAYERS[position].name:36} FAILED: {' '.join(str(error).split())}")
            missed += 1
            continue
        timings.append(timing)
        notes = list(misses(timing, limits))
        missed += bool(notes)
        times = f"{timing.ours * 1e6:9.0f} {timing.theirs * 1e6:9.0f} {timing.ours / timing.theirs:6.2f}"
        on_gpu = f"{timing.back_to_back * 1e6:8.0f} {share_of_limit(timing, limits)[0]:8.0%}"
        print(f"{timing.name:36} {times} {on_gpu}  {', '.join(notes)}".rstrip())
    mean = statistics.geometric_mean([timing.ours / timing.theirs for timing in timings] or [float("inf")])
    print(
        f"{missed} of {len(chosen)} layers miss a goal. In the geometric mean, they take {mean:.2f} of PyTorch's time."
    )
    if arguments.json:
        arguments.json.write_text(json.dumps(limits | {"layers": list(map(dataclasses.asdict, timings))}, indent=1))
    return 1 if missed or mean > MOST_MEAN_RATIO else 0


if __name__ == "__main__":
    sys.exit(main())
