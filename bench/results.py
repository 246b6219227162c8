"""A file of results: a list of runs, each named by its scenario, its subject (a model, or none) and its part."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from bench.report import Run

Parts = dict[str, Run]


def file_name(run: Run) -> str:
    """h100.json for an NVIDIA H100 80GB HBM3, and rtx-4090.json for an NVIDIA GeForce RTX 4090."""
    name = run["gpu"]["name"] if run["gpu"] else run["device"]
    words = re.findall(r"[a-z0-9]+", name.lower())
    return "-".join(word for word in words if not re.fullmatch(r"nvidia|geforce|tesla|\d+gb|hbm.*", word)) + ".json"


class Results:
    def __init__(self, runs: Iterable[Run] = ()) -> None:
        self._runs: dict[tuple[str, str, str], Run] = {}
        self.add(runs)

    @staticmethod
    def read(file: Path) -> "Results":
        return Results(json.loads(file.read_text()) if file.is_file() else [])

    def add(self, runs: Iterable[Run]) -> None:
        """Each replaces an earlier run of its name."""
        self._runs |= {(run["scenario"], run["subject"], run["part"]): run for run in runs}

    def runs(self) -> list[Run]:
        return list(self._runs.values())

    def parts(self, scenario: str, subject: str = "") -> Parts:
        return {key[2]: run for key, run in self._runs.items() if key[:2] == (scenario, subject)}

    def find(self, scenario: str, subject: str, part: str) -> Run | None:
        return self._runs.get((scenario, subject, part))


def save(runs: list[Run], folder: Path) -> Results:
    """Adds the runs to the file of their device, and gives all that it holds."""
    file = folder / file_name(runs[0])
    results = Results.read(file)
    results.add(runs)
    folder.mkdir(parents=True, exist_ok=True)
    unfinished = file.with_suffix(".unfinished")
    unfinished.write_text(json.dumps(results.runs(), indent=1) + "\n")
    unfinished.replace(file)
    return results
