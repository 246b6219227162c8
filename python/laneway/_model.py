"""A loaded model, and the ways to run it."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, overload

from laneway import _core
from laneway._errors import InvalidArgumentError
from laneway._futures import Future
from laneway._session import Session, StatePair, open_session
from laneway._streams import StreamLike, StreamOutputs, handle_of
from laneway._types import describe
from laneway._values import as_input

if TYPE_CHECKING:
    from laneway._runtime import Runtime

Arrays = Mapping[str, Any]
OutputMemory = Literal["host", "device"]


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

    def __init__(self, runtime: Runtime, native: _core.Model) -> None:
        self.runtime = runtime
        self.inputs = tuple(map(describe, native.inputs()))
        self.outputs = tuple(map(describe, native.outputs()))
        self._native = native
        native.convert_input = functools.partial(as_input, {info.name: info for info in self.inputs})
        self._awaited: set[_core.Job] = set()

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
        if stream is None:
            return self._native.run(inputs, out, None, output_memory, timeout)[0]
        return StreamOutputs(*self._native.run(inputs, out, handle_of(stream), output_memory, timeout))

    def submit(
        self,
        inputs: Arrays,
        *,
        out: Arrays | None = None,
        output_memory: OutputMemory | None = None,
        timeout: float | None = None,
    ) -> Future:
        """Starts a request, whose arrays must not change until it ends. Blocks while the model's queue is full."""
        return Future(self._start(inputs, out, output_memory, timeout))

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

        job = _core.Job(self._native, inputs, out, output_memory)
        self._awaited.add(job)
        try:
            if job.awaits_producers() or len(self._awaited) > self.runtime._max_queue:
                await asyncio.to_thread(job.start, self._native, timeout)
            else:
                job.start(self._native, timeout)
            return await asyncio.wrap_future(Future(job))
        finally:
            self._awaited.discard(job)

    def map(
        self, requests: Iterable[Arrays], *, window: int = 32, output_memory: OutputMemory | None = None
    ) -> Iterator[dict[str, Any]]:
        """Yields each request's outputs, in order, with up to `window` requests in flight.

        A request's arrays must not change until its outputs have been yielded. An error is raised in its turn.
        """
        if window < 1:
            raise InvalidArgumentError(f"window: expected at least 1, got {window}")
        return self._map(iter(requests), window, output_memory)

    def session(self, state: Iterable[StatePair] = ()) -> Session:
        """Opens a session, which feeds some outputs of each run to the next.

        The pairs are found by their names, or `state` lists them: (input, output) for one that is replaced, and
        (input, output, axis) for one to which each run appends.
        """
        return open_session(self, state)

    def warm(self, shapes: Mapping[str, Sequence[int]], *, callers: int = 0) -> None:
        """Tunes and builds graphs now, for these shapes, and the batches that up to `callers` such requests form.

        With 0 callers, it does so for every batch up to max_batch.
        """
        self._native.warm(shapes, callers)

    def __repr__(self) -> str:
        inputs, outputs = ([info.name for info in ports] for ports in (self.inputs, self.outputs))
        return f"<laneway.{type(self).__name__} {inputs} -> {outputs} on {self.device}>"

    def _start(
        self, inputs: Arrays, out: Arrays | None, output_memory: OutputMemory | None, timeout: float | None
    ) -> _core.Job:
        job = _core.Job(self._native, inputs, out, output_memory)
        job.start(self._native, timeout)
        return job

    def _map(
        self, requests: Iterator[Arrays], window: int, output_memory: OutputMemory | None
    ) -> Iterator[dict[str, Any]]:
        started: deque[_core.Job] = deque()
        failure = None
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
                while len(started) == window or (started and started[0].wait(0)):
                    yield started.popleft().result()
            while started:
                yield started.popleft().result()
            if failure is not None:
                raise failure
        finally:
            for job in reversed(started):
                job.cancel()
            started.clear()
