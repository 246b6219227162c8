"""Laneway as a provider of the real onnxruntime package."""

import threading
from pathlib import Path

from laneway.onnxruntime import _real

PLUGIN = "LanewayExecutionProvider"

# From this release on, a plugin's provider can be asked for by its name.
_FIRST_WITH_NAMES = (1, 25)
_lock = threading.Lock()  # so that the library is registered once


def plugin_path() -> str:
    """Of LanewayExecutionProvider's library, for ONNX Runtime's own `register_execution_provider_library`."""
    return str(Path(__file__).parents[1] / "lib" / "liblaneway_ort_plugin.so")


def register_plugin() -> bool:
    """Whether sessions of the real package can now name it."""
    if tuple(map(int, _real.package.__version__.split(".")[:2])) < _FIRST_WITH_NAMES:
        return False
    with _lock:
        if all(device.ep_name != PLUGIN for device in _real.package.get_ep_devices()):
            _real.package.register_execution_provider_library("laneway", plugin_path())
    return True
