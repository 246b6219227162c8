"""Memory that Python has let go of, but that work on a stream still uses."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol

_SPIN_SECONDS = 2e-3
_LONGEST_NAP = 5e-3

# A caller who enqueues faster than the GPU works would otherwise allocate outputs without end.
_MOST_BYTES_AHEAD = 256 << 20
_LEAST_REQUESTS_AHEAD = 2


def wait_until(is_done: Callable[[], bool]) -> None:
    """Polls, since a signal does not interrupt the driver's own waits."""
    start = time.monotonic()
    while not is_done():
        waited = time.monotonic() - start
        if waited < _SPIN_SECONDS:
            os.sched_yield()
        else:
            time.sleep(min(waited / 16, _LONGEST_NAP))


class Work(Protocol):
    def ready(self) -> bool: ...
    def retire(self) -> None: ...


class _Entry(NamedTuple):
    work: Work
    memory: object
    allocated: int


class Backlog:
    """Safe from any thread. Each stream has a queue of its own, so that a stalled one keeps only its own memory."""

    def __init__(self) -> None:
        # A finaliser may add at any moment, also on the thread that holds the lock.
        self._arrivals: deque[tuple[int, _Entry]] = deque()
        self._lock = threading.Lock()  # guards what follows
        self._queues: dict[int, deque[_Entry]] = {}
        self._allocated: dict[int, int] = {}
        self._retired = 0

    def add(self, stream: int, work: Work, memory: object, allocated: int = 0) -> None:
        """`allocated` is how many bytes of `memory` are from Laneway's pools."""
        self._arrivals.append((stream, _Entry(work, memory, allocated)))

    def collect(self) -> None:
        """Lets go of what has ended."""
        if not (self._arrivals or self._queues) or not self._lock.acquire(blocking=False):
            return
        ended = []
        try:
            while self._arrivals:
                stream, entry = self._arrivals.popleft()
                self._queues.setdefault(stream, deque()).append(entry)
                self._allocated[stream] = self._allocated.get(stream, 0) + entry.allocated
            for stream, queue in list(self._queues.items()):
                while queue and queue[0].work.ready():
                    ended.append(queue.popleft())
                    self._allocated[stream] -= ended[-1].allocated
                if not queue:
                    del self._queues[stream], self._allocated[stream]
            self._retired += len(ended)
        finally:
            self._lock.release()
        for entry in ended:
            entry.work.retire()

    def wait_for_any(self) -> bool:
        """Waits until something has been let go of. False if nothing is held."""
        if not (self._arrivals or self._queues):
            return False
        before = self._retired
        self._collect_until(lambda: self._retired != before or not (self._arrivals or self._queues))
        return True

    def wait_for_room(self, stream: int) -> None:
        self._collect_until(
            lambda: (
                self._allocated.get(stream, 0) <= _MOST_BYTES_AHEAD
                or len(self._queues.get(stream, ())) <= _LEAST_REQUESTS_AHEAD
            )
        )

    def _collect_until(self, is_enough: Callable[[], bool]) -> None:
        def check() -> bool:
            self.collect()
            return is_enough()

        wait_until(check)
