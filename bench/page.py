"""Writes results into the page on performance, and the plots beside it."""

from collections.abc import Sequence
from pathlib import Path

from bench import goals, plot, report
from bench.model_tables import error_cell
from bench.report import Result, Run
from bench.results import Results
from bench.scenarios import Scale


def curves_of(results: Results, name: str) -> dict[str, list[Result]]:
    curves = {side: goals.sweep(results, name, side) for side in ("laneway", "shared")}
    if run := results.find("throughput", name, "default"):
        curves["expert"] = [result for result in run["results"] if result["side"] == "expert" and not result["error"]]
    return {side: curve for side, curve in curves.items() if curve}


def plots(results: Results, scale: Scale) -> dict[str, str]:
    """An SVG for the topics that have one."""
    drawn = {}
    if panels := {name: curves_of(results, name) for name in scale.distinct if goals.sweep(results, name, "laneway")}:
        drawn["threads"] = plot.throughput_plot(panels)
    run = results.find("memory", "", "all")
    if run and any(result["memory"] for result in run["results"]):
        drawn["memory"] = plot.memory_plot(run)
    return drawn


def sides_cell(run: Run | None, sides: Sequence[str], threads: int, key: str, form: str) -> str:
    return " / ".join(goals.value_of(run, side, threads, key, form) or "none" for side in sides)


def core_table(results: Results, scale: Scale) -> str:
    figures = ((1, "p50_ms", ".3f"), (scale.threads, "items_per_second", ",.0f"), (scale.threads, "device_mib", ",.0f"))
    rows = [
        (f"`{name}`", precision, *(sides_cell(run, ("laneway", "shared", "expert"), *figure) for figure in figures))
        for (name, precision), run in goals.core_runs(results, scale).items()
        if run and name in scale.distinct
    ]
    return report.table(("model", "precision", "latency, ms", "requests/s", "device MiB"), rows)


def zoo_table(results: Results, scale: Scale) -> str:
    figures = ((1, "p50_ms", ".2f"), (scale.threads, "items_per_second", ",.0f"))
    rows = [
        (f"`{name}`", error_cell(run), *(sides_cell(run, ("laneway", "shared"), *figure) for figure in figures))
        for name in scale.zoo
        if (run := results.find("models", name, "default"))
    ]
    return report.table(("model", "error", "latency, ms", "requests/s"), rows)


def write(results: Results, scale: Scale, page: Path) -> None:
    text = report.replace_section(page.read_text(), "core", core_table(results, scale))
    text = report.replace_section(text, "zoo", zoo_table(results, scale))
    for name, picture in plots(results, scale).items():
        page.with_name(f"{name}.svg").write_text(picture)
    page.write_text(text)
