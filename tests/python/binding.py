"""A small ctypes binding of the C API, for tests. The library is $LANEWAY_BUILD_DIR/liblaneway.so."""

# ruff: noqa: N818  (the errors have the names that they have in C++)

import ctypes
import functools
import os
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray

ROOT = Path(__file__).resolve().parents[2]
BUILD_DIR = Path(os.environ.get("LANEWAY_BUILD_DIR") or ROOT / "build").resolve()


class Error(Exception):
    """A failure that the library reported. There is a subclass for each laneway_status."""


# fmt: off
class InvalidArgument(Error): ...
class FileError(Error): ...
class InvalidModel(Error): ...
class Unsupported(Error): ...
class InvalidInput(Error): ...
class OutOfMemory(Error): ...
class DeviceUnavailable(Error): ...
class DeviceError(Error): ...
class WrongContext(Error): ...
class Cancelled(Error): ...
class InternalError(Error): ...
class DeadlineExceeded(Error): ...
# fmt: on


_ERRORS: dict[int, type[Error]] = {
    1: InvalidArgument,
    2: FileError,
    3: InvalidModel,
    4: Unsupported,
    5: InvalidInput,
    6: OutOfMemory,
    7: DeviceUnavailable,
    8: DeviceError,
    9: WrongContext,
    10: Cancelled,
    11: InternalError,
    12: DeadlineExceeded,
}


class _Option(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_char_p))


class _NamedTensor(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("tensor", c_void_p))


class _Request(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("inputs", POINTER(_NamedTensor)),
        ("input_count", c_size_t),
        ("outputs", POINTER(_NamedTensor)),
        ("output_count", c_size_t),
        ("timeout_seconds", c_double),
        ("should_cancel", c_void_p),
        ("cancel_context", c_void_p),
    )


class _NamedShape(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("shape", POINTER(c_int64)), ("rank", c_size_t))


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Stats(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *_fields(c_uint64, "memory_budget device_bytes peak_device_bytes weight_bytes arena_bytes tuning_bytes"),
        *_fields(c_uint64, "tensor_bytes reserve_bytes reserve_used_bytes pinned_budget pinned_bytes"),
        *_fields(c_uint64, "models lanes queued running succeeded failed cancelled expired split batches"),
        ("batch_sizes", c_uint64 * 8),
        *_fields(c_double, "mean_batch_size queue_seconds_mean queue_seconds_p50 queue_seconds_p99 queue_seconds_max"),
        *_fields(c_uint64, "variants_compiled shapes_tuned graphs"),
    )


class _TensorInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_int),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("dim_names", POINTER(c_char_p)),
    )


# Each function's result type, then its argument types.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "runtime_create": (c_int, POINTER(_Option), c_size_t, POINTER(c_void_p)),
    "runtime_release": (None, c_void_p),
    "runtime_device": (c_char_p, c_void_p),
    "runtime_stats": (c_int, c_void_p, POINTER(Stats)),
    "runtime_set_memory_budget": (c_int, c_void_p, c_uint64),
    "runtime_trim": (c_int, c_void_p),
    "tensor_wrap": (c_int, c_void_p, c_int, POINTER(c_int64), c_size_t, POINTER(c_void_p)),
    "tensor_release": (None, c_void_p),
    "tensor_data": (c_void_p, c_void_p),
    "tensor_dtype": (c_int, c_void_p),
    "tensor_rank": (c_size_t, c_void_p),
    "tensor_shape": (POINTER(c_int64), c_void_p),
    "model_load": (c_int, c_void_p, c_char_p, POINTER(_Option), c_size_t, POINTER(c_void_p)),
    "model_load_bytes": (c_int, c_void_p, c_char_p, c_size_t, POINTER(_Option), c_size_t, POINTER(c_void_p)),
    "model_release": (None, c_void_p),
    "model_input_count": (c_size_t, c_void_p),
    "model_output_count": (c_size_t, c_void_p),
    "model_input": (POINTER(_TensorInfo), c_void_p, c_size_t),
    "model_output": (POINTER(_TensorInfo), c_void_p, c_size_t),
    "model_warm": (c_int, c_void_p, POINTER(_NamedShape), c_size_t, c_size_t),
    "model_run": (c_int, c_void_p, POINTER(_Request), POINTER(c_void_p)),
    "model_submit": (c_int, c_void_p, POINTER(_Request), POINTER(c_void_p)),
    "future_get": (c_int, c_void_p, POINTER(c_void_p)),
    "future_release": (None, c_void_p),
}


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        # The plugin binds to a copy that is loaded already, such as the package's.
        library = ctypes.CDLL("liblaneway.so.0", os.RTLD_NOLOAD)
    except OSError:
        library = ctypes.CDLL(str(BUILD_DIR / "liblaneway.so"))
    for name, (result, *arguments) in _PROTOTYPES.items():
        function = getattr(library, f"laneway_{name}")
        function.restype, function.argtypes = result, arguments
    return library


def _check(status: int) -> None:
    if status != 0:
        raise _ERRORS.get(status, Error)(_library().laneway_last_error().decode(errors="replace"))


def _options(options: Mapping[str, object]) -> tuple[ctypes.Array[_Option], int]:
    pairs = [_Option(name.encode(), str(value).encode()) for name, value in options.items()]
    return (_Option * len(pairs))(*pairs), len(pairs)


def _wrap(array: NDArray[Any]) -> c_void_p:
    tensor = c_void_p()
    dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    shape = (c_int64 * array.ndim)(*array.shape)
    _check(_library().laneway_tensor_wrap(array.ctypes.data, dtype, shape, array.ndim, byref(tensor)))
    return tensor


def _take(tensor: int) -> NDArray[Any]:
    """Copies a host tensor into an array and releases it."""
    library = _library()
    shape = library.laneway_tensor_shape(tensor)[: library.laneway_tensor_rank(tensor)]
    array = np.empty(shape, onnx.helper.tensor_dtype_to_np_dtype(library.laneway_tensor_dtype(tensor)))
    ctypes.memmove(array.ctypes.data, library.laneway_tensor_data(tensor), array.nbytes)
    library.laneway_tensor_release(tensor)
    return array


def _arrays(inputs: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
    return {name: np.require(value, requirements="CA") for name, value in inputs.items()}


@contextmanager
def _request(inputs: Mapping[str, NDArray[Any]], outputs: Mapping[str, NDArray[Any]]) -> Iterator[_Request]:
    with ExitStack() as cleanup:

        def listed(arrays: Mapping[str, NDArray[Any]]) -> tuple[ctypes.Array[_NamedTensor], int]:
            named = []
            for name, array in arrays.items():
                tensor = _wrap(array)
                cleanup.callback(_library().laneway_tensor_release, tensor)
                named.append(_NamedTensor(name.encode(), tensor))
            return (_NamedTensor * len(named))(*named), len(named)

        yield _Request(ctypes.sizeof(_Request), *listed(inputs), *listed(outputs))


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None  # a free dimension is its name, or "" if it has none


def _describe(info: _TensorInfo) -> TensorInfo:
    sizes = tuple(
        info.shape[axis] if info.shape[axis] >= 0 else info.dim_names[axis].decode(errors="replace")
        for axis in range(info.rank)
    )
    dtype = onnx.helper.tensor_dtype_to_np_dtype(info.dtype)
    return TensorInfo(info.name.decode(errors="replace"), dtype, sizes if info.rank >= 0 else None)


def _collect(outputs: list[TensorInfo], function: Any, *arguments: object) -> dict[str, NDArray[Any]]:
    results = (c_void_p * len(outputs))()
    _check(function(*arguments, results))
    return {info.name: _take(tensor) for info, tensor in zip(outputs, results, strict=True)}


class Future:
    def __init__(self, handle: c_void_p, outputs: list[TensorInfo], arrays: object) -> None:
        self._handle, self._outputs = handle, outputs
        # The finaliser holds the arrays, which the request borrows until it has ended.
        weakref.finalize(self, lambda _: _library().laneway_future_release(handle), arrays)

    def get(self) -> dict[str, NDArray[Any]]:
        return _collect(self._outputs, _library().laneway_future_get, self._handle)


class Model:
    def __init__(self, handle: c_void_p) -> None:
        library = _library()
        self._handle = handle
        weakref.finalize(self, library.laneway_model_release, handle)
        inputs, outputs = library.laneway_model_input_count(handle), library.laneway_model_output_count(handle)
        self.inputs = [_describe(library.laneway_model_input(handle, i).contents) for i in range(inputs)]
        self.outputs = [_describe(library.laneway_model_output(handle, i).contents) for i in range(outputs)]

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
        """The outputs by name, in the model's order."""
        with _request(_arrays(inputs), {}) as request:
            return _collect(self.outputs, _library().laneway_model_run, self._handle, byref(request))

    def submit(self, inputs: Mapping[str, ArrayLike], **outputs: NDArray[Any]) -> Future:
        future = c_void_p()
        with _request(arrays := _arrays(inputs), outputs) as request:
            _check(_library().laneway_model_submit(self._handle, byref(request), byref(future)))
        return Future(future, self.outputs, (arrays, outputs))

    def warm(self, inputs: Mapping[str, ArrayLike], callers: int = 1) -> None:
        """For the shapes of these inputs."""
        shapes = {name.encode(): np.shape(value) for name, value in inputs.items()}
        named = [_NamedShape(name, (c_int64 * len(shape))(*shape), len(shape)) for name, shape in shapes.items()]
        _check(_library().laneway_model_warm(self._handle, (_NamedShape * len(named))(*named), len(named), callers))


class Runtime:
    def __init__(self, device: str = "auto", **options: object) -> None:
        self._handle = c_void_p()
        _check(_library().laneway_runtime_create(*_options({"device": device, **options}), byref(self._handle)))
        weakref.finalize(self, _library().laneway_runtime_release, self._handle)
        self.device: str = _library().laneway_runtime_device(self._handle).decode()

    def stats(self) -> Stats:
        stats = Stats(ctypes.sizeof(Stats))
        _check(_library().laneway_runtime_stats(self._handle, byref(stats)))
        return stats

    def set_memory_budget(self, size: int) -> None:
        _check(_library().laneway_runtime_set_memory_budget(self._handle, size))

    def trim(self) -> None:
        _check(_library().laneway_runtime_trim(self._handle))

    def load(
        self, source: str | Path | bytes | onnx.ModelProto, precision: str = "default", **options: object
    ) -> Model:
        """Fallback is off unless asked for, so that no test of the engine passes on ONNX Runtime."""
        if isinstance(source, onnx.ModelProto):
            source = source.SerializeToString()
        model = c_void_p()
        given = _options({"precision": precision, "fallback": "off", **options})
        if isinstance(source, bytes):
            _check(_library().laneway_model_load_bytes(self._handle, source, len(source), *given, byref(model)))
        else:
            _check(_library().laneway_model_load(self._handle, os.fsencode(source), *given, byref(model)))
        return Model(model)
