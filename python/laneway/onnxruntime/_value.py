"""OrtValue: a tensor on the host or the GPU."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

import laneway
from laneway.onnxruntime._description import ELEMENT_TYPES, type_string

ElementType = DTypeLike | int


class OrtValue:
    """Made by its class methods, and by sessions."""

    def __init__(self, tensor: laneway.Tensor) -> None:
        self._tensor = tensor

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
    ) -> OrtValue:
        """Uninitialised. As in ONNX Runtime, it is outside any session's gpu_mem_limit."""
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
        if not isinstance(data, np.ndarray | OrtValue):
            raise TypeError(f"expected a NumPy array or an OrtValue, got {type(data).__name__}")
        if isinstance(data, np.ndarray) and data.size == np.prod(self._tensor.shape):
            data = data.reshape(self._tensor.shape)
        with as_runtime_error():
            self._tensor.copy_from(data._tensor if isinstance(data, OrtValue) else data)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        array = self.numpy()
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    def __dlpack__(self, **request: Any) -> Any:
        return self._tensor.__dlpack__(**request)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()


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


def _dtype(element_type: ElementType) -> DTypeLike:
    if not isinstance(element_type, int):
        return element_type
    for name, (number, _) in ELEMENT_TYPES.items():
        if number == element_type:
            return name
    raise RuntimeError(f"Laneway's tensors cannot hold ONNX's element type {element_type}")
