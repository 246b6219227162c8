"""Draws device memory over time as an SVG, from a run of `laneway bench --watch-memory`."""

import itertools
from collections.abc import Iterator

from bench.report import Run

WIDTH, HEIGHT = 720, 320
LEFT, RIGHT, TOP, BOTTOM = 56, 700, 30, 276
SIDES = {"laneway": ("Laneway", "#0969da"), "shared": ("ONNX Runtime", "#bc4c00")}


def ticks(largest: float) -> list[float]:
    """Round numbers from 0 to past `largest`."""
    steps = (digit * 10.0**power for power in itertools.count(-3) for digit in (1, 2, 5))
    step = next(step for step in steps if 7 * step > largest)
    return [index * step for index in range(int(largest / step) + 2)]


def label(x: float, y: float, text: str, anchor: str = "middle", colour: str = "#333") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{text}</text>'


def elements(run: Run) -> Iterator[str]:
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


def memory_plot(run: Run) -> str:
    size = f'width="{WIDTH}" height="{HEIGHT}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join((opening, f'<rect {size} fill="white"/>', *elements(run), "</svg>\n"))
