"""How far a lower precision's results are from float32's."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import laneway
from laneway._quantizer.samples import Sample, Tensors

Metric = Callable[[Mapping[str, Any], Mapping[str, Any]], float]


@dataclass(frozen=True)
class Distance:
    error: float  # the worst of any output and sample
    agreement: float | None  # the least share of equal elements, of any discrete output


def is_real(tensor: Any) -> bool:
    return isinstance(tensor, np.ndarray) and tensor.dtype.kind not in "biuOSU"


def relative_error(expected: NDArray[Any], actual: NDArray[Any]) -> float:
    if expected.shape != actual.shape:
        return math.inf
    wanted, got = expected.astype(np.float64), actual.astype(np.float64)
    finite = np.isfinite(wanted)
    if not np.array_equal(wanted[~finite], got[~finite], equal_nan=True) or not np.isfinite(got[finite]).all():
        return math.inf
    difference, size = float(np.linalg.norm(wanted[finite] - got[finite])), float(np.linalg.norm(wanted[finite]))
    return difference / size if size > 0 else math.inf if difference > 0 else 0


@dataclass(frozen=True)
class Judge:
    tolerance: float
    agreement: float
    metric: Metric | None

    def check_can_judge(self, sample: Sample) -> None:
        if self.metric is None and (
            other := [name for name, x in sample.expected.items() if not isinstance(x, np.ndarray)]
        ):
            raise laneway.UnsupportedError(f'output "{other[0]}" is no tensor; give laneway.quantize a metric for it')

    def measure(self, results: Iterable[tuple[Sample, Tensors]]) -> Distance:
        error = 0.0
        counts: dict[str, NDArray[np.int64]] = {}
        for sample, actual in results:
            if self.metric:
                given = float(self.metric(sample.expected, {name: actual[name] for name in sample.expected}))
                error = max(error, math.inf if math.isnan(given) else given)
                continue
            for name, wanted in sample.expected.items():
                if is_real(wanted):
                    error = max(error, relative_error(wanted, actual[name]))
                else:
                    equal = np.count_nonzero(wanted == actual[name]) if wanted.shape == actual[name].shape else 0
                    counts[name] = counts.get(name, 0) + np.array([equal, max(wanted.size, actual[name].size)])
        return Distance(error, min((float(equal / total) for equal, total in counts.values() if total), default=None))

    def accepts(self, distance: Distance, margin: float = 1) -> bool:
        """A margin below 1 allows only that share of the tolerance, and of the disagreement."""
        agrees = distance.agreement is None or 1 - distance.agreement <= margin * (1 - self.agreement) + 1e-12
        return agrees and distance.error <= margin * self.tolerance
