"""Making a model faster in lower precision, inside a tolerance."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from laneway import _hub
from laneway._errors import InvalidArgumentError, UnsupportedError


@dataclass(frozen=True)
class QuantizeReport:
    """What `quantize` has found. `str` gives it as a table."""

    output: Path | None  # None where nothing lower fits the tolerance, or is faster
    summary: dict[str, str]
    error: float = 0  # the worst on the samples that were kept out of the search
    agreement: float | None = None  # of the discrete outputs there
    speed_up: float = 1
    layers: tuple[tuple[str, str, str], ...] = ()  # each one's name, its type, and why that is no narrower

    def __str__(self) -> str:
        lines = [f"{key:<10} {value}" for key, value in self.summary.items()]
        wide = [
            (name.encode("unicode_escape").decode() if not name.isprintable() else name, *rest)
            for name, *rest in self.layers
            if rest[1]
        ]
        column = max((len(name) for name, *_ in wide), default=0)
        rows = [("layer", "type", "why no narrower"), *wide] if wide else []
        return "\n".join(
            [*lines, *[""] * bool(wide), *(f"{name:<{max(column, 5)}}  {kind:<7}  {why}" for name, kind, why in rows)]
        )


def quantize(
    model: str | os.PathLike[str],
    samples: str | os.PathLike[str] | Iterable[Mapping[str, Any]],
    *,
    output: str | os.PathLike[str],
    tolerance: float = 0.01,
    agreement: float = 0.99,
    metric: Callable[[Mapping[str, Any], Mapping[str, Any]], float] | None = None,
    device: str | None = None,
    progress: bool = True,
) -> QuantizeReport:
    """Writes the fastest mix of int8, fp16 and float32 that it finds inside the tolerance, as standard ONNX.

    samples: a folder with a .npz file for each request, or any iterable of feeds. A quarter is kept out of the search.
    tolerance: the most relative L2 error against float32, for each output and each sample.
    agreement: the least share of a discrete output's elements that equal float32's.
    metric: `metric(expected, actual)` gives one sample's error from its two dicts of outputs, in place of those two.
    """
    if not 0 < tolerance < float("inf"):
        raise InvalidArgumentError(f"tolerance: expected a number above 0, got {tolerance}")
    if not 0 <= agreement <= 1:
        raise InvalidArgumentError(f"agreement: expected a share from 0 to 1, got {agreement}")
    try:
        from laneway._quantizer import errors, job
    except ModuleNotFoundError as error:
        raise UnsupportedError(f"quantize needs {error.name}: pip install 'laneway[quantize]'") from None
    judge = errors.Judge(tolerance, agreement, metric)
    return job.Job(Path(_hub.file_of(model)), Path(output), judge, device, progress).run(samples)
