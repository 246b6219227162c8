"""Runs ONNX models on an NVIDIA GPU for many callers at once.

model = laneway.load("model.onnx")
outputs = model.run({"images": images})
"""

from laneway import pipelines, steps
from laneway._core import __version__
from laneway._errors import (
    DeadlineExceededError,
    DeviceError,
    DeviceUnavailableError,
    Error,
    FileError,
    InternalError,
    InvalidArgumentError,
    InvalidInputError,
    InvalidModelError,
    OutOfMemoryError,
    UnsupportedError,
    WrongContextError,
)
from laneway._futures import Future
from laneway._generator import Generator
from laneway._model import Metadata, Model
from laneway._pipeline import Pipeline
from laneway._quantize import QuantizeReport, quantize
from laneway._runtime import Runtime, default_runtime, load, pinned_empty
from laneway._session import Session
from laneway._streams import StreamOutputs
from laneway._tensor import Tensor
from laneway._types import TensorInfo

__all__ = [
    "DeadlineExceededError",
    "DeviceError",
    "DeviceUnavailableError",
    "Error",
    "FileError",
    "Future",
    "Generator",
    "InternalError",
    "InvalidArgumentError",
    "InvalidInputError",
    "InvalidModelError",
    "Metadata",
    "Model",
    "OutOfMemoryError",
    "Pipeline",
    "QuantizeReport",
    "Runtime",
    "Session",
    "StreamOutputs",
    "Tensor",
    "TensorInfo",
    "UnsupportedError",
    "WrongContextError",
    "__version__",
    "default_runtime",
    "load",
    "pinned_empty",
    "pipelines",
    "quantize",
    "steps",
]
