"""What `--only` chooses among. A topic names the tasks that it needs, which others may share, and judges their runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bench import goals, model_tables, report
from bench.findings import Finding
from bench.measurements import MEASUREMENTS, NamedRuns, Session, Task
from bench.results import Results
from bench.scenarios import SCENARIOS, Scale


@dataclass(frozen=True)
class Topic:
    tasks: Callable[[Scale, Sequence[str]], list[Task]]  # for these precisions
    judge: Callable[[Results, Scale], Finding | None]


def core(scale: Scale, precisions: Sequence[str]) -> list[Task]:
    return [Task("throughput", name, precision) for precision in precisions for name in scale.core]


def common(scale: Scale, precisions: Sequence[str]) -> list[Task]:
    return [Task("models", name, precision) for precision in precisions for name in scale.common]


def of_scenario(name: str) -> Topic:
    def judge(results: Results, _: Scale) -> Finding | None:
        if not (parts := results.parts(name)):
            return None
        finding = SCENARIOS[name].judge(parts)
        notes = (line for run in parts.values() for line in report.failures(run, run["results"][1:]))
        return Finding(finding.claims, "\n\n".join((finding.table, *notes)))

    return Topic(lambda *_: [Task(name)], judge)


TOPICS = {
    "throughput": Topic(core, goals.throughput),
    "latency": Topic(core, goals.latency),
    "common": Topic(common, goals.common),
    "lengths": Topic(lambda scale, _: [Task("lengths", name) for name in scale.texts], goals.lengths),
    "torch": Topic(lambda scale, _: [Task("torch", name) for name in scale.distinct], goals.torch),
    "threads": Topic(lambda scale, _: [Task("threads", name) for name in scale.distinct], goals.threads),
    "load": Topic(lambda scale, _: core(scale, ["default"]), model_tables.load),
    "profile": Topic(lambda *choice: [Task("card"), *core(*choice), *common(*choice)], model_tables.profile),
    "models": Topic(lambda scale, _: [Task("models", name) for name in scale.zoo], model_tables.zoo),
} | {name: of_scenario(name) for name in SCENARIOS}


def measure(session: Session, task: Task) -> NamedRuns:
    if task.scenario in MEASUREMENTS:
        return MEASUREMENTS[task.scenario](session, task)
    return iter(SCENARIOS[task.scenario].measure(session.laneway, session.scale).items())
