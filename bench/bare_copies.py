"""Copies by the driver alone, to compare Laneway's with."""

from ctypes import CDLL, byref, c_size_t, c_void_p
from typing import Any

from numpy.typing import NDArray

import laneway

_NON_BLOCKING = 1


class BareCopies:
    """From `x` to the GPU, and from there to `y`, which is no larger. Used on the thread that made it."""

    def __init__(self, runtime: laneway.Runtime, x: NDArray[Any], y: NDArray[Any]) -> None:
        self._driver = CDLL("libcuda.so.1")
        context, self._stream = c_void_p(), c_void_p()
        _check(self._driver.cuDevicePrimaryCtxRetain(byref(context), int(runtime.device.removeprefix("cuda:"))))
        _check(self._driver.cuCtxSetCurrent(context))
        _check(self._driver.cuStreamCreate(byref(self._stream), _NON_BLOCKING))
        on_gpu = runtime.device_empty(x.shape, x.dtype)
        self._memory = x, y, on_gpu
        self._up = c_void_p(on_gpu.data_ptr()), c_void_p(x.ctypes.data), c_size_t(x.nbytes)
        self._down = c_void_p(y.ctypes.data), c_void_p(on_gpu.data_ptr()), c_size_t(y.nbytes)

    def up_and_down(self) -> None:
        _check(self._driver.cuMemcpyAsync(*self._up, self._stream))
        _check(self._driver.cuMemcpyAsync(*self._down, self._stream))
        _check(self._driver.cuStreamSynchronize(self._stream))

    def down_synchronously(self) -> None:
        _check(self._driver.cuMemcpyDtoH_v2(*self._down))


def _check(result: int) -> None:
    if result != 0:
        raise RuntimeError(f"the driver failed with CUDA error {result}")
