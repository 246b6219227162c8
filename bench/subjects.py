"""Any of the project's models by name, as `laneway bench` takes it."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx

from bench.models import catalog, zoo
from bench.models.zoo import comparisons

CATALOG = catalog.FULL + catalog.SMALL
NAMES = (*CATALOG, *zoo.MODELS)

# Enough that no thread sends what its neighbour does, and few for the CPU to check.
DISTINCT_REQUESTS = 4


def path(name: str) -> Path:
    return catalog.path(name) if name in CATALOG else zoo.MODELS[name].path()


def path_for_ort(name: str, precision: str) -> Path:
    if precision != "fp16":
        return path(name)
    if name in CATALOG:
        return catalog.path(name, "fp16-fused" if "roberta" in name else "fp16")
    return zoo.MODELS[name].fp16_path()


def make(wanted: Iterable[tuple[str, str]]) -> None:
    """Makes the files for each name and precision, side by side. A failure shows when its model is asked for."""
    with ProcessPoolExecutor() as pool:
        for name, precision in dict.fromkeys(wanted):
            pool.submit(path_for_ort, name, precision)


def length_axis(name: str) -> str:
    """What the file of a model of text calls the length."""
    graph = onnx.load(path(name), load_external_data=False).graph
    return str(graph.input[0].type.tensor_type.shape.dim[1].dim_param)


@contextlib.contextmanager
def arguments(name: str, precision: str = "default", batch: int | None = None) -> Iterator[list[object]]:
    """The model and its precision. One of the zoo also gets realistic inputs, and its own way to compare outputs.

    With a `batch` there is only one such request, since the CPU takes long to check it.
    """
    words: list[object] = [path(name), "--precision", precision]
    if name in CATALOG:
        yield [*words, "--dim", f"batch={batch}"] if batch else words
        return
    entry, sizes = zoo.MODELS[name], {"batch": batch} if batch else {}
    if entry.comparison in ("detections", "rows"):
        words += ["--compare", "rows"]
    elif entry.parts in (comparisons.sigmoid_logits, comparisons.softmax_logits):
        # TF32 moves a probability that is near a tie by more than the usual tolerance, on ONNX Runtime too.
        words += ["--compare", "cosine", "--tolerance", 1e-3]
    else:
        words += ["--compare", entry.comparison, "--tolerance", entry.tolerance(precision)]
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(1 if batch else DISTINCT_REQUESTS):
            for position, (key, values) in enumerate(entry.feeds(seed, **sizes).items()):
                file = Path(folder) / f"{seed}-{position}.npy"
                np.save(file, values)
                words += ["--input", f"{key}={file}"]
        yield words
