"""The real onnxruntime package, which supplies all that the drop-in does not implement."""

import functools
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import TYPE_CHECKING, Any

__all__ = ["SubmoduleFinder", "lend_methods", "lend_names", "package", "state"]


def _import() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return importlib.import_module("onnxruntime")
    except ImportError:
        return None


# Imported now, while the name still leads to it. None where it is not installed.
package = _import()

if TYPE_CHECKING or package is None:
    from laneway.onnxruntime import _stand_ins as state
else:
    state = package.capi._pybind_state


def lend_names(ours: dict[str, Any], theirs: ModuleType | None) -> None:
    """Gives a module's globals the public names that only `theirs` has."""
    for name, value in vars(theirs or ModuleType("none")).items():
        if not name.startswith("_") and name not in ours:
            ours[name] = value
            ours["__all__"].append(name)


def lend_methods(ours: type, real_object: Callable[[Any], Any]) -> None:
    """Gives a class the methods that only its namesake has. They are called on `real_object(self)`."""

    def forwarded(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def forward(self: object, /, *arguments: Any, **keywords: Any) -> Any:
            return method(real_object(self), *arguments, **keywords)

        return forward

    theirs = getattr(package, ours.__name__, object)
    for name in set(dir(theirs)) - set(dir(ours)):
        if not name.startswith("_"):
            method = getattr(theirs, name)
            is_of_class = hasattr(method, "__self__")
            setattr(ours, name, method if is_of_class else forwarded(method))


class SubmoduleFinder(MetaPathFinder, Loader):
    """Makes laneway.onnxruntime.quantization another name for onnxruntime.quantization, and so for the others.

    A second copy would have enums of its own, which equal none of the first's.
    """

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if package is None or not name.startswith("laneway.onnxruntime."):
            return None
        first = name.split(".")[2]
        is_real = first != "capi" and PathFinder.find_spec(first, package.__path__) is not None
        return ModuleSpec(name, self) if is_real else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(module.__name__.removeprefix("laneway."))
