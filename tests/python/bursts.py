"""Makes requests meet in the queue, so that they are batched whatever the threads' timing."""

import ctypes
import functools
import mmap
import signal
import threading
import weakref
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import onnx

_LIBC = ctypes.CDLL(None)
_GATE = '<ir_version: 10, opset_import: ["": 21]> gate (float[1] x) => (float[1] y) { y = Neg(x) }'
_gates = weakref.WeakKeyDictionary()


class LikeBinding:
    """A runtime or a model of the Python package, with the few methods of `binding` that a burst needs."""

    def __init__(self, wrapped):
        self._wrapped = wrapped

    @classmethod
    @functools.cache
    def of(cls, runtime):
        return cls(runtime)

    def load(self, model):
        return LikeBinding(self._wrapped.load(model.SerializeToString()))

    def stats(self):
        return SimpleNamespace(**self._wrapped.stats())

    def run(self, feeds):
        return self._wrapped.run(feeds)

    def submit(self, feeds, **outputs):
        return SimpleNamespace(get=self._wrapped.submit(feeds, out=outputs).result)


@contextmanager
def lane_held(runtime):
    """Occupies a lane with a request whose output lies in a read-only page: its thread waits in the fault's handler."""
    if runtime not in _gates:
        _gates[runtime] = runtime.load(onnx.parser.parse_model(_GATE))
    output = np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE), np.float32, 1)
    arrived, opened = threading.Event(), threading.Event()

    def protect(access):
        assert _LIBC.mprotect(ctypes.c_void_p(output.ctypes.data), ctypes.c_size_t(mmap.PAGESIZE), access) == 0

    @ctypes.CFUNCTYPE(None, ctypes.c_int)
    def wait(_):
        _LIBC.sigaction(signal.SIGSEGV, usual_handler, None)
        arrived.set()
        opened.wait()

    usual_handler = ctypes.create_string_buffer(256)  # a struct sigaction
    _LIBC.sigaction(signal.SIGSEGV, None, usual_handler)
    _LIBC.signal(signal.SIGSEGV, wait)
    protect(mmap.PROT_READ)
    holder = _gates[runtime].submit({"x": np.ones(1, np.float32)}, y=output)
    try:
        assert arrived.wait(60), "the request that should hold the lane did not start"
        yield
    finally:
        protect(mmap.PROT_READ | mmap.PROT_WRITE)
        opened.set()
        holder.get()


def run_burst(runtime, model, requests, may_have_stages=False):
    """The outputs of requests that all wait for the runtime's only lane, and how many batches they made."""
    before = runtime.stats().batches
    with lane_held(runtime):
        futures = [model.submit(feeds) for feeds in requests]
        # The stages of a model join their queues only after `submit` has returned.
        assert may_have_stages or runtime.stats().queued == len(requests), "the runtime needs max_lanes=1"
    outputs = [future.get() for future in futures]
    return outputs, runtime.stats().batches - before - 1


def poisoned(feeds, poison):
    poison = np.float32(poison)
    return {name: np.resize(poison, x.shape) if x.dtype.kind == "f" else np.zeros_like(x) for name, x in feeds.items()}


def assert_blind_to_neighbours(runtime, model, requests, seed, precision="default"):
    """The same batches form each time, so whatever the neighbours hold, not one bit may move.

    In fp16 a batch runs again on other kernels if it overflows or, once tuned, if it holds NaN. So there the neighbours
    hold no huge number, and the bits are those of a batch with other neighbours that are not finite.
    """
    kept = range(seed % 3, len(requests), 3)

    def beside(*poison):
        return run_burst(runtime, model, [f if i in kept else poisoned(f, poison) for i, f in enumerate(requests)])[0]

    usual, _ = run_burst(runtime, model, requests)
    expected = beside(np.nan) if precision == "fp16" else usual
    beside_poison = beside(np.nan, np.inf, -np.inf, 1 if precision == "fp16" else 3e38, np.inf)
    for index in kept:
        np.testing.assert_equal(beside_poison[index], expected[index], f"seed {seed}, request {index} beside NaN")
        for name, array in usual[index].items():
            np.testing.assert_array_equal(np.isfinite(expected[index][name]), np.isfinite(array))
