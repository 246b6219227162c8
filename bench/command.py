"""Calls the `laneway` command, and reads the JSON that it writes."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.models.files import MODELS


class NoResultsError(Exception):
    """The command failed before it measured anything, and has said why."""


@dataclass(frozen=True)
class Laneway:
    program: Path
    device: str
    ort: str | None  # the library to compare with
    verbose: bool

    def call(self, *arguments: object) -> dict[str, Any]:
        """Models are named without their folder in the result."""
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder) / "results.json"
            command = [str(word) for word in (self.program, *arguments, "--json", output)]
            subprocess.run(command, stdout=sys.stderr if self.verbose else subprocess.DEVNULL, check=False)
            if not output.is_file():
                raise NoResultsError(" ".join(command))
            results: dict[str, Any] = json.loads(output.read_text().replace(f'"{MODELS}/', '"'))
        return results

    def bench(self, *arguments: object, against: Sequence[object] | None = None) -> dict[str, Any]:
        """With `against`, and a library, ONNX Runtime runs too, with those further arguments."""
        peer = ("--against", self.ort, *against) if self.ort and against is not None else ()
        return self.call("bench", *arguments, "--device", self.device, *peer)
