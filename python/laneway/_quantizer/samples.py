"""The requests that a model is calibrated and checked on."""

import os
import random
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import laneway

Tensors = dict[str, NDArray[Any]]

LEAST_SAMPLES = 8
_HELD_OUT_SHARE = 4  # one in so many


@dataclass(frozen=True)
class Sample:
    name: str
    feeds: Tensors
    expected: Tensors  # in float32


def _read(path: Path) -> Tensors:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return {name: arrays[name] for name in arrays.files}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise laneway.FileError(f"{path} is not as numpy.savez(path, NAME=array) writes it: {error}") from None


def read_requests(given: str | os.PathLike[str] | Iterable[Mapping[str, Any]]) -> dict[str, Tensors]:
    if isinstance(given, str | os.PathLike):
        if not Path(given).is_dir():
            raise laneway.FileError(f"{given} is no folder; expected one with a .npz file for each request")
        # macOS leaves hidden twins of files that it copies.
        files = (file for file in Path(given).iterdir() if file.suffix.lower() == ".npz" and file.name[0] != ".")
        requests = {str(file): _read(file) for file in sorted(files)}
        found = f"{given} has {len(requests)} .npz files"
    else:
        requests = {}
        for number, feeds in enumerate(given):
            if not isinstance(feeds, Mapping):
                raise laneway.InvalidInputError(
                    f"sample {number}: expected a dict of inputs, got {type(feeds).__name__}"
                )
            # A loader may fill the same buffer again.
            requests[f"sample {number}"] = {name: np.asarray(value).copy() for name, value in feeds.items()}
        found = f"there are {len(requests)} samples"
    distinct = {
        hash(tuple((name, x.shape, x.tobytes()) for name, x in sorted(feeds.items()))): name
        for name, feeds in requests.items()
    }
    if len(distinct) < LEAST_SAMPLES:
        found += f", of which {len(distinct)} differ" if len(distinct) < len(requests) else ""
        raise laneway.InvalidInputError(f"{found}; at least {LEAST_SAMPLES} are needed, and 128 are better")
    # A twin among the held-out samples would not be unseen.
    return {name: requests[name] for name in distinct.values()}


def with_results(name: str, feeds: Tensors, model: laneway.Model) -> Sample:
    try:
        return Sample(name, feeds, dict(model.run(feeds)))
    except laneway.InvalidInputError as error:
        raise laneway.InvalidInputError(f"{name}: {error}") from None


def split(samples: list[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Those for the search, and those that are kept out of it. Files are often named by their class."""
    shuffled = random.Random(0).sample(samples, len(samples))
    count = len(samples) // _HELD_OUT_SHARE
    return shuffled[count:], shuffled[:count]
