"""Tables with a row for each model: speed across the zoo, loading, and where the time goes."""

from bench.findings import Claim, Finding
from bench.goals import PRECISIONS, Bounds, finding, value_of
from bench.report import Result, Run, figure, ratio, result_of, table
from bench.results import Results
from bench.scenarios import Scale

FIRST_RESULT = "first_result_seconds"
LOAD_HEADINGS = ("cold load s", "warm load s", "ORT")


class Loads:
    def __init__(self) -> None:
        self._cold, self._warm = Bounds(at_least=False), Bounds(at_least=False)

    def cells(self, name: str, cold: Run | None, warm: Run | None) -> tuple[str, ...]:
        first = result_of(cold, "laneway", 1) if cold else None
        # Only a cold start makes sure that the next one is warm.
        warm = warm if cold else None
        self._warm.cell(f"`{name}`", ratio(warm, "shared", 1, FIRST_RESULT), 1)
        return (
            self._cold.cell(f"`{name}`", first[FIRST_RESULT] if first else None, 10),
            *(value_of(warm, side, 1, FIRST_RESULT, ".2f") for side in ("laneway", "shared")),
        )

    def claims(self) -> list[Claim]:
        return [
            self._cold.claim("the first result takes at most 10 s with a cold cache"),
            self._warm.claim("with a warm cache it takes no longer than ORT's"),
        ]


def load(results: Results, scale: Scale) -> Finding | None:
    """The verdict also covers the models of the zoo that have been measured."""
    loads, rows, runs = Loads(), [], []
    for name in scale.core:
        runs.append(cold := results.find("throughput", name, "cold"))
        rows.append((f"`{name}`", *loads.cells(name, cold, results.find("throughput", name, "default"))))
    for name in scale.zoo:
        if cold := results.find("models", name, "cold"):
            loads.cells(name, cold, results.find("models", name, "default"))
    return finding(runs, loads.claims(), table(("model", *LOAD_HEADINGS), rows))


def error_cell(run: Run) -> str:
    ours = [result for result in run["results"] if result["side"] == "laneway"]
    if any(result["error"] for result in ours):
        return "**failed**"
    how = run["oracle"]["compare"]
    return f"{max(result['largest_error'] for result in ours):.1e}" + ("" if how == "values" else f" ({how})")


def zoo(results: Results, scale: Scale) -> Finding | None:
    latencies, rates, rows, notes = Bounds(at_least=False), Bounds(), [], []
    runs = {name: results.find("models", name, "default") for name in scale.zoo}
    for name, run in runs.items():
        latency = latencies.cell(f"`{name}`", ratio(run, "shared", 1, "p50_ms"), 1)
        rate = rates.cell(f"`{name}`", ratio(run, "shared", scale.threads, "items_per_second"), 1)
        if not run:
            continue
        row = [f"`{name}`", error_cell(run), *Loads().cells(name, results.find("models", name, "cold"), run)]
        row += [*(value_of(run, side, 1, "p50_ms", ".3f") for side in ("laneway", "shared")), latency]
        row += [value_of(run, side, scale.threads, "items_per_second", ",.0f") for side in ("laneway", "shared")]
        rows.append((*row, rate))
        oracle = run["oracle"]
        if oracle["separation"] is not None and oracle["separation"] <= oracle["tolerance"]:
            notes.append(f"The requests to `{name}` give outputs so alike that the check would not see two swapped.")
    claims = [
        latencies.claim("none is slower than ORT from one thread"),
        rates.claim(f"none is slower than ORT from {scale.threads} threads"),
    ]
    headings = ("model", "error", *LOAD_HEADINGS, "p50 ms", "ORT", "ratio", "items/s", "ORT", "ratio")
    return finding(runs.values(), claims, "\n\n".join((table(headings, rows), *notes)))


def rates_of(work: dict[str, float], per_second: float, precision: str, card: Run | None) -> tuple[str, str]:
    flops, traffic = work["flops"] * per_second, work["bytes"] * per_second
    arithmetic, memory = f"{flops / 1e12:,.1f}", f"{traffic / 1e9:,.0f}"
    if card:
        arithmetic += f" ({flops / card['flops_per_second'][precision]:.0%})"
        memory += f" ({traffic / card['bytes_per_second']:.0%})"
    return arithmetic, memory


def kernels_table(measured: list[Result], card: Run | None) -> str:
    rows = [
        (
            str(result["threads"]),
            f"{step['microseconds'] * step['launches'] / result['profile']['microseconds']:.0%}",
            f"{step['count']} x {step['microseconds']:,.1f}",
            *rates_of(step, 1e6 / step["microseconds"], "default", card),
            f"`{' '.join(step['work'].partition(' {')[0].split())}`",
            f"`{step['kernel']}`",
        )
        for result in measured
        for step in result["profile"]["steps"]
    ]
    return table(("threads", "share", "steps x µs", "TFLOP/s", "GB/s", "work", "kernel"), rows)


def profile(results: Results, scale: Scale) -> Finding | None:
    card, rows, details, runs = results.find("card", "", "all"), [], [], []
    subjects = [("throughput", name) for name in scale.core] + [("models", name) for name in scale.common]
    for scenario, name in subjects:
        for precision in PRECISIONS:
            run = results.find(scenario, name, precision)
            if not run or not (measured := [result for result in run["results"] if result.get("profile")]):
                continue
            runs.append(run)
            for result in measured:
                one, per_second = result["profile"], result["requests"] / result["seconds"]
                rates = rates_of(one, per_second, precision, card)
                times = figure(1e6 / per_second, ",.1f"), figure(one["microseconds"], ",.1f")
                rows.append((f"`{name}`", precision, str(result["threads"]), *times, *rates))
            if precision == "default":
                summary = f"<summary>The costliest kernels of <code>{name}</code></summary>"
                details.append(f"<details>{summary}\n\n{kernels_table(measured, card)}\n\n</details>")
    limits = "The card's limits were not measured."
    if card:
        tf32, fp16 = (card["flops_per_second"][precision] / 1e12 for precision in PRECISIONS)
        limits = f"The card's limits: {tf32:,.0f} TFLOP/s in TF32, {fp16:,.0f} in fp16, and "
        limits += f"{card['bytes_per_second'] / 1e9:,.0f} GB/s."
    headings = ("model", "precision", "threads", "µs a request", "its kernels, timed alone", "TFLOP/s", "GB/s")
    return finding(runs, [], "\n\n".join((limits, table(headings, rows), *details)))
