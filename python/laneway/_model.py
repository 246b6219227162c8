"""A loaded model, and the ways to run it."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

from laneway import _core
from laneway._errors import InvalidArgumentError
from laneway._futures import Future
from laneway._memory import Allocator
from laneway._request import Arrays, OutputMemory, Request
from laneway._streams import StreamLike, StreamOutputs
from laneway._types import describe, is_flat

if TYPE_CHECKING:
    from laneway._runtime import Runtime


@dataclass(frozen=True)
class Metadata:
    """What the file says about itself."""

    producer_name: str
    producer_version: str
    domain: str
    description: str
    graph_name: str
    graph_description: str
    version: int | None
    properties: dict[str, str]
    """ONNX's metadata_props."""


class Model:
    """Made by `laneway.load` or `Runtime.load`. Safe from any thread; concurrent requests are batched."""

    _prefers_host = False  # for the outputs of a call that waits, also where an input is on the GPU

    def __init__(self, runtime: Runtime, native: _core.Model, allocator: Allocator, max_queue: int) -> None:
        self.runtime = runtime
        self.inputs = tuple(map(describe, native.inputs()))
        self.outputs = tuple(map(describe, native.outputs()))
        self._native = native
        self._allocator = allocator
        self._max_queue = max_queue
        self._input_types = {info.name: info for info in self.inputs}
        self._has_flat_outputs = all(map(is_flat, self.outputs))
        self._output_names = [info.name for info in self.outputs]
        self._awaited: set[Request] = set()

    @property
    def device(self) -> str:
        return self.runtime.device

    @property
    def metadata(self) -> Metadata:
        return Metadata(**self._native.metadata())

    @overload
    def run(
        self,
        inputs: Arrays,
        *,
        out: Arrays | None = None,
        stream: None = None,
        output_memory: OutputMemory | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any]: ...

    @overload
    def run(
        self,
        inputs: Arrays,
        *,
        out: Arrays | None = None,
        stream: StreamLike,
        output_memory: OutputMemory | None = None,
        timeout: float | None = None,
    ) -> StreamOutputs: ...

    def run(
        self,
        inputs: Arrays,
        *,
        out: Arrays | None = None,
        stream: StreamLike | None = None,
        output_memory: OutputMemory | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """Runs the model, and gives every output by name.

        An input is a NumPy array, a `Tensor`, anything with DLPack, or a list or number. Outputs named in `out` are
        written there. The rest are NumPy arrays or, if an input is on the GPU, `Tensor`s there; `output_memory`
        overrides that. A request that has not started after `timeout` seconds raises DeadlineExceededError.

        Strings are arrays of `str`, a sequence is a list, a map is a dict, and an optional without a value is None.

        With `stream`, the request follows the work on that stream, and the call does not wait for it unless an output
        goes to ordinary host memory.
        """
        if stream is None and output_memory is None:
            outputs = self._native.run(inputs, out, timeout)
            if outputs is not None:
                return outputs
        request = Request(self, inputs, out, output_memory, stream)
        return request.run(timeout) if stream is None else request.run_on_stream(timeout)

    def submit(
        self,
        inputs: Arrays,
        *,
        out: Arrays | None = None,
        output_memory: OutputMemory | None = None,
        timeout: float | None = None,
    ) -> Future:
        """Starts a request, whose arrays must not change until it ends. Blocks while the model's queue is full."""
        return Future(*self._start(inputs, out, output_memory, timeout))

    async def run_async(
        self,
        inputs: Arrays,
        *,
        out: Arrays | None = None,
        output_memory: OutputMemory | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """As `run`, for asyncio. Cancelling the task withdraws a request that has not started."""
        import asyncio

        request = Request(self, inputs, out, output_memory)
        self._awaited.add(request)
        try:
            if request.awaits_producers() or len(self._awaited) > self._max_queue:
                job = await asyncio.to_thread(request.submit, timeout)
            else:
                job = request.submit(timeout)
            return await asyncio.wrap_future(Future(job, request.replacements))
        finally:
            self._awaited.discard(request)

    def map(
        self, requests: Iterable[Arrays], *, window: int = 32, output_memory: OutputMemory | None = None
    ) -> Iterator[dict[str, Any]]:
        """Yields each request's outputs, in order, with up to `window` requests in flight.

        A request's arrays must not change until its outputs have been yielded. An error is raised in its turn.
        """
        if window < 1:
            raise InvalidArgumentError(f"window: expected at least 1, got {window}")
        return self._map(iter(requests), window, output_memory)

    def warm(self, shapes: Mapping[str, Sequence[int]], *, callers: int = 0) -> None:
        """Tunes and captures now, for inputs of these shapes, and the batches that up to `callers` such requests form.

        With 0 callers, it does so for every batch up to max_batch.
        """
        self._native.warm(shapes, callers)

    def __repr__(self) -> str:
        return f"<laneway.{type(self).__name__} {list(self._input_types)} -> {self._output_names} on {self.device}>"

    def _start(
        self, inputs: Arrays, out: Arrays | None, output_memory: OutputMemory | None, timeout: float | None
    ) -> tuple[_core.Job, Arrays]:
        if output_memory is None and (job := self._native.submit(inputs, out, timeout)) is not None:
            return job, {}
        request = Request(self, inputs, out, output_memory)
        return request.submit(timeout), request.replacements

    def _map(
        self, requests: Iterator[Arrays], window: int, output_memory: OutputMemory | None
    ) -> Iterator[dict[str, Any]]:
        started: deque[tuple[_core.Job, Arrays]] = deque()
        failure = None

        def oldest() -> dict[str, Any]:
            job, replacements = started.popleft()
            return {**job.result(), **replacements}

        try:
            while True:
                try:
                    started.append(self._start(next(requests), None, output_memory, None))
                except StopIteration:
                    break
                except Exception as error:
                    failure = error
                    break
                # A slow source, such as a camera, gets what has ended without waiting for the window to fill.
                while len(started) == window or (started and started[0][0].wait(0)):
                    yield oldest()
            while started:
                yield oldest()
            if failure is not None:
                raise failure
        finally:
            for job, _ in reversed(started):
                job.cancel()
            started.clear()
