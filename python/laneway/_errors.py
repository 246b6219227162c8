"""One exception for each status of the C API. Where Python has a type of the same meaning, it is a base."""

from concurrent.futures import CancelledError


class Error(RuntimeError):
    """The base of Laneway's exceptions."""


class InvalidArgumentError(Error, ValueError):
    """An unknown option, or a call that makes no sense."""


class FileError(Error, OSError):
    """A file is missing or cannot be read."""


class InvalidModelError(Error, ValueError):
    """The model is not ONNX, is truncated, or is at odds with itself."""


class UnsupportedError(Error):
    """The model or the call is valid, but this device cannot do it."""


class InvalidInputError(Error, ValueError):
    """A tensor has a wrong name, type, rank or size, or holds an index that is out of range."""


class OutOfMemoryError(Error, MemoryError):
    """The host, the device or the budget has no room."""


class DeviceUnavailableError(Error):
    """There is no such GPU, or a driver or a library is missing."""


class DeviceError(Error):
    """The driver or a library failed."""


class WrongContextError(Error):
    """A stream or a pointer belongs to another CUDA context."""


class InternalError(Error):
    """A bug in Laneway."""


class DeadlineExceededError(Error, TimeoutError):
    """The request did not start within its timeout."""


# The extension module raises these.
BY_STATUS: dict[int, type[Exception]] = {
    1: InvalidArgumentError,
    2: FileError,
    3: InvalidModelError,
    4: UnsupportedError,
    5: InvalidInputError,
    6: OutOfMemoryError,
    7: DeviceUnavailableError,
    8: DeviceError,
    9: WrongContextError,
    10: CancelledError,
    11: InternalError,
    12: DeadlineExceededError,
}

for _type in (Error, *Error.__subclasses__()):
    _type.__module__ = "laneway"
