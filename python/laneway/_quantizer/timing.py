"""Times a model on a full GPU, with its data there, so that copies hide no difference between two mixes."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import laneway
from laneway._quantizer.samples import Tensors

_SECONDS = 0.5
_ROWS = 32
_MOST_INPUT_BYTES = 64 << 20
_CALLERS_OF_A_BATCH = 2
_CALLERS_OF_ONE_ROW = 16


class Timer:
    """A batch of its own has one size to tune, where callers would form eight."""

    def __init__(self, original: laneway.Model, feeds: Tensors) -> None:
        self._original = original
        rows = {x.shape[0] if x.ndim else 0 for x in feeds.values()}
        size = max(sum(x.nbytes for x in feeds.values()), 1)
        copies = max(min(_ROWS // max(*rows, 1), _MOST_INPUT_BYTES // size), 1)
        try:
            self._feeds = self._on_gpu({name: np.concatenate([x] * copies) for name, x in feeds.items()})
            original.run(self._feeds)
            self._callers, self.method = _CALLERS_OF_A_BATCH, f"at {copies} samples a request"
        except (ValueError, laneway.Error):
            self._feeds = self._on_gpu(feeds)
            self._callers, self.method = _CALLERS_OF_ONE_ROW, f"from {_CALLERS_OF_ONE_ROW} threads"
        self.method += f", with data on {original.runtime.device}"

    def _on_gpu(self, feeds: Tensors) -> dict[str, laneway.Tensor]:
        tensors = {name: self._original.runtime.device_empty(x.shape, x.dtype) for name, x in feeds.items()}
        for name, tensor in tensors.items():
            tensor.copy_from(feeds[name])
        return tensors

    def requests_a_second(self, model: laneway.Model) -> float:
        merged = 1 if self._callers == _CALLERS_OF_A_BATCH else self._callers
        model.warm({name: x.shape for name, x in self._feeds.items()}, callers=merged)
        start = time.perf_counter()

        def call(_: int) -> int:
            count = 0
            while count == 0 or time.perf_counter() < start + _SECONDS:
                model.run(self._feeds)
                count += 1
            return count

        with ThreadPoolExecutor(self._callers) as pool:
            return sum(pool.map(call, range(self._callers))) / (time.perf_counter() - start)
