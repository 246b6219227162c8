"""ONNX Runtime's exceptions, and warnings that point at the caller."""

import functools
import sys
import warnings
from types import FrameType

import laneway
from laneway.onnxruntime._real import state

_STATUSES: dict[type[Exception], str] = {
    state.Fail: "1 : FAIL",
    state.InvalidArgument: "2 : INVALID_ARGUMENT",
    state.NoSuchFile: "3 : NO_SUCHFILE",
    state.InvalidProtobuf: "7 : INVALID_PROTOBUF",
    state.NotImplemented: "9 : NOT_IMPLEMENTED",
    state.EPFail: "11 : EP_FAIL",
}

_BY_CAUSE: dict[type[Exception], type[Exception]] = {
    laneway.InvalidArgumentError: state.InvalidArgument,
    laneway.InvalidInputError: state.InvalidArgument,
    laneway.WrongContextError: state.InvalidArgument,
    laneway.FileError: state.NoSuchFile,
    laneway.InvalidModelError: state.InvalidProtobuf,
    laneway.UnsupportedError: state.NotImplemented,
    laneway.DeviceError: state.EPFail,
}

# They have no base class of their own.
ORT_ERRORS = tuple(kind for kind in vars(state).values() if isinstance(kind, type) and issubclass(kind, Exception))


def translated(cause: laneway.Error) -> Exception:
    kind = _BY_CAUSE.get(type(cause), state.Fail)
    return kind(f"[ONNXRuntimeError] : {_STATUSES[kind]} : {cause}")


def warn(message: str) -> None:
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("laneway."):
        frame, level = frame.f_back, level + 1
    warnings.warn(f"laneway: {message}", RuntimeWarning, stacklevel=level)


@functools.cache
def warn_once(message: str) -> None:
    warn(message)
