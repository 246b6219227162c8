"""Memory that NumPy cannot describe: a tensor on the GPU, or one behind a raw pointer."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from laneway import _core, _cuda, _dlpack
from laneway._backlog import wait_until
from laneway._errors import InvalidArgumentError, InvalidInputError
from laneway._streams import Enqueued, StreamLike, handle_of, keeper_of

_BFLOAT16 = 16


class Tensor:
    """A dense, row-major tensor. `torch.from_dlpack` and `cupy.from_dlpack` share its memory.

    Models and `Runtime.device_empty` make tensors, as do `from_pointer` and `from_dlpack`.
    """

    def __init__(self, buffer: _core.Buffer, gpu: _cuda.Gpu | None) -> None:
        self._buffer = buffer
        self._gpu = gpu
        self._writer: Enqueued | None = None
        self._readers: dict[int, object] = {}  # the streams that DLPack's consumers named, and what keeps each alive

    @classmethod
    def from_pointer(
        cls, address: int, shape: int | Sequence[int], dtype: DTypeLike, *, device: str = "cpu", owner: object = None
    ) -> Tensor:
        """Borrows memory on "cpu" or "cuda:N". It must outlive the tensor's uses, unless `owner` keeps it alive."""
        gpu = None if device == "cpu" else _cuda.gpu_named(device)
        buffer = _core.Buffer.wrap(address, dtype_code(dtype), as_shape(shape), owner)
        if address == 0 and buffer.nbytes > 0:
            raise InvalidArgumentError(f"the address of a tensor of shape {tuple(buffer.shape)} is null")
        return cls(buffer, gpu)

    @classmethod
    def from_dlpack(cls, source: Any) -> Tensor:
        """Shares the memory of a contiguous, writable tensor, once the work that produces it has ended."""
        gpu = _dlpack.gpu_of(source, "the tensor")
        if gpu is None:
            return cls(_dlpack.borrow(source, None, "the tensor", writable=True), None)
        stream = gpu.private_stream()
        buffer = _dlpack.borrow(source, stream.handle, "the tensor", writable=True)
        gpu.wait_for(stream.handle)
        return cls(buffer, gpu)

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
        return "cpu" if self._gpu is None else self._gpu.name

    def data_ptr(self) -> int:
        """The address. Keep the tensor until the work that uses this has ended."""
        return self._buffer.address

    def numpy(self) -> NDArray[Any]:
        """A view of host memory, or a copy of the GPU's. Waits for the request that writes it, and raises its error."""
        self._wait()
        if self._gpu is None:
            return self._buffer.as_array()
        array = np.empty(self.shape, self.dtype)
        _copy(self._gpu, _over(array), self)
        return array

    def copy_from(self, source: ArrayLike | Tensor) -> None:
        """Overwrites the tensor with a host array or a `Tensor` of the same type and shape, and waits for the copy."""
        if isinstance(source, Tensor):
            source._wait()
        else:
            source = _over(np.asarray(source, order="C"))
        if (source.dtype_name, source.shape) != (self.dtype_name, self.shape):
            raise InvalidInputError(f"cannot copy {source!r} into {self!r}")
        if self._writer is not None:
            wait_until(self._writer.ready)
            self._writer = None
        if (gpu := self._gpu or source._gpu) is None:
            np.copyto(self.numpy(), source.numpy())
        else:
            _copy(gpu, self, source)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if self._gpu is not None:
            raise TypeError(f"{self!r} is not in host memory; call its numpy() for a copy")
        array = self.numpy()
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_dlpack.CPU, 0) if self._gpu is None else (_dlpack.CUDA, self._gpu.ordinal)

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
        if self._gpu is None:
            self._wait()
        elif stream != _dlpack.NO_ORDERING:
            handle = handle_of(_cuda.LEGACY_STREAM if stream is None else stream)
            self._order_before(handle)
            self._readers.setdefault(handle, keeper_of(handle))
        # The consumer holds this object, so that __del__ runs only when both are done with it.
        view = _core.Buffer.wrap(self.data_ptr(), self._buffer.dtype, self._buffer.shape, self)
        return view.as_dlpack(None if self._gpu is None else self._gpu.ordinal).__dlpack__(max_version=max_version)

    def __del__(self) -> None:
        # A consumer lets go when its kernels are queued, not when they have run.
        if self._gpu is not None and self._readers:
            self._gpu.hold_behind(self._readers, self._buffer)

    def __repr__(self) -> str:
        return f"<laneway.Tensor {self.dtype_name} {list(self.shape)} on {self.device}>"

    def _wait(self) -> None:
        if self._writer is not None:
            self._writer.wait()

    def _order_before(self, stream: int) -> None:
        if self._writer is not None:
            self._writer.order_before(stream)
        if self._gpu is not None:
            for reader in list(self._readers):
                self._gpu.order(reader, stream)


def _over(array: NDArray[Any]) -> Tensor:
    return Tensor.from_pointer(array.ctypes.data, array.shape, array.dtype, owner=array)


def _copy(gpu: _cuda.Gpu, to: Tensor, source: Tensor) -> None:
    if to.nbytes == 0:
        return
    stream = gpu.private_stream()
    for tensor in (to, source):
        tensor._order_before(stream.handle)
    gpu.wait_for(stream.handle)  # a copy to ordinary memory would wait where no signal gets through
    gpu.driver.copy(to.data_ptr(), source.data_ptr(), to.nbytes, stream.handle)
    gpu.wait_for(stream.handle)


def as_shape(shape: int | Sequence[int]) -> list[int]:
    return [operator.index(size) for size in shape] if isinstance(shape, Sequence) else [operator.index(shape)]


def dtype_code(dtype: DTypeLike) -> int:
    """ONNX's number for the type. "bfloat16" is known without ml_dtypes."""
    return _BFLOAT16 if isinstance(dtype, str) and dtype == "bfloat16" else _core.dtype_code(np.dtype(dtype))
