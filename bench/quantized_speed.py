"""What `laneway.quantize` makes of seeded models: how long it takes, and their speed beside the originals' in fp16."""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import torch

import laneway
from bench.models import catalog, zoo
from bench.models.requests import Tensors, request
from bench.quantization import FOLDER
from bench.torch_peer.laneway_side import warmed
from laneway._runtime import Precision

SEQUENCE = 128
THREADS = 16
SECONDS = 0.5


def on_the_gpu(path: Path, precision: Precision, draw: Callable[[int, int], Tensors], batch: int) -> float:
    """As in `bench.torch_peer`."""
    requests = [{name: torch.from_numpy(x).cuda() for name, x in draw(seed, batch).items()} for seed in range(2)]
    return batch * warmed(path, "cuda", [*requests[: 1 if batch == 1 else 2]], precision).per_second(SECONDS)


def from_threads(path: Path | bytes, precision: Precision, draw: Callable[[int, int], Tensors], _: int) -> float:
    model, requests = laneway.Runtime("cuda").load(path, precision=precision), [draw(i, 1) for i in range(THREADS)]
    model.warm({name: x.shape for name, x in requests[0].items()}, callers=THREADS)

    def call(feeds: Tensors) -> float:
        start, count = time.perf_counter(), 0
        while (taken := time.perf_counter() - start) < 2 * SECONDS:
            model.run(feeds)
            count += 1
        return count / taken

    with ThreadPoolExecutor(THREADS) as pool:
        return float(np.sum(list(pool.map(call, requests))))


def only_copies(path: Path, feeds: Tensors) -> bytes:
    """A model with the same float32 input and output, and next to no work."""
    ((name, x),), (y,) = feeds.items(), laneway.load(path, device="cpu").run(feeds).values()
    file: bytes = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> copies (float{list(x.shape)} {name}) => (float{list(y.shape)} y)'
        f"{{ s = Constant<value_ints = {list(y.shape)}>() m = ReduceMax<keepdims = 0>({name}) y = Expand(m, s) }}"
    ).SerializeToString()
    return file


def measure(name: str, given: argparse.Namespace) -> None:
    entry = zoo.MODELS.get(name)
    source, output = entry.path() if entry else catalog.path(name), FOLDER / f"{name}.seeded.onnx"

    def draw(seed: int, batch: int) -> Tensors:
        return entry.feeds(seed) if entry else request(name, seed, batch, SEQUENCE)

    if not output.exists() or not given.reuse:
        samples, start = [draw(seed, 1) for seed in range(given.samples)], time.perf_counter()
        report = laneway.quantize(source, samples, output=output, tolerance=given.tolerance, progress=False)
        print(f"{name}, {given.samples} samples, in {time.perf_counter() - start:.0f} s: {report.summary}")
    rate = from_threads if entry else on_the_gpu
    for batch in [1] if entry else given.batches:
        narrow, wide = rate(output, "default", draw, batch), rate(source, "fp16", draw, batch)
        way = f"from {THREADS} threads" if entry else f"at batch {batch}, with data on the GPU"
        print(f"{name} {way}: {narrow:,.0f} a second, {narrow / wide:.2f} times fp16's {wide:,.0f}")
    if entry:
        print(f"its copies alone allow {from_threads(only_copies(source, draw(0, 1)), 'default', draw, 1):,.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.quantized_speed", description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet50", "roberta", "yolov8n"])
    parser.add_argument("--batches", type=int, nargs="*", default=[64, 1])
    parser.add_argument("--samples", type=int, default=128)
    parser.add_argument("--tolerance", type=float, default=0.05)
    parser.add_argument("--reuse", action="store_true", help="keep the files of an earlier run")
    given = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in given.models:
        measure(name, given)


if __name__ == "__main__":
    main()
