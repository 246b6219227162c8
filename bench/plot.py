"""Draws the results of `laneway bench` as SVG: device memory over time, and throughput against latency."""

import itertools
import math
from collections.abc import Iterable, Iterator

from bench.report import Result, Run

WIDTH, HEIGHT = 720, 320
LEFT, RIGHT, TOP, BOTTOM = 56, 700, 30, 276
SIDES = {"laneway": ("Laneway", "#0969da"), "shared": ("ORT shared", "#bc4c00"), "expert": ("ORT expert", "#8250df")}


def ticks(largest: float) -> list[float]:
    """Round numbers from 0 to past `largest`."""
    steps = (digit * 10.0**power for power in itertools.count(-3) for digit in (1, 2, 5))
    step = next(step for step in steps if 7 * step > largest)
    return [index * step for index in range(int(largest / step) + 2)]


def label(x: float, y: float, text: str, anchor: str = "middle", colour: str = "#333") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{text}</text>'


def memory_elements(run: Run) -> Iterator[str]:
    curves = {
        result["side"]: [(seconds, mib / 1024) for seconds, mib in result["memory"]["points"]]
        for result in run["results"]
        if result["memory"]
    }
    budget = run["memory_budget"] / 2**30
    times = ticks(max(curve[-1][0] for curve in curves.values()))
    sizes = ticks(max(budget, *(gib for curve in curves.values() for _, gib in curve)))

    def x_of(seconds: float) -> float:
        return LEFT + (RIGHT - LEFT) * seconds / times[-1]

    def y_of(gib: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * gib / sizes[-1]

    yield label(12, 18, "Device memory above the bare context, GiB", "start")
    yield label((LEFT + RIGHT) / 2, HEIGHT - 8, "seconds, from before loading")
    for gib in sizes:
        yield f'<path d="M{LEFT} {y_of(gib):.1f}H{RIGHT}" stroke="#e3e3e3"/>'
        yield label(LEFT - 8, y_of(gib) + 4, f"{gib:g}", "end")
    for seconds in times:
        yield label(x_of(seconds), BOTTOM + 18, f"{seconds:g}")
    yield f'<path d="M{LEFT} {y_of(budget):.1f}H{RIGHT}" stroke="#555" stroke-dasharray="5 4"/>'
    yield label(RIGHT, y_of(budget) - 6, f"budget, {budget:g} GiB", "end")
    for place, (side, curve) in enumerate(curves.items()):
        name, colour = SIDES[side]
        steps = "".join(f"H{x_of(seconds):.1f}V{y_of(gib):.1f}" for seconds, gib in curve)
        yield f'<path d="M{LEFT} {BOTTOM}{steps}" fill="none" stroke="{colour}" stroke-width="2"/>'
        peak = max(gib for _, gib in curve)
        yield label(RIGHT, TOP + 18 + 18 * place, f"{name}: at most {peak:.2f} GiB", "end", colour)


def throughput_elements(name: str, curves: dict[str, list[Result]]) -> Iterator[str]:
    points = [result for curve in curves.values() for result in curve]
    rates = ticks(max(result["items_per_second"] for result in points))
    powers = [math.log10(result["p99_ms"]) for result in points]
    lowest, highest = min(powers) - 0.15, max(powers) + 0.15
    left = LEFT + 12

    def x_of(milliseconds: float) -> float:
        return left + (RIGHT - left) * (math.log10(milliseconds) - lowest) / (highest - lowest)

    def y_of(rate: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * rate / rates[-1]

    yield label(12, 18, f"{name}: items a second", "start")
    yield label((left + RIGHT) / 2, HEIGHT - 8, "p99 latency, ms; each point has its count of threads")
    for rate in rates:
        yield f'<path d="M{left} {y_of(rate):.1f}H{RIGHT}" stroke="#e3e3e3"/>'
        yield label(left - 8, y_of(rate) + 4, f"{rate:,.0f}", "end")
    for power, digit in itertools.product(range(math.floor(lowest), math.ceil(highest)), (1, 2, 5)):
        if lowest <= math.log10(milliseconds := digit * 10.0**power) <= highest:
            yield label(x_of(milliseconds), BOTTOM + 18, f"{milliseconds:g}")
    for place, (side, curve) in enumerate(curves.items()):
        title, colour = SIDES[side]
        spots = [(x_of(result["p99_ms"]), y_of(result["items_per_second"])) for result in curve]
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in spots)
        yield f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>'
        for (x, y), result in zip(spots, curve, strict=True):
            yield f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>'
            yield label(x - 4, y - 6, str(result["threads"]), "end", colour)
        yield label(RIGHT - 100 * (len(curves) - 1 - place), 18, title, "end", colour)


def picture(panels: list[Iterable[str]]) -> str:
    size = f'width="{WIDTH}" height="{HEIGHT * len(panels)}"'
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">']
    lines.append(f'<rect {size} fill="white"/>')
    for place, panel in enumerate(panels):
        lines += [f'<g transform="translate(0 {HEIGHT * place})">', *panel, "</g>"]
    return "\n".join((*lines, "</svg>\n"))


def memory_plot(run: Run) -> str:
    return picture([memory_elements(run)])


def throughput_plot(curves_by_model: dict[str, dict[str, list[Result]]]) -> str:
    return picture([throughput_elements(name, curves) for name, curves in curves_by_model.items()])
