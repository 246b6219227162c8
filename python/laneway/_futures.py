"""Futures that the standard library can wait on. Laneway's threads never take the GIL, so one of ours ends them."""

import atexit
import concurrent.futures
import os
import threading
from typing import Any

from laneway import _core


class Future(concurrent.futures.Future[dict[str, Any]]):
    """A submitted request. It runs whether or not this is kept, and `cancel` withdraws one that has not started."""

    def __init__(self, job: _core.Job) -> None:
        super().__init__()
        self._job: _core.Job | None = job
        _start_finisher()
        _unfinished[id(self)] = self
        job.report_end(id(self))

    def result(self, timeout: float | None = None) -> dict[str, Any]:
        return super().result(self._wait(timeout))

    def exception(self, timeout: float | None = None) -> BaseException | None:
        return super().exception(self._wait(timeout))

    def cancel(self) -> bool:
        job = self._job
        if job is not None and job.cancel():
            super().cancel()
        return self.cancelled()

    def _wait(self, timeout: float | None) -> float | None:
        """Saves the detour through the finisher. Gives the time that is left to wait for the outcome to be set."""
        if (job := self._job) is not None:
            if not job.wait(timeout):
                return 0
            self._finish()
        return None

    def _finish(self) -> None:
        job = self._job
        if job is None or _unfinished.pop(id(self), None) is None:
            return
        try:
            outputs = job.result()
        except concurrent.futures.CancelledError:
            super().cancel()
            self.set_running_or_notify_cancel()
        except Exception as error:
            self.set_exception(error)
        else:
            self.set_result(outputs)
        finally:
            self._job = None


_unfinished: dict[int, Future] = {}
_finisher: threading.Thread | None = None
_finisher_lock = threading.Lock()


def _start_finisher() -> None:
    global _finisher
    with _finisher_lock:
        if _finisher is None:
            _finisher = threading.Thread(target=_finish_futures, name="laneway-futures", daemon=True)
            _finisher.start()


def _finish_futures() -> None:
    while True:
        for key in _core.wait_for_ended_jobs():
            _finish_if_ended(key)


def _finish_if_ended(key: int) -> None:
    # The key of a future that its caller finished may since have become another's.
    future = _unfinished.get(key)
    if future is not None and (job := future._job) is not None and job.wait(0):
        future._finish()


@atexit.register
def _withdraw_all() -> None:
    for future in reversed(list(_unfinished.values())):
        future.cancel()


def _enter_child() -> None:
    """The finisher does not survive a fork, and the parent's requests are not the child's to withdraw."""
    global _finisher, _finisher_lock
    _finisher, _finisher_lock = None, threading.Lock()
    atexit.unregister(_withdraw_all)


os.register_at_fork(after_in_child=_enter_child)
