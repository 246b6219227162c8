"""Finding objects and classifying their crops as it is usually written: OpenCV and NumPy around two sessions.

It is the oracle of the pipelines' tests, and the other side of their benchmark.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Session = Callable[[Array], list[Array]]

MEAN, STD = np.array([0.485, 0.456, 0.406], np.float32), np.array([0.229, 0.224, 0.225], np.float32)


def in_colour(frame: Array) -> Array:
    if frame.ndim == 2 or frame.shape[2] == 1:
        return np.asarray(cv2.cvtColor(frame, cv2.COLOR_GRAY2RGB))
    return cv2.cvtColor(frame, cv2.COLOR_RGBA2RGB) if frame.shape[2] == 4 else frame


def resize(frame: Array, size: tuple[int, int]) -> Array:
    return np.asarray(cv2.resize(frame, size[::-1], interpolation=cv2.INTER_LINEAR))


def letterbox(frame: Array, size: tuple[int, int], fill: int = 114) -> tuple[Array, float, tuple[int, int]]:
    """The image, the frame's scale in it, and its left and top."""
    scale = min(size[0] / frame.shape[0], size[1] / frame.shape[1])
    height, width = (max(round(length * scale), 1) for length in frame.shape[:2])
    top, left = (size[0] - height) // 2, (size[1] - width) // 2
    borders = top, size[0] - height - top, left, size[1] - width - left
    image = cv2.copyMakeBorder(resize(frame, (height, width)), *borders, cv2.BORDER_CONSTANT, value=(fill,) * 3)
    return image, scale, (left, top)


def crops_of(frame: Array, boxes: Array, size: tuple[int, int]) -> Array:
    crops = np.empty((len(boxes), *size, 3), np.uint8)
    for crop, box in zip(crops, boxes, strict=True):
        left, top = min(max(int(box[0]), 0), frame.shape[1] - 1), min(max(int(box[1]), 0), frame.shape[0] - 1)
        crop[...] = resize(frame[top : max(int(box[3]), top + 1), left : max(int(box[2]), left + 1)], size)
    return crops


def normalised(images: Array, is_centred: bool) -> Array:
    pixels = images.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    if not is_centred:
        pixels *= np.float32(1 / 255)
        return pixels
    pixels *= (1 / (255 * STD))[:, None, None]
    pixels -= (MEAN / STD)[:, None, None]
    return pixels


def softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    shares: Array = powers / powers.sum(-1, keepdims=True)
    return shares


def overlaps(first: Array, second: Array) -> Array:
    """The intersection over union of each pair of boxes."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = sides.clip(0).prod(-1)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(-1) for boxes in (first, second)]
    ratios: Array = shared / np.maximum(areas[0][:, None] + areas[1] - shared, 1e-30)
    return ratios


def suppress(boxes: Array, scores: Array, classes: Array, iou_threshold: float) -> Array:
    """The positions of those that are kept, best first."""
    hides = (overlaps(boxes, boxes) > iou_threshold) & (classes[:, None] == classes)
    kept, is_hidden = [], np.zeros(len(boxes), bool)
    for position in np.argsort(-scores, kind="stable"):
        if not is_hidden[position]:
            kept.append(position)
            is_hidden |= hides[position]
    return np.array(kept, np.int64)


@dataclass(frozen=True)
class Program:
    detector: Session
    classifier: Session
    detector_size: tuple[int, int] = (640, 640)
    classifier_size: tuple[int, int] = (224, 224)
    kind: str = "yolov8"
    score_threshold: float = 0.25
    iou_threshold: float = 0.45
    max_detections: int = 100

    def __call__(self, frame: Array) -> dict[str, Array]:
        frame = in_colour(frame)
        found = self.detect(frame)
        if len(found["boxes"]) == 0:
            return found | {"labels": np.empty((0, 1), np.int64), "label_scores": np.empty((0, 1), np.float32)}
        shares = self.classify(frame, found["boxes"])
        return found | {"labels": shares.argmax(1)[:, None], "label_scores": shares.max(1, keepdims=True)}

    def detect(self, frame: Array) -> dict[str, Array]:
        extent = np.array(frame.shape[1::-1] * 2, np.float32)
        scale: float | Array
        if self.kind == "detr":
            logits, centred = self.detector(normalised(resize(frame, self.detector_size)[None], True))
            room = np.array(self.detector_size[::-1] * 2, np.float32)
            centred, by_class, scale, corner = centred[0] * room, softmax(logits[0])[:, :-1], room / extent, (0, 0)
        else:
            image, scale, corner = letterbox(frame, self.detector_size)
            output = self.detector(normalised(image[None], False))[0][0]
            centred = output[:4].T if self.kind == "yolov8" else output[:, :4]
            by_class = output[4:].T if self.kind == "yolov8" else output[:, 5:] * output[:, 4:5]

        scores = by_class.max(1)
        passing = np.flatnonzero(scores > self.score_threshold)
        centred, scores, classes = centred[passing], scores[passing], by_class[passing].argmax(1)
        boxes = np.hstack([centred[:, :2] - centred[:, 2:] / 2, centred[:, :2] + centred[:, 2:] / 2])
        kept = suppress(boxes, scores, classes, self.iou_threshold)[: self.max_detections]
        boxes = ((boxes[kept] - np.array(corner * 2, np.float32)) / scale).clip(0, extent)
        return {"boxes": boxes, "scores": scores[kept], "classes": classes[kept]}

    def classify(self, frame: Array, boxes: Array) -> Array:
        return softmax(self.classifier(normalised(crops_of(frame, boxes, self.classifier_size), True))[0])
