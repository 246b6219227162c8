"""What a `laneway.Pipeline` is made of. Each function takes wires and gives wires, and computes nothing yet.

frame = steps.image("frame")
image, _ = steps.resize(frame, 224)
(logits,) = steps.model(classifier, steps.normalize(image))
scores, labels = steps.top_k(steps.softmax(logits), 5)
pipeline = laneway.Pipeline({"scores": scores, "labels": labels})
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from laneway import _core
from laneway._errors import InvalidArgumentError
from laneway._model import Model
from laneway._pipeline import Wire, checked_name, natives_of, runtime_of
from laneway._tensor import Tensor, dtype_code, gpu_named
from laneway._types import STRING, TensorInfo
from laneway._values import as_operand

__all__ = [
    "Wire",
    "crop",
    "decode_detr",
    "decode_yolo",
    "function",
    "image",
    "input",
    "letterbox",
    "model",
    "nms",
    "normalize",
    "resize",
    "softmax",
    "to_frame",
    "top_k",
]

Size = int | tuple[int, int]
"""Height and width, or one number for both."""


def input(name: str, dtype: DTypeLike, shape: Sequence[int | None]) -> Wire:
    """An input of the pipeline. A size of None is free, and `str` is the type of strings."""
    sizes = [-1 if size is None else size for size in shape]
    return Wire(_core.Wire.input(checked_name(name), STRING if dtype is str else dtype_code(dtype), sizes))


def image(name: str) -> Wire:
    """An input that is one uint8 image of any size: [height, width], or [height, width, channels] with 1, 3 or 4."""
    return Wire(_core.Wire.image(checked_name(name)))


def model(model: Model, /, *inputs: Wire) -> tuple[Wire, ...]:
    """Inputs and outputs are in the model's order. It may be another pipeline."""
    if not isinstance(model, Model):
        raise TypeError(f"expected a model from laneway.load, got {type(model).__name__}")
    return tuple(Wire(native, model.runtime) for native in _core.Wire.model(model._native, natives_of(inputs)))


def function(
    function: Callable[..., Any], /, *inputs: Wire, dtypes: Sequence[DTypeLike], on_device: bool = False
) -> tuple[Wire, ...]:
    """Calls `function` for each request, from any thread. It gives an array for each of `dtypes`; several in a tuple.

    It gets read-only NumPy arrays or, with `on_device`, `Tensor`s, and may give either, or anything with DLPack. An
    exception fails that request alone, with an InvalidInputError that holds the traceback. A MemoryError becomes an
    OutOfMemoryError.
    """
    if not callable(function):
        raise TypeError(f"expected a function, got {type(function).__name__}")
    if not isinstance(dtypes, list | tuple):
        raise TypeError(f"dtypes: expected a list with a type for each output, got {dtypes!r}")
    codes = [dtype_code(dtype) for dtype in dtypes]
    kinds = [TensorInfo("", _core.dtype_name(code), None) for code in codes]

    def call(buffers: list[_core.Buffer], device: str) -> list[Any]:
        for buffer in buffers:
            buffer.gpu = gpu_named(device) if on_device and device.startswith("cuda") else None
        results = function(*map(Tensor if on_device else _read_only, buffers))
        results = results if isinstance(results, tuple) else (results,)
        if len(results) != len(codes):
            raise InvalidArgumentError(f"expected {len(codes)} outputs, got {len(results)}")
        return [as_operand(result, kind, "an output") for result, kind in zip(results, kinds, strict=True)]

    name = checked_name(getattr(function, "__name__", type(function).__name__))
    natives = _core.Wire.function(name, call, natives_of(inputs), codes, on_device)
    return tuple(Wire(native, runtime_of(inputs)) for native in natives)


def letterbox(frame: Wire, size: Size, *, fill: int = 114) -> tuple[Wire, Wire]:
    """The frame in the middle of uint8 [1, height, width, 3], with its shape kept, and a placement for `to_frame`."""
    resized, placement = _step("letterbox", [frame], 2, size=size, fill=fill)
    return resized, placement


def resize(frame: Wire, size: Size) -> tuple[Wire, Wire]:
    """The frame stretched to uint8 [1, height, width, 3], and a placement for `to_frame`."""
    resized, placement = _step("resize", [frame], 2, size=size)
    return resized, placement


def crop(frame: Wire, boxes: Wire, size: Size) -> Wire:
    """What each box (x1, y1, x2, y2) holds, stretched: uint8 [objects, height, width, 3]."""
    return _step("crop", [frame, boxes], 1, size=size)[0]


def normalize(
    images: Wire,
    *,
    mean: float | Sequence[float] = 0,
    std: float | Sequence[float] = 1,
    scale: float = 1 / 255,
    swap_channels: bool = False,
    layout: Literal["nchw", "nhwc"] = "nchw",
    dtype: DTypeLike = np.float32,
) -> Wire:
    """(value * scale - mean) / std, of uint8 images. `swap_channels` comes first, and turns BGR to RGB or back."""
    options = {"swap_channels": bool(swap_channels), "layout": layout, "dtype": _core.dtype_name(dtype_code(dtype))}
    return _step("normalize", [images], 1, mean=mean, std=std, scale=scale, **options)[0]


def decode_yolo(output: Wire, *, version: Literal[8, 5] = 8) -> tuple[Wire, Wire, Wire]:
    """Each candidate's box, its best score and that score's class. YOLO11's output is as version 8's."""
    boxes, scores, classes = _step("decode_yolo", [output], 3, version=version)
    return boxes, scores, classes


def decode_detr(logits: Wire, boxes: Wire, size: Size) -> tuple[Wire, Wire, Wire]:
    """Each query's box in an image of `size`, its best score and that score's class."""
    corners, scores, classes = _step("decode_detr", [logits, boxes], 3, size=size)
    return corners, scores, classes


def nms(
    boxes: Wire,
    scores: Wire,
    classes: Wire,
    *,
    score_threshold: float = 0.25,
    iou_threshold: float = 0.45,
    max_detections: int = 100,
    by_class: bool = True,
) -> tuple[Wire, Wire, Wire, Wire]:
    """The boxes, scores and classes of the objects, best first, and their count."""
    limits = {"score_threshold": score_threshold, "iou_threshold": iou_threshold, "max_detections": max_detections}
    boxes, scores, classes, count = _step("nms", [boxes, scores, classes], 4, by_class=bool(by_class), **limits)
    return boxes, scores, classes, count


def to_frame(boxes: Wire, placement: Wire) -> Wire:
    """Boxes in a resized image, in the frame's own coordinates and clipped to it."""
    return _step("to_frame", [boxes, placement], 1)[0]


def softmax(scores: Wire) -> Wire:
    """Along the last axis."""
    return _step("softmax", [scores], 1)[0]


def top_k(scores: Wire, k: int) -> tuple[Wire, Wire]:
    """The k largest along the last axis, in order, and their indices."""
    values, indices = _step("top_k", [scores], 2, k=k)
    return values, indices


def _step(name: str, inputs: list[Wire], output_count: int, **options: object) -> list[Wire]:
    texts = {
        key: checked_name(",".join(map(str, np.ravel(np.asarray(value)))).lower()) for key, value in options.items()
    }
    natives = _core.Wire.step(name, texts, natives_of(inputs), output_count)
    return [Wire(native, runtime_of(inputs)) for native in natives]


def _read_only(buffer: _core.Buffer) -> Any:
    array = buffer.as_array()
    array.flags.writeable = False
    return array
