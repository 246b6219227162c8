"""Turns the results of `laneway bench` into Markdown."""

from collections.abc import Iterator, Sequence
from typing import Any

# One JSON document of `laneway bench`, as docs/cli.md describes it, or one of its results.
Run = dict[str, Any]
Result = dict[str, Any]


def result_of(run: Run, side: str, threads: int) -> Result | None:
    """None unless every request succeeded. Laneway's outputs must be right too; a peer's wrong ones are only noted."""
    served = (result for result in run["results"] if result["requests"] and not result["failed"])
    sound = (result for result in served if side != "laneway" or not result["error"])
    return next((result for result in sound if (result["side"], result["threads"]) == (side, threads)), None)


def ratio(run: Run | None, side: str, threads: int, key: str) -> float | None:
    """Laneway's figure over that side's."""
    ours, theirs = (result_of(run, one, threads) if run else None for one in ("laneway", side))
    return ours[key] / theirs[key] if ours and theirs and key in ours else None


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))


def figure(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def runtime_figure(result: Result, key: str, form: str) -> str:
    return format(result["runtime"][key], form) if result.get("runtime") else ""


def model_name(run: Run) -> str:
    """Also of a run's `beside`."""
    return f"`{run['model'].removeprefix('zoo/').removesuffix('.onnx')}`"


def side_name(result: Result) -> str:
    if result["side"] == "laneway":
        return "**Laneway**"
    return f"ORT {result['side']}" + (f" (as {result['fallback']['side']})" if result["fallback"] else "")


def failures(run: Run, results: Sequence[Result]) -> Iterator[str]:
    for result in (result for result in results if result["error"]):
        yield f"{side_name(result)} on {model_name(run)} with {result['threads']} threads failed: {result['error']}"


def summary(run: Run) -> str:
    """One line."""

    def outcome(result: Result) -> str:
        words = f"{result['side']} x{result['threads']}"
        if result["requests"]:
            words += f" {result['items_per_second']:,.0f}/s p50 {result['p50_ms']:.3f} ms"
        if result["requests"] and result["threads"] == 1:
            words += f" first {result['first_result_seconds']:.2f} s"
        return words + (f" FAILED: {result['error']}" if result["error"] else "")

    return "; ".join(map(outcome, run["results"])) if "results" in run else str(run)


def replace_section(page: str, name: str, section: str) -> str:
    opening, closing = f"<!-- {name}:start -->", f"<!-- {name}:end -->"
    before, _, rest = page.partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        raise ValueError(f"the page has no section from {opening} to {closing}")
    return f"{before}{opening}\n\n{section}\n\n{closing}{after}"
