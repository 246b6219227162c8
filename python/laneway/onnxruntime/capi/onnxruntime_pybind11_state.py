from typing import Any

from laneway.onnxruntime import _real
from laneway.onnxruntime._description import ModelMetadata, NodeArg
from laneway.onnxruntime._options import RunOptions, SessionOptions, set_seed
from laneway.onnxruntime._providers import get_available_providers, get_device


def __getattr__(name: str) -> Any:
    return getattr(_real.state, name)


__all__ = [
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "set_seed",
]
_real.lend_names(globals(), _real.state)
