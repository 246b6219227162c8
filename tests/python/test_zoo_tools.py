"""The zoo's own machinery: its comparisons can fail, and its graphs get their weights back."""

import math

import numpy as np
import onnx
import pytest

from bench.models import zoo
from bench.models.zoo import comparisons, weightless

CLEAR = [[100 * i, 0, 100 * i + 50, 100, 0.9 - 0.05 * i, i] for i in range(8)]
BEST = CLEAR[0]


def picture(rows):
    rows = sorted(rows, key=lambda row: -row[4])
    return np.array([[*rows, *[[0] * 6] * (12 - len(rows))]], np.float32)


@pytest.mark.parametrize(
    ("actual", "expected", "agrees"),
    [
        pytest.param(CLEAR, CLEAR, True, id="equal"),
        pytest.param(CLEAR, [*CLEAR, [0, 200, 50, 300, 0.251, 0]], True, id="at the threshold of scores"),
        pytest.param(CLEAR, [*CLEAR, [0, 0, 50, 69.9, 0.5, 0]], True, id="at the threshold of overlap"),
        pytest.param([[0, 0, 50, 90, 0.899, 0], *CLEAR[1:]], CLEAR, True, id="a tie of neighbours"),
        pytest.param([[*BEST[:5], 9], *CLEAR[1:]], CLEAR, True, id="a tie of classes"),
        pytest.param(CLEAR[1:], CLEAR, False, id="missed"),
        pytest.param([*CLEAR, [0, 200, 50, 300, 0.4, 0]], CLEAR, False, id="invented"),
        pytest.param([*CLEAR, [0, 0, 50, 90, 0.5, 0]], CLEAR, False, id="not suppressed"),
        pytest.param([*CLEAR, BEST], CLEAR, False, id="twice"),
        pytest.param([[0, 0, 50, 90, 0.8, 0], *CLEAR[1:]], CLEAR, False, id="the worse neighbour"),
        pytest.param([[*BEST[:4], 0.95, 0], *CLEAR[1:]], CLEAR, False, id="another score"),
        pytest.param([[*row[:5], 9] for row in CLEAR], CLEAR, False, id="other classes"),
        pytest.param([], CLEAR, False, id="none found"),
        pytest.param([], [], False, id="none to find"),
    ],
)
def test_detections_may_differ_only_at_ties_and_thresholds(actual, expected, agrees):
    assert (comparisons.error("detections", picture(actual), picture(expected)) <= 1e-2) == agrees


@pytest.mark.parametrize("comparison", comparisons.MEASURES)
def test_a_nan_or_another_shape_is_infinitely_wrong(comparison):
    expected = picture(CLEAR)
    assert comparisons.error(comparison, np.where(expected == 750, np.nan, expected), expected) == math.inf
    assert comparisons.error(comparison, expected[:, 1:], expected) == math.inf


def test_yolos_boxes_do_not_hide_its_scores():
    expected = np.concatenate([np.full((1, 4, 5), 640.0), np.full((1, 80, 5), 0.5)], 1)
    actual = np.where(expected < 1, 0.4, expected)
    assert zoo.MODELS["yolov8n"].error({"y": actual}, {"y": expected}) == pytest.approx(0.2)


def test_weights_come_back_whatever_the_exporter_did_to_them():
    base = weightless.noise("w", (3, 3, 16, 16))
    weights = {
        "scaled": 0.5 * base,
        "folded": base.transpose(3, 2, 0, 1) * np.arange(1, 17, dtype=np.float32)[:, None, None, None],
        "changed": np.where(base > 1.7, 2 * base, base),
        "unknown": weightless.noise("other", base.shape),
    }
    tensors = [onnx.numpy_helper.from_array(values, name) for name, values in weights.items()]
    model = weightless.strip(onnx.helper.make_model(onnx.helper.make_graph([], "weights", [], [], tensors)), ["w"])
    assert [len(tensor.raw_data) for tensor in model.graph.initializer] == [4, 64, base.nbytes, base.nbytes]
    for tensor in weightless.restore(model).graph.initializer:
        np.testing.assert_allclose(onnx.numpy_helper.to_array(tensor), weights[tensor.name], rtol=1e-6)
