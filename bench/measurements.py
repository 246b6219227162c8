"""The measurements behind the goals for speed. Each is of one model, and yields its runs by name as they end."""

import dataclasses
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench import subjects
from bench.command import Laneway, NoResultsError
from bench.companion import Companion
from bench.report import Run
from bench.scenarios import SHARED, Scale
from bench.torch_peer.job import Job

NamedRuns = Iterator[tuple[str, Run]]

COSTLIEST = 5
SECONDS_TO_COMPILE = 300


@dataclass(frozen=True)
class Task:
    scenario: str
    subject: str = ""
    precision: str = "default"

    def __str__(self) -> str:
        return " ".join(word for word in dataclasses.astuple(self) if word not in ("", "default"))


@dataclass
class Session:
    laneway: Laneway
    scale: Scale
    setups: str  # these two are for the scenario "throughput"
    threads: str
    companions: dict[Task, Companion] = field(default_factory=dict)

    def start(self, module: str, *arguments: object) -> Companion:
        words = (self.laneway.device, *map(str, arguments))
        return Companion(module, *words, environment=self.laneway.environment())

    def prepare(self, tasks: list[Task]) -> None:
        """All that is slow and not timed, at once: PyTorch starts and compiles while the models are made."""
        scale, device = self.scale, self.laneway.device
        for task in tasks:
            if task.scenario == "card":
                self.companions[task] = self.start("bench.card")
            elif task.scenario == "torch":
                job = Job(task.subject, scale.large_batch, device, scale.seconds / 2, sequence=min(scale.length, 128))
                self.companions[task] = job.start(self.laneway.environment())
        subjects.make((task.subject, task.precision) for task in tasks if task.subject)
        for companion in self.companions.values():
            companion.wait_until_ready(SECONDS_TO_COMPILE)


def with_costliest_steps(run: Run) -> Run:
    """All of them would make the file of results ten times as large."""
    for profile in (result["profile"] for result in run["results"] if result["profile"]):
        steps: list[dict[str, Any]] = profile["steps"][:COSTLIEST]
        profile["steps"] = [step | {"count": len(step["names"]), "names": step["names"][:1]} for step in steps]
    return run


def cold_start(laneway: Laneway, model: list[object]) -> Run:
    """With empty caches of its own. What it compiles then joins the usual cache, which makes the next load warm."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as nvidia:
        cold = dataclasses.replace(laneway, cache=Path(folder), nvidia_cache=Path(nvidia))
        run = cold.bench(*model, "--requests", 1, "--warm-up", 0)
        assert laneway.cache
        shutil.copytree(folder, laneway.cache, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
    return run


def beside_ort(session: Session, task: Task, threads: str, seconds: float, setups: str) -> NamedRuns:
    load: list[object] = ["--threads", threads, "--seconds", seconds]
    if task.subject in session.scale.core + session.scale.common:
        load.append("--profile")
    against = ("--setups", setups, "--against-model", subjects.path_for_ort(task.subject, task.precision))
    with subjects.arguments(task.subject, task.precision) as model:
        if task.precision == "default":
            yield "cold", cold_start(session.laneway, model)
        yield task.precision, with_costliest_steps(session.laneway.bench(*model, *load, against=against))


def throughput(session: Session, task: Task) -> NamedRuns:
    return beside_ort(session, task, session.threads, session.scale.seconds, session.setups)


def models(session: Session, task: Task) -> NamedRuns:
    return beside_ort(session, task, f"1,{session.scale.threads}", session.scale.seconds / 2, "shared")


def lengths(session: Session, task: Task) -> NamedRuns:
    scale = session.scale
    load = ("--dim", f"{subjects.length_axis(task.subject)}=8:{scale.length // 2}", "--threads", scale.threads)
    time = ("--seconds", 2 * scale.seconds, "--warm-up", 30 * scale.seconds)
    yield "default", session.laneway.bench(subjects.path(task.subject), *load, *time, against=SHARED)


def threads(session: Session, task: Task) -> NamedRuns:
    """ONNX Runtime takes about 150 MiB for each thread, so it stops at fewer."""
    scale = session.scale
    for part, counts, against in (("few", scale.few_threads, SHARED), ("many", scale.many_threads, None)):
        load = ("--threads", counts, "--seconds", scale.seconds / 2)
        run = session.laneway.bench(subjects.path(task.subject), *load, against=against)
        yield part, run
    if task.subject == scale.core[0]:
        idle = session.start("bench.idle", task.subject, scale.seconds).measure(session.laneway.timeout)
        yield "idle", {"device": run["device"], "gpu": run["gpu"]} | idle


def by_companion(session: Session, task: Task) -> NamedRuns:
    run = session.companions.pop(task).measure(session.laneway.timeout)
    for reason in (run.get("skipped"), *(run.get(side, {}).get("failure") for side in ("laneway", "torch"))):
        if reason:
            raise NoResultsError(f"{task.subject}: {reason}")
    yield "all", run


MEASUREMENTS: dict[str, Callable[[Session, Task], NamedRuns]] = {
    "torch": by_companion,
    "card": by_companion,
    "throughput": throughput,
    "models": models,
    "lengths": lengths,
    "threads": threads,
}
