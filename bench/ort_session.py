"""An ONNX Runtime session through its C library, for builds that have no Python module.

Unlike Laneway's `ort:` devices, it lets calls overlap. It has ORT's default options, and runs without the GIL.
"""

import ctypes
import functools
import os
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_VERSION = 11
_LOG_ERRORS = 3
_FLOAT32 = 1

# Positions in OrtApi, which only grows at its end.
_SLOTS = {
    "GetErrorMessage": 2,
    "CreateEnv": 3,
    "CreateSession": 7,
    "Run": 9,
    "CreateSessionOptions": 10,
    "CreateTensorWithDataAsOrtValue": 49,
    "CreateMemoryInfo": 68,
    "ReleaseValue": 96,
    "SessionOptionsAppendExecutionProvider_CUDA_V2": 204,
    "CreateCUDAProviderOptions": 205,
}


class _Api:
    def __init__(self, library: str) -> None:
        entry = ctypes.CDLL(library).OrtGetApiBase
        entry.restype = POINTER(c_void_p)
        table = ctypes.CFUNCTYPE(POINTER(c_void_p), ctypes.c_uint32)(entry()[0])(_VERSION)
        self.functions = {name: ctypes.CFUNCTYPE(c_void_p)(table[slot]) for name, slot in _SLOTS.items()}
        self.environment = self.create("CreateEnv", _LOG_ERRORS, b"bench")
        self.host_memory = self.create("CreateMemoryInfo", b"Cpu", 0, 0, 0)

    def call(self, name: str, *arguments: object) -> None:
        if status := self.functions[name](*arguments):
            message = ctypes.string_at(self.functions["GetErrorMessage"](c_void_p(status)))
            raise RuntimeError(f"{name}: {message.decode(errors='replace')}")

    def create(self, name: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self.call(name, *arguments, byref(handle))
        return handle

    def over(self, array: NDArray[np.float32]) -> c_void_p:
        shape = (c_int64 * array.ndim)(*array.shape)
        memory = self.host_memory, c_void_p(array.ctypes.data), c_size_t(array.nbytes)
        return self.create("CreateTensorWithDataAsOrtValue", *memory, shape, c_size_t(array.ndim), _FLOAT32)


@functools.cache
def _api_of(library: str) -> _Api:
    return _Api(library)


class OrtSession:
    """For a model with one float32 input and one float32 output, which has `row_shape` for each row of the input."""

    def __init__(
        self, library: str, model: Path, names: tuple[str, str], row_shape: Sequence[int], on_gpu: bool
    ) -> None:
        self._api = api = _api_of(library)
        options = api.create("CreateSessionOptions")
        if on_gpu:
            api.call("SessionOptionsAppendExecutionProvider_CUDA_V2", options, api.create("CreateCUDAProviderOptions"))
        self._session = api.create("CreateSession", api.environment, os.fsencode(model), options)
        self._input_name, self._output_name = (c_char_p(name.encode()) for name in names)
        self._row_shape = row_shape

    def __call__(self, pixels: NDArray[np.float32]) -> list[NDArray[Any]]:
        pixels = np.ascontiguousarray(pixels, np.float32)
        output = np.empty((len(pixels), *self._row_shape), np.float32)
        given, wanted, one = self._api.over(pixels), self._api.over(output), c_size_t(1)
        try:
            inputs = byref(self._input_name), byref(given), one
            self._api.call("Run", self._session, None, *inputs, byref(self._output_name), one, byref(wanted))
        finally:
            for value in (given, wanted):
                self._api.functions["ReleaseValue"](value)
        return [output]
