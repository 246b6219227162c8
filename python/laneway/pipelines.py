"""Pipelines that are ready to use."""

from collections.abc import Sequence
from typing import Any, Literal

from laneway import steps
from laneway._errors import InvalidArgumentError
from laneway._model import Model
from laneway._pipeline import Pipeline, Wire

__all__ = ["IMAGENET_MEAN", "IMAGENET_STD", "detect_and_classify"]

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def detect_and_classify(
    detector: Model,
    classifier: Model,
    *,
    kind: Literal["yolov8", "yolov5", "detr"] = "yolov8",
    channels: Literal["rgb", "bgr"] = "rgb",
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
    max_detections: int = 100,
    top_k: int = 1,
    detector_size: steps.Size | None = None,
    classifier_size: steps.Size | None = None,
    mean: float | Sequence[float] = IMAGENET_MEAN,
    std: float | Sequence[float] = IMAGENET_STD,
    softmax: bool = True,
) -> Pipeline:
    """Finds the objects in the input "frame", a uint8 image of any size, and classifies the crop of each.

    The outputs have a row for each object, best first: "boxes" (x1, y1, x2, y2) in the frame's own coordinates, the
    detector's "scores" and "classes", and the classifier's `top_k` "labels" and "label_scores". "count" counts them.

    `kind` is the detector's, and `channels` the order of the frames'; both models take RGB. The thresholds are 0.25 and
    0.45 for YOLO; for DETR, 0.9 and no suppression. A size is needed where its model's file leaves it free. `mean` and
    `std` are the classifier's, for values from 0 to 1. Turn `softmax` off for one that gives probabilities itself.
    """
    _check_choice("kind", kind, ("yolov8", "yolov5", "detr"))
    _check_choice("channels", channels, ("rgb", "bgr"))
    detector_size, detector_form = _input_of(detector, "detector", detector_size)
    classifier_size, classifier_form = _input_of(classifier, "classifier", classifier_size)
    swap = channels == "bgr"

    frame = steps.image("frame")
    if kind == "detr":
        image, placement = steps.resize(frame, detector_size)
        pixels = steps.normalize(image, mean=IMAGENET_MEAN, std=IMAGENET_STD, swap_channels=swap, **detector_form)
        candidates = steps.decode_detr(*_detr_outputs(detector, pixels), detector_size)
        usual_score, usual_iou = 0.9, 1.0
    else:
        image, placement = steps.letterbox(frame, detector_size)
        pixels = steps.normalize(image, swap_channels=swap, **detector_form)
        candidates = steps.decode_yolo(steps.model(detector, pixels)[0], version=8 if kind == "yolov8" else 5)
        usual_score, usual_iou = 0.25, 0.45
    boxes, scores, classes, count = steps.nms(
        *candidates,
        score_threshold=usual_score if score_threshold is None else score_threshold,
        iou_threshold=usual_iou if iou_threshold is None else iou_threshold,
        max_detections=max_detections,
    )
    boxes = steps.to_frame(boxes, placement)

    crops = steps.crop(frame, boxes, classifier_size)
    pixels = steps.normalize(crops, mean=mean, std=std, swap_channels=swap, **classifier_form)
    logits = steps.model(classifier, pixels)[0]
    label_scores, labels = steps.top_k(steps.softmax(logits) if softmax else logits, top_k)
    found = {"boxes": boxes, "scores": scores, "classes": classes}
    return Pipeline({**found, "labels": labels, "label_scores": label_scores, "count": count})


def _check_choice(name: str, value: str, known: tuple[str, ...]) -> None:
    if value not in known:
        raise InvalidArgumentError(f"{name}: expected {' or '.join(known)}, got {value!r}")


def _input_of(model: Model, role: str, size: steps.Size | None) -> tuple[steps.Size, dict[str, Any]]:
    """The size of the images that it takes, and their layout and type."""
    if not isinstance(model, Model):
        raise TypeError(f"{role}: expected a model from laneway.load, got {type(model).__name__}")
    shape = (model.inputs[0].shape or (None,) * 4) if len(model.inputs) == 1 else ()
    if len(shape) != 4:
        raise InvalidArgumentError(
            f"{role}: expected a model with one input, [batch, 3, height, width] or [batch, height, width, 3], "
            f"got {[(info.name, info.shape) for info in model.inputs]}; laneway.steps can connect any other"
        )
    layout = "nhwc" if shape[3] == 3 and shape[1] != 3 else "nchw"
    height, width = shape[1:3] if layout == "nhwc" else shape[2:]
    if size is None:
        if not (isinstance(height, int) and isinstance(width, int)):
            raise InvalidArgumentError(f"the {role} takes images of any size; give {role}_size")
        size = height, width
    return size, {"layout": layout, "dtype": model.inputs[0].dtype_name}


def _detr_outputs(detector: Model, pixels: Wire) -> tuple[Wire, Wire]:
    outputs = dict(zip((info.name for info in detector.outputs), steps.model(detector, pixels), strict=True))
    if "logits" in outputs and "pred_boxes" in outputs:
        return outputs["logits"], outputs["pred_boxes"]
    if len(outputs) < 2:
        raise InvalidArgumentError(f"detector: expected DETR's logits and then its boxes, got only {list(outputs)}")
    logits, boxes, *_ = outputs.values()
    return logits, boxes
