"""What the runs of each scenario show: a verdict on every goal, and a table."""

from collections.abc import Sequence
from dataclasses import dataclass

from bench.report import Result, Run, figure, model_name, result_of, runtime_figure, side_name, table
from bench.results import Parts

MIB = 2**20


@dataclass(frozen=True)
class Claim:
    text: str
    holds: bool


@dataclass(frozen=True)
class Finding:
    claims: Sequence[Claim]
    table: str

    def holds(self) -> bool:
        return all(claim.holds for claim in self.claims)

    def markdown(self) -> str:
        verdicts = (f"- {'Holds' if claim.holds else '**Missed**'}: {claim.text}." for claim in self.claims)
        return f"{self.table}\n\n" + "\n".join(verdicts)


def ours(run: Run) -> Result:
    result: Result = run["results"][0]
    return result


def measured(*runs: Run) -> bool:
    return all(ours(run)["requests"] for run in runs)


def soundness(*runs: Run) -> Claim:
    results = [result for run in runs for result in run["results"] if result["side"] == "laneway"]
    if errors := [result["error"] for result in results if result["error"]]:
        return Claim(f"Laneway failed: {errors[0]}", False)
    checked = sum(result["checked"] for result in results)
    error = max(result["largest_error"] for result in results)
    return Claim(f"no request failed, and the {checked} outputs checked are right to {error:.1e}", True)


def speed(result: Result) -> tuple[str, str, str]:
    return figure(result["items_per_second"], ",.0f"), figure(result["p50_ms"], ".3f"), figure(result["p99_ms"], ".3f")


def within_budget(run: Run) -> Claim:
    result, budget = ours(run), run["memory_budget"] / MIB
    peak, source = result["runtime"]["peak_charged_mib"], "Laneway's own account"
    if result["memory"]:
        peak, source = result["device_mib"], f"{result['memory']['readings']:,} readings of the driver's figure"
    return Claim(f"memory peaks at {peak:,.0f} MiB of {budget:,.0f}, by {source}", peak <= budget)


def fixed_batch(parts: Parts) -> Finding:
    claims = [soundness(*parts.values())]
    if measured(*parts.values()):
        ratio = ours(parts["fixed"])["items_per_second"] / ours(parts["free"])["items_per_second"]
        claims.append(
            Claim(f"the fixed batch has {ratio:.2f} of the free one's throughput (at least 0.9)", ratio >= 0.9)
        )
    rows = [
        (part, side_name(result), *speed(result), runtime_figure(result, "mean_batch_size", ".1f"))
        for part, run in parts.items()
        for result in run["results"]
    ]
    return Finding(claims, table(("batch axis", "side", "items/s", "p50 ms", "p99 ms", "mean batch"), rows))


def memory(parts: Parts) -> Finding:
    run = parts["all"]
    claims = [soundness(run)]
    if measured(run):
        served = ours(run)["requests"]
        text = f"{served:,} of {run['requests']:,} requests were served in {ours(run)['seconds']:.0f} s"
        claims += [Claim(text, served == run["requests"]), within_budget(run)]
    rows = [
        (
            side_name(result),
            *(figure(result[key], ",.0f") for key in ("requests", "failed", "seconds")),
            *speed(result),
            figure(result["device_mib"], ",.0f"),
        )
        for result in run["results"]
    ]
    headings = ("side", "served", "failed", "seconds", "items/s", "p50 ms", "p99 ms", "peak device MiB")
    return Finding(claims, table(headings, rows))


def minimum(parts: Parts) -> Finding:
    least, less = parts["minimum"], parts["less"]
    claims = [soundness(least), *([within_budget(least)] if measured(least) else [])]
    refusal = ours(less)["error"] or "it was served"
    claims.append(Claim(f"85% of the minimum is refused: {refusal}", "budget" in refusal))
    kinds = ("weight_bytes", "arena_bytes", "reserve_bytes", "bytes")
    rows = [(name, *(f"{least['plan'][name][kind] / MIB:,.0f}" for kind in kinds)) for name in ("minimum", "unsplit")]
    return Finding(claims, table(("MiB", "weights", "arenas", "reserve", "budget"), rows))


def new_shapes(parts: Parts) -> Finding:
    run = parts["all"]
    claims = [soundness(run)]

    def worst(runs: Result) -> str:
        return f"{runs['worst_first_ms']:.2f} ms against {runs['worst_later_ms']:.2f}"

    def first_runs(runs: Result | None) -> tuple[str, ...]:
        return (
            (f"{runs['median_ratio']:.2f}", f"{runs['stalled']} of {runs['shapes']}", worst(runs))
            if runs
            else ("",) * 3
        )

    if measured(run):
        p99, runs = ours(run)["p99_ms"], ours(run)["first_runs"]
        if peer := result_of(run, "shared", 1):
            claims.append(Claim(f"p99 is {p99:.2f} ms, and ORT's {peer['p99_ms']:.2f}", p99 < peer["p99_ms"]))
        elif run["ort_version"]:
            claims.append(Claim(f"p99 is {p99:.2f} ms, but ORT failed", False))
        text = f"{runs['stalled']} of {runs['shapes']} first runs take over twice a later run plus 2 ms"
        claims.append(Claim(f"{text} (at worst {worst(runs)})", runs["stalled"] == 0))
    rows = [
        (side_name(result), figure(result["requests"], ","), *speed(result)[1:], *first_runs(result["first_runs"]))
        for result in run["results"]
    ]
    headings = ("side", "requests", "p50 ms", "p99 ms", "first run over later, median", "stalled", "worst first run")
    return Finding(claims, table(headings, rows))


def priority(parts: Parts) -> Finding:
    claims = [soundness(*parts.values())]
    if measured(*parts.values()):
        alone, normal, high = (ours(parts[part])["p99_ms"] for part in ("alone", "normal", "high"))
        text = f"p99 is {alone:.3f} ms alone, {normal:.3f} without priority and {high:.3f} with it"
        claims.append(Claim(text, high < normal))
    large = model_name(parts["high"]["beside"])
    titles = {"alone": "alone", "normal": f"beside {large}", "high": f"beside {large}, with high priority"}
    rows = [
        (
            titles[part],
            side_name(result),
            *speed(result)[1:],
            figure(result["beside"] and result["beside"]["items_per_second"], ",.0f"),
        )
        for part, run in parts.items()
        for result in run["results"]
    ]
    return Finding(claims, table((model_name(parts["alone"]), "side", "p50 ms", "p99 ms", f"{large}, items/s"), rows))
