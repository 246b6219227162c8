"""Calls the `laneway` command, and reads the JSON that it writes."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.models.files import MODELS


class NoResultsError(Exception):
    """A process ended, or was ended, before it gave its results."""


@dataclass(frozen=True)
class Laneway:
    program: Path
    device: str
    ort: str | None  # the library to compare with
    verbose: bool
    cache: Path | None = None  # in place of the user's
    timeout: float | None = None  # seconds for one call
    nvidia_cache: Path | None = None  # where the driver and NVRTC keep what they compile

    def environment(self) -> dict[str, str]:
        folders = {"LANEWAY_CACHE_DIR": self.cache, "CUDA_CACHE_PATH": self.nvidia_cache}
        return os.environ | {name: str(folder) for name, folder in folders.items() if folder}

    def call(self, *arguments: object) -> dict[str, Any]:
        """Models are named without their folder in the result."""
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder) / "results.json"
            command = [str(word) for word in (self.program, *arguments, "--json", output)]
            printed = sys.stderr if self.verbose else subprocess.DEVNULL
            try:
                subprocess.run(command, stdout=printed, env=self.environment(), timeout=self.timeout, check=False)
            except subprocess.TimeoutExpired:
                raise NoResultsError(f"stopped after {self.timeout:g} s: {' '.join(command)}") from None
            if not output.is_file():
                raise NoResultsError(f"no results from {' '.join(command)}")
            results: dict[str, Any] = json.loads(output.read_text().replace(f'"{MODELS}/', '"'))
        return results

    def bench(self, *arguments: object, against: Sequence[object] | None = None) -> dict[str, Any]:
        """With `against`, and a library, ONNX Runtime runs too, with those further arguments."""
        peer = ("--against", self.ort, *against) if self.ort and against is not None else ()
        return self.call("bench", *arguments, "--device", self.device, *peer)
