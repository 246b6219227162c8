"""The 8-bit grids that tensors are rounded to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laneway._quantizer.graph import Layer

Floats = NDArray[np.float32]

_STEPS = 255
_LARGEST_WEIGHT = 127
LARGEST_FP8 = 448
_LEAST_SCALE = 1e-20
_HEADROOM = 1.25
# How much of a channel's range moves into the weights: SmoothQuant, by Xiao and others, 2022.
_MIGRATIONS = (0.35, 0.5, 0.65, 0.8)


@dataclass(frozen=True)
class Grid:
    """Of uint8, for a tensor that is first multiplied by `factors` along its last axis."""

    scale: np.float32
    zero: np.uint8
    factors: Floats | None = None

    @staticmethod
    def spanning(low: float, high: float, factors: Floats | None = None) -> "Grid":
        low, high = min(low, 0), max(high, 0)
        scale = max((high - low) / _STEPS, _LEAST_SCALE)
        return Grid(np.float32(scale), np.uint8(round(-low / scale)), factors)

    def rounded(self, x: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(np.clip(np.rint(x / self.scale), -float(self.zero), _STEPS - float(self.zero)) * self.scale)


def channel_scales(weights: Floats, axis: int, largest: float) -> Floats:
    others = tuple(other for other in range(weights.ndim) if other != axis)
    return np.asarray(np.maximum(np.abs(weights).max(others, keepdims=True) / largest, _LEAST_SCALE), np.float32)


def quantized_weights(layer: Layer, factors: Floats | None) -> tuple[NDArray[np.int8], Floats]:
    """With a scale for each output channel, which broadcasts to them. They make up for the input's `factors`."""
    assert layer.weights is not None
    weights, axis = layer.weights, layer.output_axis
    if factors is not None:
        weights = np.divide(weights, np.expand_dims(factors, axis))
    scales = channel_scales(weights, axis, _LARGEST_WEIGHT)
    return np.rint(weights / scales).astype(np.int8), scales


def fp8_scale(low: float, high: float) -> np.float32:
    """Room for larger requests costs a float no digits."""
    return np.float32(max(4 * max(-low, high) / LARGEST_FP8, _LEAST_SCALE))


def range_with(factors: Floats | None, low: Floats, high: Floats) -> tuple[float, float]:
    """`low` and `high` are each channel's."""
    return (float(low.min()), float(high.max())) if factors is None else range_with(None, low * factors, high * factors)


def smoothing_factors(layers: Sequence[Layer], low: Floats, high: Floats, rows: Floats) -> Floats | None:
    """For the matmuls that read one tensor. None where moving its outliers gains little.

    `rows` come from other samples than the ranges, since each channel fits the range of its own too well.
    """

    def by_input(weights: NDArray[Any], layer: Layer) -> NDArray[Any]:
        return weights.T if layer.output_axis == 0 else weights

    matrices = [by_input(layer.weights, layer) for layer in layers if layer.weights is not None]
    exact = [rows @ matrix for matrix in matrices]

    def error_with(factors: Floats | None) -> float:
        x = Grid.spanning(*range_with(factors, _HEADROOM * low, _HEADROOM * high)).rounded(
            rows if factors is None else rows * factors
        )
        rounded = (by_input(np.multiply(*quantized_weights(layer, factors)), layer) for layer in layers)
        return sum(float(np.square(x @ weights - wanted).sum()) for weights, wanted in zip(rounded, exact, strict=True))

    def floored(reach: NDArray[Any]) -> NDArray[Any]:
        # A channel that the samples leave quiet must not be blown up.
        floor: NDArray[Any] = np.maximum(
            reach, max(float(np.median(reach)) / 4, float(reach.max()) * 1e-4, _LEAST_SCALE)
        )
        return floor

    inputs, weights = floored(np.maximum(-low, high)), floored(np.abs(np.hstack(matrices)).max(1))
    candidates = [(weights ** (1 - share) / inputs**share).astype(np.float32) for share in _MIGRATIONS]
    errors = [error_with(factors) for factors in candidates]
    return candidates[int(np.argmin(errors))] if min(errors) < 0.8 * error_with(None) else None


def best_grid(counts: NDArray[np.float64], low: float, high: float, factors: Floats | None) -> Grid:
    """The one that loses least on a histogram from `low` to `high`, and on a request that goes somewhat further.

    Rare large values carry more than their share of a network's meaning, so errors count by their cubes.
    """
    centres = low + (np.arange(len(counts)) + 0.5) * (high - low) / len(counts)
    centres, counts = np.append(centres, [_HEADROOM * low, _HEADROOM * high]), np.append(counts, [1, 1])
    shares = np.linspace(_HEADROOM, 0.4, 18)
    grids = [
        Grid.spanning(low * below, high * above, factors) for below in (shares if low < 0 else [1]) for above in shares
    ]
    return min(grids, key=lambda grid: float(counts @ np.abs(grid.rounded(centres) - centres) ** 3))
