"""A measurement in a Python process of its own, which gets ready while other work goes on and then waits its turn."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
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

    def wait_until_ready(self, seconds_from_start: float) -> None:
        """One that takes longer is ended, so that it disturbs no measurement."""
        while self._process.poll() is None and not (self._files / "ready").exists():
            if time.monotonic() - self._started > seconds_from_start:
                self._end()
            time.sleep(0.1)

    def measure(self, timeout: float | None) -> dict[str, Any]:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.communicate(b"go\n", timeout)
        self._end()
        with self._folder:
            if not (self._files / "results").is_file():
                raise NoResultsError(f"{self._title} failed or ran out of time")
            results: dict[str, Any] = json.loads((self._files / "results").read_text())
        return results

    def _end(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def serve(prepare: Callable[..., Measure]) -> None:
    """The companion's side. `prepare` gets its arguments."""
    files = Path(sys.argv[1])
    measure = prepare(*sys.argv[2:])
    (files / "ready").touch()
    if sys.stdin.readline():
        results = json.dumps(measure())
        (files / "results").write_text(results)
    # PyTorch takes seconds to shut down.
    os._exit(0)
