"""Another library's streams and tensors, on the mock driver."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_int, c_uint32, c_void_p, py_object

from laneway import _core

driver = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    assert getattr(driver, name)(*arguments) == 0, name


def create(name):
    handle = c_void_p()
    call("cuCtxPushCurrent_v2", None)
    call(name, byref(handle), 0)
    call("cuCtxPopCurrent_v2", byref(c_void_p()))
    return handle.value


def new_stream():
    return create("cuStreamCreate")


def is_stalled(stream):
    event = c_void_p(create("cuEventCreate"))
    call("cuEventRecord", event, c_void_p(stream))
    return all(driver.cuEventQuery(event) != 0 for _ in range(2))


class Stall:
    """Holds a stream up until `end`. The mock keeps the word's address for good."""

    all = []  # noqa: RUF012

    def __init__(self, stream):
        self._word = c_uint32(0)
        self.all.append(self)
        call("cuStreamWaitValue32_v2", c_void_p(stream), byref(self._word), 1, 0)

    def end(self):
        self._word.value = 1


class Capture:
    def __init__(self, stream):
        self._stream = c_void_p(stream)

    def __enter__(self):
        call("cuCtxPushCurrent_v2", None)
        call("cuStreamBeginCapture_v2", self._stream, 0)

    def __exit__(self, *error):
        call("cuStreamEndCapture", self._stream, byref(c_void_p()))
        call("cuCtxPopCurrent_v2", byref(c_void_p()))


class GpuArray:
    """Has the memory of a `laneway.Tensor` or of an array, and its work is on `stream`."""

    def __init__(self, memory, stream, ordinal=0):
        self.memory, self.stream, self._ordinal = memory, stream, ordinal

    def __dlpack_device__(self):
        return 2, self._ordinal

    def __dlpack__(self, *, stream):
        assert stream not in (None, 0, 2)
        if stream != self.stream:
            event = c_void_p(create("cuEventCreate"))
            call("cuEventRecord", event, c_void_p(self.stream))
            call("cuStreamWaitEvent", c_void_p(stream), event, 0)
        return self.memory.__dlpack__(stream=None if hasattr(self.memory, "flags") else -1)


_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
_DLTENSOR_BYTES = 48
_TABLE_NAME = b"dlpack_exchange_api"


@ctypes.PYFUNCTYPE(c_int, py_object, c_void_p)
def _describe(array, tensor):
    array.capsule = array.memory.__dlpack__(stream=-1)
    ctypes.memmove(tensor, _capsule_pointer(array.capsule, b"dltensor"), _DLTENSOR_BYTES)
    ExchangedArray.current_stream = array.stream
    return 0


@ctypes.PYFUNCTYPE(c_int, c_int, c_int, POINTER(c_void_p))
def _current_stream(device_type, device, stream):
    stream[0] = ExchangedArray.current_stream
    return 0


_table = (c_void_p * 7)(1, 0, 0, 0, 0, ctypes.cast(_describe, c_void_p), ctypes.cast(_current_stream, c_void_p))


class ExchangedArray(GpuArray):
    """Offers DLPack's C functions, as torch does."""

    __dlpack_c_exchange_api__ = _new_capsule(_table, _TABLE_NAME, None)
    current_stream = 0

    def __dlpack__(self, *, stream):
        raise AssertionError("the C functions were passed over")


def consume(tensor, stream):
    """As another library's from_dlpack. The result keeps the tensor's memory."""
    return _core.Buffer.from_dlpack(tensor.__dlpack__(stream=stream, max_version=(1, 0)), "the tensor", True)
