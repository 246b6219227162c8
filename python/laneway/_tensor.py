"""Memory that NumPy cannot describe: a tensor on the GPU, or one behind a raw pointer."""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from laneway import _core
from laneway._errors import InvalidArgumentError, InvalidInputError
from laneway._streams import LEGACY_STREAM, StreamLike, handle_of, keeper_of

_BFLOAT16 = 16

# DLPack's numbers
_CPU = 1
_CUDA = 2
_NO_ORDERING = -1


class Tensor:
    """A dense, row-major tensor. `torch.from_dlpack` and `cupy.from_dlpack` share its memory.

    Models and `Runtime.device_empty` make tensors, as do `from_pointer` and `from_dlpack`.
    """

    def __init__(self, buffer: _core.Buffer) -> None:
        self._buffer = buffer

    @classmethod
    def from_pointer(
        cls, address: int, shape: int | Sequence[int], dtype: DTypeLike, *, device: str = "cpu", owner: object = None
    ) -> Tensor:
        """Borrows memory on "cpu" or "cuda:N". It must outlive the tensor's uses, unless `owner` keeps it alive."""
        buffer = _core.Buffer.wrap(address, dtype_code(dtype), as_shape(shape), owner)
        buffer.gpu = gpu_named(device)
        if address == 0 and buffer.nbytes > 0:
            raise InvalidArgumentError(f"the address of a tensor of shape {tuple(buffer.shape)} is null")
        return cls(buffer)

    @classmethod
    def from_dlpack(cls, source: Any) -> Tensor:
        """Shares the memory of a contiguous, writable tensor, once the work that produces it has ended."""
        return cls(_core.Buffer.from_dlpack(source, "the tensor", writable=True))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._buffer.shape)

    @property
    def dtype_name(self) -> str:
        return _core.dtype_name(self._buffer.dtype)

    @property
    def dtype(self) -> np.dtype[Any]:
        """A type that NumPy lacks needs the ml_dtypes package."""
        return _core.numpy_dtype(self._buffer.dtype)

    @property
    def nbytes(self) -> int:
        return self._buffer.nbytes

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""
        return "cpu" if (gpu := self._buffer.gpu) is None else f"cuda:{gpu}"

    def data_ptr(self) -> int:
        """The address. Keep the tensor until the work that uses this has ended."""
        return self._buffer.address

    def numpy(self) -> NDArray[Any]:
        """A view of host memory, or a copy of the GPU's. Waits for the request that writes it, and raises its error."""
        self._buffer.wait()
        if self._buffer.gpu is None:
            return self._buffer.as_array()
        array = np.empty(self.shape, self.dtype)
        _over(array)._buffer.copy_from(self._buffer)
        return array

    def copy_from(self, source: ArrayLike | Tensor) -> None:
        """Overwrites the tensor with a host array or a `Tensor` of the same type and shape, and waits for the copy."""
        if isinstance(source, Tensor):
            source._buffer.wait()
        else:
            source = _over(np.asarray(source, order="C"))
        if (source.dtype_name, source.shape) != (self.dtype_name, self.shape):
            raise InvalidInputError(f"cannot copy {source!r} into {self!r}")
        self._buffer.copy_from(source._buffer)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if self._buffer.gpu is not None:
            raise TypeError(f"{self!r} is not in host memory; call its numpy() for a copy")
        array = self.numpy()
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_CPU, 0) if (gpu := self._buffer.gpu) is None else (_CUDA, gpu)

    def __dlpack__(
        self,
        *,
        stream: StreamLike | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError(f"{self!r} can be shared but not copied; call its numpy() for a copy on the host")
        if self._buffer.gpu is None:
            self._buffer.wait()
        elif stream != _NO_ORDERING:
            handle = handle_of(LEGACY_STREAM if stream is None else stream)
            self._buffer.lend_to(handle, keeper_of(handle))
        return self._buffer.as_dlpack().__dlpack__(max_version=max_version)

    def __repr__(self) -> str:
        return f"<laneway.Tensor {self.dtype_name} {list(self.shape)} on {self.device}>"


def _over(array: NDArray[Any]) -> Tensor:
    return Tensor.from_pointer(array.ctypes.data, array.shape, array.dtype, owner=array)


def gpu_named(device: str) -> int | None:
    if device == "cpu":
        return None
    match = re.fullmatch(r"cuda(?::(\d+))?", str(device))
    if match is None:
        raise InvalidArgumentError(f'device: expected "cpu" or "cuda:N", got {device!r}')
    return int(match[1] or 0)


def as_shape(shape: int | Sequence[int]) -> list[int]:
    return [operator.index(size) for size in shape] if isinstance(shape, Sequence) else [operator.index(shape)]


def dtype_code(dtype: DTypeLike) -> int:
    """ONNX's number for the type. "bfloat16" is known without ml_dtypes."""
    return _BFLOAT16 if isinstance(dtype, str) and dtype == "bfloat16" else _core.dtype_code(np.dtype(dtype))
