"""The real onnxruntime package, reached by its files, since its name may lead to the drop-in."""

import importlib
import importlib.util
import sys
import threading
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

EXTENSION = "onnxruntime.capi.onnxruntime_pybind11_state"

_lock = threading.Lock()  # guards the loading of the extension module
_extension: ModuleType | None = None


def folder() -> Path | None:
    spec = PathFinder.find_spec("onnxruntime")
    return None if spec is None or spec.origin is None else Path(spec.origin).parent


def installed_version() -> str | None:
    """Read from the library's name, which costs no import."""
    package = folder()
    library = package and max(package.glob("capi/libonnxruntime.so.*.*"), default=None)
    return library.name.removeprefix("libonnxruntime.so.") if library else None


def loaded_extension() -> ModuleType | None:
    """The extension module, if the process has it already. It is remembered, since it cannot be loaded twice."""
    global _extension
    if getattr(sys.modules.get(EXTENSION), "__name__", None) == EXTENSION:
        _extension = sys.modules[EXTENSION]
    return _extension


def extension() -> ModuleType | None:
    """The extension module, or None where onnxruntime is not installed."""
    global _extension
    with _lock:
        if loaded_extension() is not None or (package := folder()) is None:
            return _extension
        stand_in = sys.modules.get(EXTENSION)
        if stand_in is None:
            _extension = importlib.import_module(EXTENSION)
        elif (spec := PathFinder.find_spec(EXTENSION, [str(package / "capi")])) and spec.loader:
            try:
                module = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(module)
            finally:
                sys.modules[EXTENSION] = stand_in  # older releases register themselves as they load
            _extension = module
        return _extension
