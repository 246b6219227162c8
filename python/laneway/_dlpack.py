"""Taking other libraries' tensors by DLPack."""

import ctypes
from typing import Any

from laneway import _core, _cuda
from laneway._errors import InvalidInputError

# DLDeviceType
CPU = 1
CUDA = 2
_PINNED = 3
_MANAGED = 13

NO_ORDERING = -1

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

# Where DLTensor's `device` lies in each kind of capsule.
_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}


class Capsule:
    """A bare capsule, as a producer. It has no stream, so its tensor must be complete."""

    def __init__(self, capsule: object) -> None:
        name = _capsule_name(capsule) if type(capsule).__name__ == "PyCapsule" else None
        if name not in _DEVICE_OFFSETS:
            raise InvalidInputError(f"expected a tensor with DLPack or an unused capsule, got {capsule!r}")
        self._capsule = capsule
        self._device = (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, name) + _DEVICE_OFFSETS[name])[:]

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device[0], self._device[1]

    def __dlpack__(self, **request: object) -> object:
        return self._capsule


def gpu_of(source: Any, what: str) -> _cuda.Gpu | None:
    """None for host memory."""
    if not hasattr(source, "__dlpack_device__"):
        raise TypeError(f"{what}: expected an array, or a tensor with DLPack, got {type(source).__name__}")
    kind, ordinal = source.__dlpack_device__()
    if kind in (CPU, _PINNED):
        return None
    if kind in (CUDA, _MANAGED):
        return _cuda.gpu_numbered(ordinal)
    raise InvalidInputError(f"{what}: expected host or CUDA memory, got DLPack's device type {int(kind)}")


def borrow(source: Any, stream: int | None, what: str, *, writable: bool) -> _core.Buffer:
    """The producer makes `stream` wait for the tensor. One that is only read is made contiguous if need be."""
    if getattr(source, "requires_grad", False):
        source = source.detach()
    buffer = _import(source, stream, what, writable)
    if buffer is None and not writable and (dense := _contiguous(source)) is not None:
        buffer = _import(dense, stream, what, writable)
    if buffer is None:
        raise InvalidInputError(f"{what}: expected a contiguous{', writable' if writable else ''} tensor")
    return buffer


def _import(source: Any, stream: int | None, what: str, writable: bool) -> _core.Buffer | None:
    try:
        capsule = source.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        capsule = source.__dlpack__(stream=stream)
    try:
        return _core.Buffer.from_capsule(capsule, writable)
    except InvalidInputError as error:
        raise InvalidInputError(f"{what}: {error}") from None


def _contiguous(source: Any) -> Any:
    """A copy by the tensor's own library, and so on the same device."""
    if hasattr(source, "contiguous"):
        return source.contiguous()
    if hasattr(source, "copy"):
        return source.copy(order="C")
    return None
