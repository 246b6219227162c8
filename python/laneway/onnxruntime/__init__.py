"""ONNX Runtime's Python API over Laneway.

import laneway.onnxruntime as ort     # in place of `import onnxruntime as ort`
laneway.onnxruntime.install()         # for libraries that import onnxruntime themselves
"""

from laneway.onnxruntime import capi
from laneway.onnxruntime._binding import IOBinding
from laneway.onnxruntime._description import ModelMetadata, NodeArg
from laneway.onnxruntime._install import install
from laneway.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from laneway.onnxruntime._providers import get_available_providers, get_device
from laneway.onnxruntime._real import installed_version
from laneway.onnxruntime._session import InferenceSession
from laneway.onnxruntime._value import OrtValue

# Libraries turn features on by this number, and the installed release is what runs a model that the engine refuses.
__version__ = installed_version() or "1.30.0"


def get_version_string() -> str:
    return __version__


def set_default_logger_severity(severity: int) -> None:
    """Does nothing; LANEWAY_LOG sets how much Laneway says."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Does nothing; LANEWAY_LOG sets how much Laneway says."""


def disable_telemetry_events() -> None:
    """Does nothing; Laneway has no telemetry, and turns ONNX Runtime's off."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Does nothing; Laneway finds NVIDIA's libraries by itself."""


__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "__version__",
    "capi",
    "disable_telemetry_events",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]
