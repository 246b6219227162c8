"""Turns the results of `laneway bench` into Markdown."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

# One JSON document of `laneway bench`, as docs/cli.md describes it, or one of its results.
Run = dict[str, Any]
Result = dict[str, Any]


def result_of(run: Run, side: str, threads: int) -> Result | None:
    """None unless the side gave figures, and nothing went wrong."""
    sound = (result for result in run["results"] if not result["error"])
    return next((result for result in sound if (result["side"], result["threads"]) == (side, threads)), None)


@dataclass(frozen=True)
class Goal:
    """A bound on a figure of Laneway's over one of ONNX Runtime's shared session."""

    title: str
    threads: int
    ours: str
    theirs: str
    bound: float
    at_least: bool = False

    def condition(self) -> str:
        return f"{'at least' if self.at_least else 'at most'} {self.bound}"

    def verdict(self, run: Run) -> str:
        laneway, shared = (result_of(run, side, self.threads) for side in ("laneway", "shared"))
        if not (laneway and shared and laneway[self.ours] and shared[self.theirs]):
            return "not measured"
        value = laneway[self.ours] / shared[self.theirs]
        holds = value >= self.bound if self.at_least else value <= self.bound
        return f"{value:.2f} {'holds' if holds else '**missed**'} ({self.condition()})"


def goals_of(run: Run) -> tuple[Goal, ...]:
    speed_up = 6 if run["model"].startswith("mlp") else 3
    return (
        Goal("p50, 1 thread", 1, "p50_ms", "p50_ms", 0.6),
        Goal("throughput, 16 threads", 16, "items_per_second", "items_per_second", speed_up, at_least=True),
        Goal("p99 over ORT's p50, 16 threads", 16, "p99_ms", "p50_ms", 1),
        Goal("device memory, 16 threads", 16, "device_mib", "device_mib", 0.5),
    )


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))


def figure(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def runtime_figure(result: Result, key: str, form: str) -> str:
    return format(result["runtime"][key], form) if result.get("runtime") else ""


def model_name(run: Run) -> str:
    """Also of a run's `beside`."""
    return f"`{run['model'].removesuffix('.onnx')}`"


def side_name(result: Result) -> str:
    if result["side"] == "laneway":
        return "**Laneway**"
    return f"ORT {result['side']}" + (f" (as {result['fallback']['side']})" if result["fallback"] else "")


def figures_table(runs: Sequence[Run]) -> str:
    headings = (
        "model",
        "threads",
        "side",
        "items/s",
        "p50 ms",
        "p99 ms",
        "mean batch",
        "device MiB",
        "Laneway's throughput",
    )
    rows = [
        (
            model_name(run),
            str(result["threads"]),
            side_name(result) + (" **failed**" if result["error"] else ""),
            figure(result["items_per_second"], ",.0f"),
            figure(result["p50_ms"], ".3f"),
            figure(result["p99_ms"], ".3f"),
            runtime_figure(result, "mean_batch_size", ".1f"),
            figure(result["device_mib"], ",.0f"),
            f"{result['ratios']['throughput']:.2f}x" if result["ratios"] else "",
        )
        for run in runs
        for result in sorted(run["results"], key=lambda result: result["threads"])
    ]
    return table(headings, rows)


def goals_table(runs: Sequence[Run]) -> str:
    rows = [(model_name(run), run["precision"], *(goal.verdict(run) for goal in goals_of(run))) for run in runs]
    return table(("model", "precision", *(goal.title for goal in goals_of(runs[0]))), rows)


def hardware(run: Run) -> str:
    where = f"{run['gpu']['name']}, driver {run['gpu']['driver']}" if run["gpu"] else f"Device {run['device']}"
    peer = f"ONNX Runtime (ORT) {run['ort_version']}" if run["ort_version"] else "without ONNX Runtime"
    return f"{where}; Laneway {run['laneway_version']}, {peer}; {run['seconds']} s a measurement."


def failures(run: Run, results: Sequence[Result]) -> Iterator[str]:
    for result in (result for result in results if result["error"]):
        yield f"{side_name(result)} on {model_name(run)} with {result['threads']} threads failed: {result['error']}"


def paragraphs(runs: Sequence[Run]) -> Iterator[str]:
    yield from dict.fromkeys(map(hardware, runs))
    for precision in dict.fromkeys(run["precision"] for run in runs):
        yield f"Precision `{precision}`:"
        yield figures_table([run for run in runs if run["precision"] == precision])
    if compared := [run for run in runs if run["ort_version"]]:
        yield "The goals, as Laneway's figure over that of ORT's shared session:"
        yield goals_table(compared)
    for run in runs:
        yield from failures(run, run["results"])


def markdown(runs: Sequence[Run]) -> str:
    return "\n\n".join(paragraphs(runs))


def summary(run: Run, recorded: Sequence[Run]) -> str:
    """One line, which also gives Laneway's figures in the `recorded` runs of the same model."""

    def speed(result: Result) -> str:
        return f"{result['items_per_second']:,.0f}/s, p50 {result['p50_ms']:.3f} ms, p99 {result['p99_ms']:.3f}"

    parts = []
    for result in run["results"]:
        if result["error"]:
            parts.append(f"{result['side']} FAILED: {result['error']}")
        elif result["side"] == "laneway":
            earlier = (result_of(old, "laneway", result["threads"]) for old in recorded)
            before = "".join(f" (recorded: {old['items_per_second']:,.0f}/s)" for old in earlier if old)
            batch = runtime_figure(result, "mean_batch_size", ".1f")
            parts.append(f"{result['threads']} threads: {speed(result)}, batch {batch}{before}")
    if run["ort_version"]:
        parts += [f"{goal.title}: {goal.verdict(run)}" for goal in goals_of(run)]
    return "; ".join(parts)


def replace_section(page: str, name: str, section: str) -> str:
    opening, closing = f"<!-- {name}:start -->", f"<!-- {name}:end -->"
    before, _, rest = page.partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        raise ValueError(f"the page has no section from {opening} to {closing}")
    return f"{before}{opening}\n\n{section}\n\n{closing}{after}"
