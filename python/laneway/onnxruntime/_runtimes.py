"""One runtime for all the sessions on a device. Its budget is the sum of their limits."""

import contextlib
import os
import threading
from collections.abc import Mapping

import laneway


def is_engine(device: str) -> bool:
    return device.startswith(("cuda", "reference"))


class SharedRuntime:
    def __init__(self, runtime: laneway.Runtime) -> None:
        self.runtime = runtime
        self._process = os.getpid()
        # Guards the limits and the budget. Re-entrant, since the garbage collector may end a session at any point.
        self._lock = threading.RLock()
        self._limits: list[int | None] = []
        self._override = os.environ.get("LANEWAY_MEMORY_BUDGET") or None
        self._budget: int | str | None = None

    def add_limit(self, limit: int | None) -> None:
        with self._lock:
            self._limits.append(limit)
            try:
                self._apply_limits()
            except BaseException:
                self._limits.remove(limit)
                raise

    def remove_limit(self, limit: int | None) -> None:
        """Where outputs that are still held do not fit the smaller budget, the larger stays until the next change."""
        if os.getpid() != self._process:
            return
        with self._lock, contextlib.suppress(laneway.Error):
            self._limits.remove(limit)
            self._apply_limits()
            if not self._limits:
                self.runtime.trim()

    def _apply_limits(self) -> None:
        total = None if None in self._limits else sum(filter(None, self._limits))
        budget = self._override or total or None
        if budget != self._budget and is_engine(self.runtime.device):
            self.runtime.set_memory_budget(budget)
            self._budget = budget


_lock = threading.Lock()  # guards _shared
_shared: dict[tuple[str, frozenset[tuple[str, str]]], SharedRuntime] = {}


def shared_runtime(device: str, provider_options: Mapping[str, str]) -> SharedRuntime:
    options = frozenset(provider_options.items())
    with _lock:
        if (device, options) not in _shared:
            runtime = laneway.Runtime(device, provider_options=provider_options)
            _shared[device, options] = _shared.setdefault((runtime.device, options), SharedRuntime(runtime))
        return _shared[device, options]


def _forget_all() -> None:
    global _lock, _shared
    _lock, _shared = threading.Lock(), {}


os.register_at_fork(after_in_child=_forget_all)
