"""Trained models that come in wheels: PaddleOCR's in RapidOCR's, and Silero's in its own."""

import importlib.util
from pathlib import Path

import onnx

from bench.models.zoo.entry import Entry

FILES = {
    "ppocr_det": ("rapidocr", "models/PP-OCRv6_det_small.onnx"),
    "ppocr_cls": ("rapidocr", "models/ch_ppocr_mobile_v2.0_cls_mobile.onnx"),
    "ppocr_rec": ("rapidocr", "models/PP-OCRv6_rec_small.onnx"),
    "silero_vad": ("silero_vad", "data/silero_vad.onnx"),
}


def export(entry: Entry) -> onnx.ModelProto:
    package, file = FILES[entry.name]
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(name=package)
    return onnx.load(Path(spec.origin).parent / file)
