"""The few calls to NVIDIA's driver that order Laneway's work against other libraries' streams."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p

from laneway import _core
from laneway._errors import DeviceError, DeviceUnavailableError

_NOT_READY = 600
_FATAL_ERRORS = {214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911}  # as in src/cuda/driver.cpp
_RELAXED_CAPTURE = 2
_NON_BLOCKING = 1
_WITHOUT_TIMING = 2
_MEMORY_TYPE = 2
_HOST_MEMORY = 1


class Driver:
    """Works in a GPU's primary context, and puts the caller's context back. Handles and addresses are ints."""

    def __init__(self, ordinal: int) -> None:
        try:
            self._library = ctypes.CDLL("libcuda.so.1")
            # Keeps the GIL, for calls that never block: giving it up costs more than they do.
            self._quick = ctypes.PyDLL("libcuda.so.1")
        except OSError as error:
            raise DeviceUnavailableError(f"no NVIDIA driver was found: {error}") from None
        device, self._context = c_int(), c_void_p()
        self._check(self._library.cuInit(c_uint(0)), "start the driver")
        self._check(self._library.cuDeviceGet(byref(device), c_int(ordinal)), f"open cuda:{ordinal}")
        self._check(self._library.cuDevicePrimaryCtxRetain(byref(self._context), device), "create the GPU's context")

    def create_stream(self) -> int:
        stream = c_void_p()
        self._check(self._call(self._library.cuStreamCreate, byref(stream), c_uint(_NON_BLOCKING)), "create a stream")
        return stream.value or 0

    def create_event(self) -> int:
        event = c_void_p()
        self._check(self._call(self._library.cuEventCreate, byref(event), c_uint(_WITHOUT_TIMING)), "create an event")
        return event.value or 0

    def record(self, event: int, stream: int) -> None:
        self._check(self._call(self._library.cuEventRecord, c_void_p(event), c_void_p(stream)), "record an event")

    def make_wait(self, stream: int, event: int) -> None:
        result = self._call(self._library.cuStreamWaitEvent, c_void_p(stream), c_void_p(event), c_uint(0))
        self._check(result, "order work on the stream")

    def has_passed(self, event: int) -> bool:
        result = self._call(self._quick.cuEventQuery, c_void_p(event))
        if result == _NOT_READY:
            return False
        self._check(result, "finish work on the GPU")
        return True

    def is_capturing(self, stream: int) -> bool:
        """Also true of the legacy stream while using it would break another's capture."""
        status = c_int()
        return self._call(self._quick.cuStreamIsCapturing, c_void_p(stream), byref(status)) != 0 or status.value != 0

    def is_pinned(self, address: int) -> bool:
        kind = c_uint()
        result = self._call(self._quick.cuPointerGetAttribute, byref(kind), c_int(_MEMORY_TYPE), c_void_p(address))
        return result == 0 and kind.value == _HOST_MEMORY

    def copy(self, to: int, source: int, size: int, stream: int) -> None:
        arguments = c_void_p(to), c_void_p(source), c_size_t(size), c_void_p(stream)
        self._check(self._call(self._library.cuMemcpyAsync, *arguments), "copy a tensor")

    def _call(self, function: Callable[..., int], *arguments: object) -> int:
        _core.check_process()
        # In relaxed mode the call does not break a capture that is under way on another stream.
        mode = c_int(_RELAXED_CAPTURE)
        self._check(self._quick.cuCtxPushCurrent_v2(self._context), "use the GPU's context")
        try:
            self._quick.cuThreadExchangeStreamCaptureMode(byref(mode))
            return function(*arguments)
        finally:
            self._quick.cuThreadExchangeStreamCaptureMode(byref(mode))
            self._quick.cuCtxPopCurrent_v2(byref(c_void_p()))

    def _check(self, result: int, action: str) -> None:
        if result != 0:
            meaning = c_char_p(b"unknown")
            self._quick.cuGetErrorString(c_int(result), byref(meaning))
            advice = "; CUDA cannot recover from this, so restart the process" if result in _FATAL_ERRORS else ""
            raise DeviceError(
                f"cannot {action}: {(meaning.value or b'unknown').decode()} (CUDA error {result}){advice}"
            )
