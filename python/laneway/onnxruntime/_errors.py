"""ONNX Runtime's exceptions, and warnings that point at the caller."""
# ruff: noqa: N818

import functools
import sys
import warnings
from types import FrameType

import laneway
from laneway.onnxruntime import _real


class OrtError(Exception):
    """Not a RuntimeError, as ONNX Runtime's are not."""

    status = ""


class Fail(OrtError):
    status = "1 : FAIL"


class InvalidArgument(OrtError):
    status = "2 : INVALID_ARGUMENT"


class NoSuchFile(OrtError):
    status = "3 : NO_SUCHFILE"


class NoModel(OrtError):
    status = "4 : NO_MODEL"


class EngineError(OrtError):
    status = "5 : ENGINE_ERROR"


class RuntimeException(OrtError):
    status = "6 : RUNTIME_EXCEPTION"


class InvalidProtobuf(OrtError):
    status = "7 : INVALID_PROTOBUF"


class ModelLoaded(OrtError):
    status = "8 : MODEL_LOADED"


class NotImplemented(OrtError):
    status = "9 : NOT_IMPLEMENTED"


class InvalidGraph(OrtError):
    status = "10 : INVALID_GRAPH"


class EPFail(OrtError):
    status = "11 : EP_FAIL"


_BY_NAME = {kind.__name__: kind for kind in OrtError.__subclasses__()}

_BY_CAUSE: dict[type[Exception], type[OrtError]] = {
    laneway.InvalidArgumentError: InvalidArgument,
    laneway.InvalidInputError: InvalidArgument,
    laneway.WrongContextError: InvalidArgument,
    laneway.FileError: NoSuchFile,
    laneway.InvalidModelError: InvalidProtobuf,
    laneway.UnsupportedError: NotImplemented,
    laneway.DeviceError: EPFail,
}


def error(kind: type[OrtError], message: str) -> Exception:
    return _catchable_as_real(kind)(f"[ONNXRuntimeError] : {kind.status} : {message}")


def translated(cause: Exception) -> Exception:
    """An exception of Laneway's, or of the real extension module's, as the drop-in raises it."""
    if isinstance(cause, laneway.Error):
        return error(_BY_CAUSE.get(type(cause), Fail), str(cause))
    return _catchable_as_real(_BY_NAME.get(type(cause).__name__, Fail))(str(cause))


def _catchable_as_real(kind: type[OrtError]) -> type[Exception]:
    """A program that changed only its main import still catches the types that it imported from onnxruntime.capi."""
    real = getattr(_real.loaded_extension(), kind.__name__, None)
    return kind if real is None else _joined(kind.__name__, real)


@functools.cache
def _joined(name: str, real: type[Exception]) -> type[Exception]:
    kind = _BY_NAME[name]
    # Pickle finds a class by its name, which is the plain one's.
    members = {"__module__": __name__, "__reduce__": lambda self: (kind, self.args)}
    return type(name, (kind, real), members)


def warn(message: str) -> None:
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("laneway."):
        frame, level = frame.f_back, level + 1
    warnings.warn(f"laneway: {message}", RuntimeWarning, stacklevel=level)


@functools.cache
def warn_once(message: str) -> None:
    warn(message)
