"""A GPU's streams and events, as far as exchanging tensors with other libraries needs them."""

import re
import sys
from collections.abc import Mapping
from functools import cached_property

from laneway import _core
from laneway._backlog import Backlog, wait_until
from laneway._driver import Driver
from laneway._errors import InvalidArgumentError

LEGACY_STREAM = 1
PER_THREAD_STREAM = 2


class Pooled:
    """A stream or an event, on loan for as long as this lives. None is ever destroyed."""

    def __init__(self, handle: int, pool: list[int]) -> None:
        self.handle = handle
        self._pool = pool

    def __del__(self) -> None:
        self._pool.append(self.handle)


class Gpu:
    """Safe from any thread. It leaves the driver alone until something needs ordering."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.name = f"cuda:{ordinal}"
        self.backlog = Backlog()
        self._spare_streams: list[int] = []
        self._spare_events: list[int] = []

    @cached_property
    def driver(self) -> Driver:
        return Driver(self.ordinal)

    def private_stream(self) -> Pooled:
        """One for each wait, so that a stalled producer holds up only the requests that need it."""
        try:
            return Pooled(self._spare_streams.pop(), self._spare_streams)
        except IndexError:
            return Pooled(self.driver.create_stream(), self._spare_streams)

    def record(self, stream: int) -> Pooled:
        try:
            event = Pooled(self._spare_events.pop(), self._spare_events)
        except IndexError:
            event = Pooled(self.driver.create_event(), self._spare_events)
        self.driver.record(event.handle, stream)
        return event

    def has_passed(self, event: Pooled) -> bool:
        return self.driver.has_passed(event.handle)

    def order(self, first: int, then: int) -> None:
        """Makes later work on one stream follow what the other has now. A capture can follow nothing outside it."""
        if first != then and not self.driver.is_capturing(first) and not self.driver.is_capturing(then):
            event = self.record(first)
            self.driver.make_wait(then, event.handle)

    def wait_for(self, stream: int) -> None:
        event = self.record(stream)
        wait_until(lambda: self.has_passed(event))

    def hold_behind(self, streams: Mapping[int, object], memory: object) -> None:
        """Keeps `memory` until each stream has got through the work that it has now. Safe in a finaliser."""
        if _core.is_forked() or sys.is_finalizing():
            return
        for stream, keeper in streams.items():
            self.backlog.add(stream, _Milestone(self, stream, keeper), memory)


class _Milestone:
    """A stream's present end. Under capture it cannot be marked, so the mark is made once the capture is over."""

    def __init__(self, gpu: Gpu, stream: int, keeper: object) -> None:
        self._gpu = gpu
        self._stream = stream
        self._keeper = keeper
        self._event: Pooled | None = None
        self._mark()

    def ready(self) -> bool:
        self._mark()
        return self._event is not None and self._gpu.has_passed(self._event)

    def retire(self) -> None:
        self._keeper = None

    def _mark(self) -> None:
        if self._event is None and not self._gpu.driver.is_capturing(self._stream):
            self._event = self._gpu.record(self._stream)


_gpus: dict[int, Gpu] = {}


def gpu_numbered(ordinal: int) -> Gpu:
    return _gpus.get(ordinal) or _gpus.setdefault(ordinal, Gpu(ordinal))


def gpu_named(device: str) -> Gpu:
    match = re.fullmatch(r"cuda(?::(\d+))?", str(device))
    if match is None:
        raise InvalidArgumentError(f'device: expected "cpu" or "cuda:N", got {device!r}')
    return gpu_numbered(int(match[1] or 0))
