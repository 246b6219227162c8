"""Stands in for the driver, so that the ordering of streams can be tested with the reference device."""

import ctypes
import itertools
import threading
from collections import defaultdict

import numpy as np

import laneway
from laneway import _core, _cuda


class FakeDriver:
    """A stream is the set of stalls that its work is behind, and an event is a copy of that."""

    def __init__(self):
        self._handles = itertools.count(1000)
        self._behind = defaultdict(frozenset)
        self.capturing = set()
        self.pinned = set()

    def stall(self, stream):
        """The stream goes on once the result is set."""
        stall = threading.Event()
        self._behind[stream] |= {stall}
        return stall

    def create_stream(self):
        return next(self._handles)

    create_event = create_stream

    def record(self, event, stream):
        assert stream not in self.capturing
        self._behind[event] = self._behind[stream]

    def make_wait(self, stream, event):
        assert stream not in self.capturing
        self._behind[stream] |= self._behind[event]

    def has_passed(self, event):
        return all(stall.is_set() for stall in self._behind[event])

    def is_capturing(self, stream):
        return stream in self.capturing

    def is_pinned(self, address):
        return address in self.pinned

    def copy(self, to, source, size, stream):
        assert self.has_passed(stream)
        ctypes.memmove(to, source, size)


def fake_gpu_runtime(monkeypatch, **options):
    gpu = _cuda.Gpu(0)
    gpu.driver = FakeDriver()
    monkeypatch.setitem(_cuda._gpus, 0, gpu)
    runtime = laneway.Runtime("reference", **options)
    runtime._allocator.gpus = [gpu]
    return runtime, gpu.driver


class GpuArray:
    """Another library's tensor, whose work is on `stream`."""

    def __init__(self, array, driver, stream=_cuda.LEGACY_STREAM, ordinal=0):
        self.array, self._driver, self._stream, self._ordinal = array, driver, stream, ordinal

    def __dlpack_device__(self):
        return 2, self._ordinal

    def __dlpack__(self, *, stream):
        assert stream not in (None, 0, _cuda.PER_THREAD_STREAM)
        if stream != self._stream:
            self._driver.make_wait(stream, self._stream)
        return self.array.__dlpack__()

    def copy(self, order):
        return GpuArray(self.array.copy(order), self._driver, self._stream)


def consume(tensor, stream):
    """As another library's from_dlpack."""
    return np.asarray(_core.Buffer.from_capsule(tensor.__dlpack__(stream=stream, max_version=(1, 0)), True).as_array())
