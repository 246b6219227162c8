"""A line for each result, and the goals over all of them."""

import math
import statistics
from collections.abc import Iterator, Mapping
from typing import Any

from bench.models.zoo.entry import TOLERANCES
from bench.torch_peer.rows import LEAST_ITEMS_PER_SECOND, LEAST_MEAN_SPEEDUP, Row

Result = dict[str, Any]

SIDES = {"laneway": "Laneway", "torch": "PyTorch"}
HEADER = f"{'model@batch':26} {'items/s':>11} {'error':>7} {'PyTorch':>11} {'error':>7} {'ratio':>6}"


def rate(result: Result, side: str) -> float | None:
    items_per_second: float | None = result.get(side, {}).get("items_per_second")
    return items_per_second


def _error(result: Result, side: str) -> float:
    error: float | None = result[side]["largest_error"]
    return math.inf if error is None else error


def speedup(result: Result) -> float | None:
    ours, theirs = (rate(result, side) for side in SIDES)
    return ours / theirs if ours and theirs else None


def _is_right(result: Result) -> bool:
    return bool(rate(result, "laneway")) and _error(result, "laneway") <= TOLERANCES["fp16"]


def _is_fair(result: Result) -> bool:
    """The peer is torch.compile with CUDA graphs, unless Laneway has to do without them too."""
    return bool(result["torch"]["captured"] or not result["laneway"]["captured"])


def _notes(result: Result) -> Iterator[str]:
    if "skipped" in result:
        yield f"skipped: {result['skipped']}"
    if "failure" in result:
        yield f"FAILED: {result['failure']}"
    if (speedup(result) or 1) < 1:
        yield "slower"
    for side, title in SIDES.items():
        figures = result.get(side, {})
        if "failure" in figures:
            yield f"{title} FAILED: {figures['failure']}"
        elif figures:
            if _error(result, side) > TOLERANCES["fp16"]:
                yield f"{title} WRONG"
            if result["gpu"] and not figures["captured"]:
                yield f"{title} not captured"
            if figures.get("from_another_run"):
                yield f"{title} from another run"


def line(row: Row, result: Result) -> str:
    cells = [f"{rate(result, x):11,.1f} {_error(result, x):7.1e}" if rate(result, x) else " " * 19 for x in SIDES]
    ratio = f"{speedup(result):6.2f}" if speedup(result) else " " * 6
    return f"{row.name:26} {' '.join(cells)} {ratio}  {', '.join(_notes(result))}".rstrip()


def goals(results: Mapping[Row, Result]) -> Iterator[tuple[str, bool]]:
    """Each in words, and whether it holds. A row that the deadline cut off has an empty result."""

    def none(what: str, rows: list[Row]) -> tuple[str, bool]:
        return f"none {what}" + (f" (but {', '.join(row.name for row in rows)})" if rows else ""), not rows

    tried = {row: result for row, result in results.items() if result and "skipped" not in result}
    yield none("is left out by the deadline", [row for row, result in results.items() if not result])
    yield none("fails or is wrong on Laneway", [row for row, result in tried.items() if not _is_right(result)])
    with_peer = {row: result for row, result in tried.items() if "torch" in result and _is_right(result)}
    ratios = {row: ratio for row, result in with_peer.items() if (ratio := speedup(result)) and _is_fair(result)}
    if with_peer:
        yield none("lacks a peer that is captured as Laneway is", [row for row in with_peer if row not in ratios])
    if ratios:
        yield none("is slower than torch.compile", [row for row, ratio in ratios.items() if ratio < 1])
        groups = {"at batch 1": True, "at a large batch": False}
        parts = {title: [x for row, x in ratios.items() if (row.batch == 1) == one] for title, one in groups.items()}
        means = ", ".join(f"{statistics.geometric_mean(part):.2f} {title}" for title, part in parts.items() if part)
        mean = statistics.geometric_mean(ratios.values())
        found = f"{mean:.2f} over {len(ratios)} rows; {means}"
        yield f"the geometric mean is at least {LEAST_MEAN_SPEEDUP} ({found})", mean >= LEAST_MEAN_SPEEDUP
    for row, result in tried.items():
        if least := LEAST_ITEMS_PER_SECOND.get(row.name):
            reached = rate(result, "laneway") or 0
            yield f"{row.name} reaches {least:,} a second ({reached:,.0f})", _is_right(result) and reached >= least
