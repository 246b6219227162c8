"""Allocation from a runtime's pools, which get memory back only once the streams that used it have moved on."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from laneway import _core, _cuda
from laneway._errors import OutOfMemoryError

# laneway_memory
PINNED = 1
DEVICE = 2

_Allocated = TypeVar("_Allocated")


class Allocator:
    def __init__(self, runtime: _core.Runtime) -> None:
        self._runtime = runtime
        self.device = runtime.device
        kind, _, ordinals = self.device.partition(":")
        self.gpus = [_cuda.gpu_numbered(int(ordinal)) for ordinal in ordinals.split(",")] if kind == "cuda" else []

    @property
    def gpu(self) -> _cuda.Gpu | None:
        """The first, which holds what `allocate` gives."""
        return self.gpus[0] if self.gpus else None

    def collect(self) -> None:
        for gpu in self.gpus:
            gpu.backlog.collect()

    def allocate(self, memory: int, dtype: int, shape: Sequence[int]) -> _core.Buffer:
        return self._with_room(lambda: self._runtime.allocate(memory, dtype, shape))

    def allocate_outputs(self, model: _core.Model, inputs: object) -> list[_core.Buffer]:
        return self._with_room(lambda: model.allocate_outputs(inputs, DEVICE))

    def _with_room(self, allocate: Callable[[], _Allocated]) -> _Allocated:
        self.collect()
        while True:
            try:
                return allocate()
            except OutOfMemoryError:
                if not any(gpu.backlog.wait_for_any() for gpu in self.gpus):
                    raise
