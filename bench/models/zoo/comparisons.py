"""How far a model's outputs are from the expected ones. Each measure is infinite for a NaN or a wrong shape."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Comparison = Literal["values", "cosine", "detections", "rows"]

# Ultralytics' defaults.
LEAST_SCORE = 0.25
MOST_OVERLAP = 0.7

SAME_BOX = 0.95
LEAST_MATCHED_SHARE = 0.7


def relative_error(actual: Array, expected: Array) -> float:
    """The largest error over the largest magnitude."""
    return float(np.abs(actual.astype(np.float32) - expected).max() / np.abs(expected).max())


def cosine_distance(actual: Array, expected: Array) -> float:
    """One less the cosine, for the worst row."""
    a, b = (array.reshape(len(array), -1).astype(np.float64) for array in (actual, expected))
    return float(1 - ((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)).min())


def overlaps(first: Array, second: Array) -> Array:
    """The intersection over the union of each pair of boxes, given by their corners."""
    a, b = first[:, None, :4], second[None, :, :4]
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
    ratios: Array = shared / ((a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared)
    return ratios


def nearest_excuse(rows: Array, others: Array, overlap: Array, same: Array) -> float:
    """How much rounding it takes to explain why `others` lacks some of `rows`.

    A box may be at the threshold of scores, or be suppressed there by one that scores at least as much: either at the
    threshold of overlap, or by a box that is itself missing here.
    """
    past_threshold = overlap - MOST_OVERLAP
    by_overlap = np.where(same.any(0), np.abs(past_threshold), -past_threshold)
    by_suppression = np.maximum(by_overlap, rows[:, None, 4] - others[:, 4]).min(1)
    return float(np.minimum(rows[:, 4] - LEAST_SCORE, by_suppression)[~same.any(1)].max(initial=0))


def picture_error(actual: Array, expected: Array) -> float:
    found, wanted = actual[actual[:, 4] != 0], expected[expected[:, 4] != 0]
    overlap = overlaps(found, wanted)
    same = (overlap > SAME_BOX) & (found[:, None, 5] == wanted[:, 5])
    is_sorted = np.all(np.diff(actual[:, 4]) <= 0)
    if not is_sorted or same.sum(0).max(initial=0) != 1 or same.sum() < LEAST_MATCHED_SHARE * len(wanted):
        return math.inf
    ours, theirs = np.nonzero(same)
    return max(
        relative_error(found[ours, :4], wanted[theirs, :4]),
        relative_error(found[ours, 4], wanted[theirs, 4]),
        nearest_excuse(found, wanted, overlap, same),
        nearest_excuse(wanted, found, overlap.T, same.T),
    )


def detection_error(actual: Array, expected: Array) -> float:
    """For rows of corners, score and class, padded with zeros. A picture without detections fails."""
    return max(map(picture_error, actual, expected))


def row_error(actual: Array, expected: Array) -> float:
    """For rows in any order, of which rounding may swap a few for others: how near to a partner most of them are."""
    distances = np.abs(actual[:, None] - expected).max(2).min(0)
    return float(np.quantile(distances, LEAST_MATCHED_SHARE) / np.abs(expected).max())


MEASURES: dict[Comparison, Callable[[Array, Array], float]] = {
    "values": relative_error,
    "cosine": cosine_distance,
    "detections": detection_error,
    "rows": row_error,
}


def error(comparison: Comparison, actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape or not np.isfinite(actual).all():
        return math.inf
    return float(np.nan_to_num(MEASURES[comparison](actual, expected), nan=math.inf, posinf=math.inf))


def whole(output: Array) -> list[Array]:
    return [output]


def boxes_and_scores(output: Array) -> list[Array]:
    """YOLO gives both in one tensor, where pixels would hide any error in the scores."""
    return [output[:, :4], output[:, 4:]]


def spectrum(output: Array) -> list[Array]:
    """What is heard of a sound. A model that sums a pitch into phases moves the wave itself at any rounding."""
    frames = np.lib.stride_tricks.sliding_window_view(output.ravel(), 1024)[::256]
    return [np.abs(np.fft.rfft(frames * np.hanning(1024)))[None]]


def softmax_logits(output: Array) -> list[Array]:
    """As for any other classifier. Probabilities hide errors in confident answers, and magnify those near a tie."""
    return [np.log(output.clip(1e-30))]


def sigmoid_logits(output: Array) -> list[Array]:
    """ONNX Runtime's sigmoid is too coarse to undo any nearer to 0 and 1."""
    probabilities = output.clip(1e-3, 1 - 1e-3)
    return [np.log(probabilities / (1 - probabilities))]
