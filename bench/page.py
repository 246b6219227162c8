"""Writes results into the page on performance, and the plots beside it."""

from pathlib import Path

from bench import goals, plot, report
from bench.report import Result
from bench.results import Results
from bench.scenarios import Scale
from bench.topics import TOPICS

NOT_MEASURED = "Not measured."


def curves_of(results: Results, name: str) -> dict[str, list[Result]]:
    curves = {side: goals.sweep(results, name, side) for side in ("laneway", "shared")}
    if run := results.find("throughput", name, "default"):
        curves["expert"] = [result for result in run["results"] if result["side"] == "expert" and not result["error"]]
    return {side: curve for side, curve in curves.items() if curve}


def plots(results: Results, scale: Scale) -> dict[str, tuple[str, str]]:
    """A caption and an SVG for the topics that have one."""
    drawn = {}
    if panels := {name: curves_of(results, name) for name in scale.distinct if goals.sweep(results, name, "laneway")}:
        drawn["threads"] = "Throughput against p99 latency", plot.throughput_plot(panels)
    run = results.find("memory", "", "all")
    if run and any(result["memory"] for result in run["results"]):
        drawn["memory"] = "Device memory over time", plot.memory_plot(run)
    return drawn


def write(results: Results, scale: Scale, page: Path) -> None:
    text, drawn = page.read_text(), plots(results, scale)
    runs = [run for run in goals.core_runs(results, scale).values() if run]
    text = report.replace_section(text, "bench", report.markdown(runs) if runs else NOT_MEASURED)
    for name, topic in TOPICS.items():
        finding = topic.judge(results, scale)
        section = finding.markdown() if finding else NOT_MEASURED
        if name in drawn:
            caption, picture = drawn[name]
            page.with_name(f"{name}.svg").write_text(picture)
            section += f"\n\n![{caption}]({name}.svg)"
        text = report.replace_section(text, name, section)
    page.write_text(text)
