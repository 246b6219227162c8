"""ONNX Runtime's Python API over Laneway. What it does not implement comes from the real package.

import laneway.onnxruntime as ort     # in place of `import onnxruntime as ort`
laneway.onnxruntime.install()         # for libraries that import onnxruntime themselves
"""

import sys
from typing import Any

from laneway.onnxruntime import _real, capi
from laneway.onnxruntime._binding import IOBinding
from laneway.onnxruntime._description import ModelMetadata, NodeArg
from laneway.onnxruntime._install import install
from laneway.onnxruntime._options import RunOptions, SessionOptions, set_seed
from laneway.onnxruntime._plugin import plugin_path
from laneway.onnxruntime._providers import get_available_providers, get_device
from laneway.onnxruntime._session import InferenceSession
from laneway.onnxruntime._value import OrtValue, copy_tensors

# Libraries turn features on by this number, and the installed release is what runs a model that the engine refuses.
__version__: str = getattr(_real.package, "__version__", "1.30.0")

ExecutionMode = _real.state.ExecutionMode
ExecutionOrder = _real.state.ExecutionOrder
GraphOptimizationLevel = _real.state.GraphOptimizationLevel
disable_telemetry_events = _real.state.disable_telemetry_events
set_default_logger_severity = _real.state.set_default_logger_severity
set_default_logger_verbosity = _real.state.set_default_logger_verbosity

sys.meta_path.insert(0, _real.SubmoduleFinder())


def get_version_string() -> str:
    return __version__


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Does nothing; Laneway finds NVIDIA's libraries by itself."""


def __getattr__(name: str) -> Any:
    """For the real package's submodules, which it gains as they are imported."""
    if _real.package is None:
        raise AttributeError(f"laneway.onnxruntime has no {name!r}; `pip install onnxruntime` brings the rest")
    return getattr(_real.package, name)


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
    "copy_tensors",
    "disable_telemetry_events",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "install",
    "plugin_path",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]
_real.lend_names(globals(), _real.package)
