"""A table and a verdict for each goal for speed. Each gives None where nothing has been measured."""

import statistics
from collections.abc import Iterable, Sequence

from bench.findings import Claim, Finding, soundness, speed
from bench.report import Result, Run, failures, figure, ratio, result_of, runtime_figure, side_name, table
from bench.results import Results
from bench.scenarios import Scale

PRECISIONS = ("default", "fp16")
FP16_TOLERANCE = 3e-2

# Times the throughput of ONNX Runtime's shared session, and of its expert set-up.
SPEED_UPS = {"mlp": (8, 2.5), "resnet50": (4, 2), "roberta": (4, 2.5), "roberta_eager": (4, 2.5)}


class Bounds:
    """Holds ratios against their bounds, and remembers which fell short or are missing."""

    def __init__(self, at_least: bool = True) -> None:
        self._at_least = at_least
        self._count = 0
        self._missed: list[str] = []
        self._missing: list[str] = []

    def cell(self, title: str, value: float | None, bound: float) -> str:
        self._count += 1
        if value is None:
            self._missing.append(title)
            return ""
        if value >= bound if self._at_least else value <= bound:
            return f"{value:.2f}"
        self._missed.append(f"{title} ({value:.2f})")
        return f"**{value:.2f}**"

    def claim(self, goal: str) -> Claim:
        text = f"{goal}, in {self._count - len(self._missed) - len(self._missing)} of {self._count} cases"
        for words, titles in (("not for", self._missed), ("no figure for", self._missing)):
            text += f"; {words} {', '.join(titles)}" if titles else ""
        return Claim(text, not self._missed and not self._missing)


def finding(runs: Iterable[Run | None], claims: Sequence[Claim], tables: str) -> Finding | None:
    """Its first claim is that what was timed is right."""
    present = [run for run in runs if run]
    notes = (line for run in present for line in failures(run, run["results"]))
    return Finding([soundness(*present), *claims], "\n\n".join((tables, *notes))) if present else None


def value_of(run: Run | None, side: str, threads: int, key: str, form: str) -> str:
    result = result_of(run, side, threads) if run else None
    return figure(result.get(key) if result else None, form)


def core_runs(results: Results, scale: Scale) -> dict[tuple[str, str], Run | None]:
    return {(name, kind): results.find("throughput", name, kind) for kind in PRECISIONS for name in scale.core}


def throughput(results: Results, scale: Scale) -> Finding | None:
    runs, rows = core_runs(results, scale), []
    bounds = {"shared": Bounds(), "expert": Bounds()}
    for (name, precision), run in runs.items():
        row = [f"`{name}`", precision, value_of(run, "laneway", scale.threads, "items_per_second", ",.0f")]
        for side, goal in zip(bounds, SPEED_UPS[name.removesuffix("_small")], strict=True):
            speed_up = ratio(run, side, scale.threads, "items_per_second")
            row += [bounds[side].cell(f"`{name}` {precision}", speed_up, goal), f"{goal:g}"]
        rows.append(row)
    claims = [bound.claim(f"throughput reaches its goal over ORT {side}") for side, bound in bounds.items()]
    headings = ("model", "precision", "items/s", "over ORT shared", "goal", "over ORT expert", "goal")
    return finding(runs.values(), claims, table(headings, rows))


def latency(results: Results, scale: Scale) -> Finding | None:
    runs, bounds = core_runs(results, scale), Bounds(at_least=False)
    rows = [
        (
            f"`{name}`",
            precision,
            *(value_of(run, side, 1, "p50_ms", ".3f") for side in ("laneway", "expert")),
            bounds.cell(f"`{name}` {precision}", ratio(run, "expert", 1, "p50_ms"), 0.8),
        )
        for (name, precision), run in runs.items()
    ]
    claim = bounds.claim("p50 is at most 0.8 of ORT expert's")
    return finding(runs.values(), [claim], table(("model", "precision", "p50 ms", "ORT expert", "ratio"), rows))


def common(results: Results, scale: Scale) -> Finding | None:
    runs, claims, rows = [], [], []
    for precision in PRECISIONS:
        speed_ups = []
        for name in scale.common:
            runs.append(run := results.find("models", name, precision))
            speed_ups.append(ratio(run, "shared", scale.threads, "items_per_second"))
            rates = (value_of(run, side, scale.threads, "items_per_second", ",.0f") for side in ("laneway", "shared"))
            rows.append((f"`{name}`", precision, *rates, figure(speed_ups[-1], ".2f")))
        if len(known := [speed_up for speed_up in speed_ups if speed_up]) == len(speed_ups):
            mean = statistics.geometric_mean(known)
            claims.append(
                Claim(f"in precision `{precision}`, the geometric mean is {mean:.2f} (at least 3)", mean >= 3)
            )
        else:
            claims.append(Claim(f"in precision `{precision}`, only {len(known)} of the models have a ratio", False))
    return finding(runs, claims, table(("model", "precision", "items/s", "ORT shared", "ratio"), rows))


def lengths(results: Results, scale: Scale) -> Finding | None:
    runs, bounds, rows = {name: results.find("lengths", name, "default") for name in scale.texts}, Bounds(), []
    for name, run in runs.items():
        speed_up = bounds.cell(f"`{name}`", ratio(run, "shared", scale.threads, "items_per_second"), 4)
        for result in run["results"] if run else ():
            state = runtime_figure(result, "mean_batch_size", ".1f"), figure(result["warm_seconds"], ".1f")
            rows.append((f"`{name}`", side_name(result), *speed(result), *state, speed_up if state[0] else ""))
    headings = ("model", "side", "items/s", "p50 ms", "p99 ms", "mean batch", "warm-up s", "ratio")
    return finding(runs.values(), [bounds.claim("throughput is at least 4 times ORT's")], table(headings, rows))


def torch(results: Results, scale: Scale) -> Finding | None:
    bounds, rows, errors = Bounds(), [], []
    for name in scale.distinct:
        run = results.find("torch", name, "all")
        speed_up = run["laneway"]["items_per_second"] / run["torch"]["items_per_second"] if run else None
        cell = bounds.cell(f"`{name}`", speed_up, 1)
        if run:
            version, sides = run["torch_version"], (run["laneway"], run["torch"])
            errors += [float("inf") if side["largest_error"] is None else side["largest_error"] for side in sides]
            rates = (f"{side['items_per_second']:,.0f}" for side in sides)
            rows.append((f"`{name}`", *rates, cell, *(f"{error:.1e}" for error in errors[-2:])))
    if not rows:
        return None
    claims = [
        Claim(f"both sides' outputs are right to {max(errors):.1e}", max(errors) <= FP16_TOLERANCE),
        bounds.claim("throughput is at least `torch.compile`'s"),
    ]
    return Finding(claims, table(("model", "items/s", f"PyTorch {version}", "ratio", "error", "PyTorch's"), rows))


def sweep(results: Results, name: str, side: str) -> list[Result]:
    """By rising count of threads."""
    runs = (results.find("threads", name, part) for part in ("few", "many"))
    return [
        result for run in runs if run for result in run["results"] if result["side"] == side and not result["error"]
    ]


def threads(results: Results, scale: Scale) -> Finding | None:
    counts = [int(count) for count in f"{scale.few_threads},{scale.many_threads}".split(",")]
    bounds, rows = Bounds(), []
    for name in scale.distinct:
        rates = {result["threads"]: result["items_per_second"] for result in sweep(results, name, "laneway")}
        steps = [rate / max(rates[fewer] for fewer in rates if fewer <= count) for count, rate in rates.items()]
        worst = bounds.cell(f"`{name}`", min(steps) if list(rates) == counts else None, 0.95)
        rows.append((f"`{name}`", *(figure(rates.get(count), ",.0f") for count in counts), worst))
    claims = [bounds.claim("throughput stays above 0.95 of the best with fewer threads")]
    if idle := results.find("threads", scale.core[0], "idle"):
        share = idle["cpu_seconds"] / idle["seconds"]
        claims.append(Claim(f"an idle process uses {share:.2%} of a core (at most 0.5%)", share <= 0.005))
    else:
        claims.append(Claim("there is no figure for an idle process", False))
    runs = (results.find("threads", name, part) for name in scale.distinct for part in ("few", "many"))
    return finding(runs, claims, table(("threads", *map(str, counts), "least share of the best"), rows))
