"""OrtValue: a tensor on the host or the GPU."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

import laneway
from laneway.onnxruntime import _real
from laneway.onnxruntime._description import ELEMENT_TYPES, type_string

ElementType = DTypeLike | int

_DTYPE_NAMES = {number: name for name, (number, _) in ELEMENT_TYPES.items()}


class OrtValue:
    """Made by its class methods, and by sessions. For a type that Laneway lacks, they give ONNX Runtime's own."""

    def __init__(self, ortvalue: Any, numpy_obj: NDArray[Any] | None = None) -> None:
        """Takes a `laneway.Tensor`, or a tensor of ONNX Runtime's extension module."""
        self._tensor: laneway.Tensor = ortvalue if isinstance(ortvalue, laneway.Tensor) else _tensor_of(ortvalue)
        self._numpy_obj = numpy_obj

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """Shares a contiguous array's memory on "cpu", and copies it to "cuda"."""
        array = np.require(numpy_obj, requirements=("C", "A"))
        if device_named(device_type, device_id) == "cpu":
            return borrow(array.ctypes.data, array.shape, array.dtype, "cpu", owner=array)
        value = cls.ortvalue_from_shape_and_type(array.shape, array.dtype, device_type, device_id)
        value.update_inplace(array)
        return value

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], /, onnx_element_type: int) -> OrtValue:
        """Reads the array's bits as another type of the same width, such as bfloat16."""
        if _is_only_real(onnx_element_type):
            real: OrtValue = _real.package.OrtValue.ortvalue_from_numpy_with_onnx_type(data, onnx_element_type)
            return real
        array = np.require(data, requirements=("C", "A"))
        value = borrow(array.ctypes.data, array.shape, onnx_element_type, "cpu", owner=array)
        if value.tensor_size_in_bytes() != array.nbytes:
            raise RuntimeError(f"{array.dtype} and {value.data_type()} differ in width")
        return value

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: Any = None,
    ) -> OrtValue:
        """Uninitialised. As in ONNX Runtime, it is outside any session's gpu_mem_limit."""
        if memory_info is not None:
            device_type, device_id = "cuda" if memory_info.name == "Cuda" else "cpu", memory_info.device_id
        if _is_only_real(element_type):
            real: OrtValue = _real.package.OrtValue.ortvalue_from_shape_and_type(
                shape, element_type, device_type, device_id
            )
            return real
        device = device_named(device_type, device_id)
        with as_runtime_error():
            # The reference device hands out host memory, and needs neither a GPU nor ONNX Runtime.
            runtime = laneway.default_runtime("reference" if device == "cpu" else device)
            return cls(runtime.device_empty(list(shape), _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        with as_runtime_error():
            return cls(laneway.Tensor.from_dlpack(data))

    def data_ptr(self) -> int:
        return self._tensor.data_ptr()

    def device_name(self) -> str:
        return self._tensor.device.partition(":")[0]

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def data_type(self) -> str:
        return type_string(self._tensor.dtype_name)

    def element_type(self) -> int:
        return ELEMENT_TYPES[self._tensor.dtype_name][0]

    def tensor_size_in_bytes(self) -> int:
        return self._tensor.nbytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def numpy(self) -> NDArray[Any]:
        """A view of host memory, or a copy of the GPU's."""
        with as_runtime_error():
            return self._tensor.numpy()

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        source = content_of(data)
        if not isinstance(source, np.ndarray | laneway.Tensor):
            raise TypeError(f"expected a NumPy array or an OrtValue, got {type(data).__name__}")
        if math.prod(source.shape) == math.prod(self._tensor.shape):
            source = reshaped(source, self._tensor.shape)
        with as_runtime_error():
            self._tensor.copy_from(source)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        array = self.numpy()
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    def __dlpack__(self, **request: Any) -> Any:
        return self._tensor.__dlpack__(**request)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()

    # ONNX Runtime's functions take any object of this class's name that has these.

    _session = None
    _is_webgpu_buffer = False

    @functools.cached_property
    def _ortvalue(self) -> Any:
        tensor, is_bool = self._tensor, self._tensor.dtype_name == "bool"
        tensor._buffer.wait()
        if is_bool:  # which ONNX Runtime takes only as bytes
            tensor = borrow(tensor.data_ptr(), tensor.shape, np.uint8, tensor.device, owner=tensor)._tensor
        return _real.package.capi._pybind_state.OrtValue.from_dlpack(tensor.__dlpack__(), is_bool)

    def _get_c_value(self) -> Any:
        return self._ortvalue


_real.lend_methods(OrtValue, lambda value: value)


class HostValue(OrtValue):
    """A result that is no block of memory: strings, a sequence, a map, or no value."""

    def __init__(self, content: Any, declared_type: str) -> None:
        self._content = content
        self._type = declared_type.removeprefix("optional(")[:-1] if "optional" in declared_type else declared_type

    def data_type(self) -> str:
        return self._type

    def device_name(self) -> str:
        return "cpu"

    def element_type(self) -> int:
        return 8

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return self._type.startswith("seq(tensor")

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def numpy(self) -> NDArray[Any]:
        if not isinstance(self._content, np.ndarray):
            raise RuntimeError(f"the OrtValue holds no tensor; its type is {self._type}")
        return self._content


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    """Waits for the copies."""
    for source, target in zip(src, dst, strict=True):
        OrtValue(content_of(target)).update_inplace(source)


def content_of(value: Any) -> Any:
    """What Laneway takes for an OrtValue of either package. Any other object stays as it is."""
    if isinstance(value, OrtValue):
        return value._content if isinstance(value, HostValue) else value._tensor
    if is_real(value) and value.has_value() and value.is_tensor():
        if value.element_type() in _DTYPE_NAMES:
            return _tensor_of(value)
        if value.data_type() == "tensor(string)":
            return value.numpy()
    return value


def as_ortvalue(result: Any, declared_type: str) -> OrtValue:
    if isinstance(result, laneway.Tensor):
        return OrtValue(result)
    if isinstance(result, np.ndarray) and result.dtype != object:
        return OrtValue.ortvalue_from_numpy(result)
    return result if is_real(result) else HostValue(result, declared_type)


def is_real(value: Any) -> bool:
    return _real.package is not None and isinstance(value, _real.package.OrtValue)


def reshaped(value: Any, shape: Sequence[int]) -> Any:
    if not isinstance(value, laneway.Tensor):
        return value.reshape(shape)
    if value.shape == tuple(shape):
        return value
    value._buffer.wait()
    return laneway.Tensor.from_pointer(value.data_ptr(), shape, value.dtype_name, device=value.device, owner=value)


def device_named(device_type: str, device_id: int | None) -> str:
    match device_type.lower():
        case "cpu":
            return "cpu"
        case "cuda" | "gpu":
            return f"cuda:{device_id or 0}"
    raise RuntimeError(f'device_type: expected "cpu" or "cuda", got "{device_type}"')


def borrow(
    address: int, shape: Sequence[int], element_type: ElementType, device: str, owner: object = None
) -> OrtValue:
    with as_runtime_error():
        tensor = laneway.Tensor.from_pointer(address, list(shape), _dtype(element_type), device=device, owner=owner)
    return OrtValue(tensor)


@contextlib.contextmanager
def as_runtime_error() -> Iterator[None]:
    """ONNX Runtime's values raise plain RuntimeErrors, and some of Laneway's errors are also ValueErrors."""
    try:
        yield
    except laneway.Error as error:
        raise RuntimeError(str(error)) from None


def _tensor_of(real: Any) -> laneway.Tensor:
    device = device_named(real.device_name(), None if real.device_name() == "cpu" else real.__dlpack_device__()[1])
    return borrow(real.data_ptr(), real.shape(), real.element_type(), device, owner=real)._tensor


def _is_only_real(element_type: ElementType) -> bool:
    return isinstance(element_type, int) and element_type not in _DTYPE_NAMES and _real.package is not None


def _dtype(element_type: ElementType) -> DTypeLike:
    if not isinstance(element_type, int):
        return element_type
    if element_type not in _DTYPE_NAMES:
        raise RuntimeError(f"Laneway's tensors cannot hold ONNX's element type {element_type}")
    return _DTYPE_NAMES[element_type]
