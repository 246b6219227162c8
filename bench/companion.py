"""A measurement in a Python process of its own, which gets ready while other work goes on and then waits its turn."""

import contextlib
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bench.command import NoResultsError
from bench.models.files import ROOT

Measure = Callable[[], dict[str, Any]]


class Companion:
    """Runs a module that calls `serve`."""

    def __init__(self, module: str, *arguments: str, environment: Mapping[str, str]) -> None:
        self._title = " ".join((module, *arguments))
        self._folder = tempfile.TemporaryDirectory()
        self._files = Path(self._folder.name)
        self._started = time.monotonic()
        # In a group of its own, so that a compiler's workers end with it.
        self._process = subprocess.Popen(
            [sys.executable, "-m", module, self._folder.name, *arguments],
            stdin=subprocess.PIPE,
            cwd=ROOT,
            env=environment,
            process_group=0,
        )

    def is_preparing(self) -> bool:
        return self._is_yet_to_write("ready")

    def wait_until_ready(self, seconds_from_start: float) -> None:
        """One that takes longer is ended, so that it disturbs no measurement."""
        while self.is_preparing():
            if time.monotonic() - self._started > seconds_from_start:
                self.end()
            time.sleep(0.1)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """It then uses no core, and gives the GPU no more work."""
        self._signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal(signal.SIGCONT)

    def measure(self, timeout: float | None, when_done: Callable[[], None] = lambda: None) -> dict[str, Any]:
        """`when_done` comes before the wait for the process to end, which can take a second."""
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError), self._process.stdin as pipe:
            pipe.write(b"go\n")
        deadline = time.monotonic() + (timeout or math.inf)
        while self._is_yet_to_write("results") and time.monotonic() < deadline:
            time.sleep(0.01)
        when_done()
        self.end()
        with self._folder:
            if not (self._files / "results").is_file():
                raise NoResultsError(f"{self._title} failed or ran out of time")
            results: dict[str, Any] = json.loads((self._files / "results").read_text())
        return results

    def end(self) -> None:
        self._signal(signal.SIGKILL)
        self._process.wait()

    def _is_yet_to_write(self, name: str) -> bool:
        return self._process.poll() is None and not (self._files / name).exists()

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)


def serve(prepare: Callable[..., Measure]) -> None:
    """The companion's side. `prepare` gets its arguments."""
    files = Path(sys.argv[1])
    measure = prepare(*sys.argv[2:])
    (files / "ready").touch()
    if sys.stdin.readline():
        (files / "partial").write_text(json.dumps(measure()))
        (files / "partial").rename(files / "results")
    # PyTorch takes seconds to shut down.
    os._exit(0)
