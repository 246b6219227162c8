"""Turns the results of `laneway bench` into Markdown."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

# One JSON document of `laneway bench`, as docs/cli.md describes it, or one of its results.
Run = dict[str, Any]
Result = dict[str, Any]

SECTION_START = "<!-- bench:start -->"
SECTION_END = "<!-- bench:end -->"


@dataclass(frozen=True)
class Goal:
    """A bound on Laneway's figure over that of ONNX Runtime's shared session."""

    title: str
    threads: int
    ratio: str
    bound: float
    at_least: bool = False

    def heading(self) -> str:
        return f"{self.title} ({'at least' if self.at_least else 'at most'} {self.bound})"

    def verdict(self, run: Run) -> str:
        shared = [r for r in run["results"] if r["side"] == "shared" and r["threads"] == self.threads and r["ratios"]]
        value = shared[0]["ratios"][self.ratio] if shared else None
        if value is None:
            return "not measured"
        holds = value >= self.bound if self.at_least else value <= self.bound
        return f"{value:.2f} {'holds' if holds else '**missed**'}"


GOALS = (
    Goal("p50, 1 thread", 1, "p50", 0.6),
    Goal("throughput, 16 threads", 16, "throughput", 1.5, at_least=True),
    Goal("device memory, 16 threads", 16, "device_memory", 0.5),
)


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))


def figure(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def model_name(run: Run) -> str:
    return f"`{run['model'].rsplit('/', 1)[-1].removesuffix('.onnx')}`"


def side_name(result: Result) -> str:
    if result["side"] == "laneway":
        return "**Laneway**"
    return f"ORT {result['side']}" + (f" (as {result['fallback']['side']})" if result["fallback"] else "")


def figures_table(runs: Sequence[Run]) -> str:
    headings = ("model", "threads", "side", "items/s", "p50 ms", "p99 ms", "device MiB", "Laneway's throughput")
    rows = [
        (
            model_name(run),
            str(result["threads"]),
            side_name(result) + (" **failed**" if result["error"] else ""),
            figure(result["items_per_second"], ",.0f"),
            figure(result["p50_ms"], ".3f"),
            figure(result["p99_ms"], ".3f"),
            figure(result["device_mib"], ",.0f"),
            f"{result['ratios']['throughput']:.2f}x" if result["ratios"] else "",
        )
        for run in runs
        for result in sorted(run["results"], key=lambda result: result["threads"])
    ]
    return table(headings, rows)


def goals_table(runs: Sequence[Run]) -> str:
    rows = [(model_name(run), run["precision"], *(goal.verdict(run) for goal in GOALS)) for run in runs]
    return table(("model", "precision", *(goal.heading() for goal in GOALS)), rows)


def hardware(run: Run) -> str:
    where = f"{run['gpu']['name']}, driver {run['gpu']['driver']}" if run["gpu"] else f"Device {run['device']}"
    peer = f"ONNX Runtime (ORT) {run['ort_version']}" if run["ort_version"] else "without ONNX Runtime"
    return f"{where}; Laneway {run['laneway_version']}, {peer}; {run['seconds']} s a measurement."


def paragraphs(runs: Sequence[Run]) -> Iterator[str]:
    yield from dict.fromkeys(map(hardware, runs))
    for precision in dict.fromkeys(run["precision"] for run in runs):
        yield f"Precision `{precision}`:"
        yield figures_table([run for run in runs if run["precision"] == precision])
    if compared := [run for run in runs if run["ort_version"]]:
        yield "The goals, as Laneway's figure over that of ORT's shared session:"
        yield goals_table(compared)
    for run in runs:
        for result in (result for result in run["results"] if result["error"]):
            yield f"{side_name(result)} on {model_name(run)} with {result['threads']} threads failed: {result['error']}"


def markdown(runs: Sequence[Run]) -> str:
    return "\n\n".join(paragraphs(runs))


def replace_section(page: str, runs: Sequence[Run]) -> str:
    before, start, rest = page.partition(SECTION_START)
    _, end, after = rest.partition(SECTION_END)
    if not end:
        raise ValueError(f"the page has no section from {SECTION_START} to {SECTION_END}")
    return f"{before}{start}\n\n{markdown(runs)}\n\n{end}{after}"
