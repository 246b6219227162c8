"""The copies that a GPU makes, as CUPTI records them."""

import ctypes
import functools
import os
from collections.abc import Callable
from ctypes import POINTER, byref, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

_MEMCPY_ACTIVITY = 1
_PAGEABLE = 1
_ASYNC = 1
_UP_AND_DOWN = (1, 2)
_FORCED_FLUSH = 1
_BUFFER_WORDS = 1 << 20


class Copy(NamedTuple):
    size: int
    is_pageable: bool
    is_synchronous: bool
    crosses_bus: bool


class _Record(ctypes.Structure):
    """The start of CUpti_ActivityMemcpy, which is the same in every version."""

    _fields_ = (
        ("kind", c_uint32),
        ("direction", c_uint8),
        ("source", c_uint8),
        ("destination", c_uint8),
        ("flags", c_uint8),
        ("size", c_uint64),
    )


class CopyTrace:
    def __init__(self) -> None:
        self._cupti = _open_cupti()
        self._buffers: list[object] = []
        self._copies: list[Copy] = []
        lend = ctypes.CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))(self._lend_buffer)
        read = ctypes.CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)(self._read_buffer)
        self._callbacks = lend, read
        self._call("cuptiActivityRegisterCallbacks", lend, read)

    def watch(self, action: Callable[[], object]) -> list[Copy]:
        self._copies = []
        self._call("cuptiActivityEnable", _MEMCPY_ACTIVITY)
        try:
            action()
        finally:
            self._call("cuptiActivityFlushAll", 0)
            self._call("cuptiActivityDisable", _MEMCPY_ACTIVITY)
            self._call("cuptiActivityFlushAll", _FORCED_FLUSH)
        return self._copies

    def _lend_buffer(self, buffer: Any, size: Any, most_records: Any) -> None:
        words = (c_uint64 * _BUFFER_WORDS)()
        self._buffers.append(words)
        buffer[0], size[0], most_records[0] = ctypes.addressof(words), ctypes.sizeof(words), 0

    def _read_buffer(self, context: int, stream: int, buffer: int, size: int, filled: int) -> None:
        pointer = POINTER(_Record)()
        while self._cupti.cuptiActivityGetNextRecord(c_void_p(buffer), c_size_t(filled), byref(pointer)) == 0:
            record = pointer.contents
            if record.kind == _MEMCPY_ACTIVITY:
                is_pageable = _PAGEABLE in (record.source, record.destination)
                self._copies.append(
                    Copy(record.size, is_pageable, not record.flags & _ASYNC, record.direction in _UP_AND_DOWN)
                )

    def _call(self, name: str, *arguments: object) -> None:
        if result := getattr(self._cupti, name)(*arguments):
            raise RuntimeError(f"{name} failed with CUPTI error {result}")


@functools.cache
def copy_trace() -> CopyTrace:
    """There is one for the life of the process, since CUPTI keeps its callbacks."""
    return CopyTrace()


def _open_cupti() -> ctypes.CDLL:
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    for major in (13, 12):
        for folder in ("", f"{toolkit}/lib64/", f"{toolkit}/extras/CUPTI/lib64/"):
            try:
                return ctypes.CDLL(f"{folder}libcupti.so.{major}")
            except OSError:
                continue
    raise RuntimeError("CUPTI was not found; install nvidia-cuda-cupti, and use scripts/with-libraries.sh")
