"""Runs `laneway bench` on the project's models, beside the ONNX Runtime that LANEWAY_ORT_CUDA_LIBRARY names."""

import argparse
import dataclasses
import json
import os
import re
import sys
import time
from pathlib import Path

from bench import plot, report, scenarios
from bench.command import Laneway, NoResultsError
from bench.models import catalog
from bench.models.files import ROOT
from bench.report import Run
from bench.scenarios import SCENARIOS

RESULTS = ROOT / "bench" / "results"
PAGE = ROOT / "docs" / "performance.md"
PLOT = "memory.svg"
PRECISIONS = ("default", "fp16", "fp32")
MODELS = catalog.FULL + catalog.SMALL
TABLE = "throughput"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.run", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=(TABLE, *SCENARIOS), default=(TABLE, *SCENARIOS))
    parser.add_argument("--no-peers", action="store_true", help="leave ONNX Runtime's sides out")
    parser.add_argument("--small", action="store_true", help="small models and sizes, to try it all without a GPU")
    parser.add_argument("--requests", type=int, help="of the memory scenario")
    parser.add_argument("--verbose", action="store_true", help="also show what the command prints")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--laneway", type=Path, default=ROOT / "build" / "laneway", help="the command")
    parser.add_argument("--results", type=Path, default=RESULTS, metavar="FOLDER", help="where GPU.json is updated")
    parser.add_argument("--docs", type=Path, metavar="JSON", help=f"run nothing: put these results in {PAGE.name}")
    table = parser.add_argument_group(f"for {TABLE}")
    table.add_argument("--models", nargs="+", choices=MODELS)
    table.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=("default", "fp16"))
    table.add_argument("--setups", help="some of shared,sessions,expert; all by default")
    table.add_argument("--threads", default="1,16")
    table.add_argument("--seconds", default="1.5")
    return parser.parse_args()


def results_file_name(run: Run) -> str:
    """h100.json for an NVIDIA H100 80GB HBM3, and rtx-4090.json for an NVIDIA GeForce RTX 4090."""
    name = run["gpu"]["name"] if run["gpu"] else run["device"]
    words = re.findall(r"[a-z0-9]+", name.lower())
    return "-".join(word for word in words if not re.fullmatch(r"nvidia|geforce|tesla|\d+gb|hbm.*", word)) + ".json"


def read(file: Path) -> list[Run]:
    return json.loads(file.read_text()) if file.is_file() else []


def place(run: Run) -> tuple[int, ...]:
    if "scenario" in run:
        return 1, list(SCENARIOS).index(run["scenario"])
    return 0, PRECISIONS.index(run["precision"]), MODELS.index(Path(run["model"]).stem)


def save(runs: list[Run], folder: Path) -> None:
    """Replaces the earlier runs of the same scenario, or of the same model and precision, and keeps the others."""
    file = folder / results_file_name(runs[0])
    kept = [old for old in read(file) if place(old) != place(runs[0])]
    folder.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(sorted(kept + runs, key=place), indent=1) + "\n")


def measure_throughput(laneway: Laneway, arguments: argparse.Namespace) -> bool:
    names = arguments.models or (catalog.SMALL if arguments.small else catalog.FULL)
    catalog.make(names)
    runs = []
    for precision in arguments.precisions:
        for name in names:
            against: list[object] = ["--setups", arguments.setups] if arguments.setups else []
            if precision == "fp16":
                against += ["--against-model", catalog.path(name, "fp16-fused" if "roberta" in name else "fp16")]
            load = ("--precision", precision, "--threads", arguments.threads, "--seconds", arguments.seconds)
            run = laneway.bench(catalog.path(name), *load, against=against)
            recorded = [old for old in read(RESULTS / results_file_name(run)) if place(old) == place(run)]
            save([run], arguments.results)
            print(f"{name}, {precision}: {report.summary(run, recorded)}", flush=True)
            runs.append(run)
    print(f"\n{report.markdown(runs)}\n", flush=True)
    return all(run["ok"] for run in runs)


def measure_scenario(name: str, laneway: Laneway, arguments: argparse.Namespace) -> bool:
    scale = scenarios.SMALL if arguments.small else scenarios.FULL
    start = time.monotonic()
    parts = SCENARIOS[name].measure(laneway, dataclasses.replace(scale, requests=arguments.requests or scale.requests))
    save([{"scenario": name, "part": part} | run for part, run in parts.items()], arguments.results)
    finding = SCENARIOS[name].judge(parts)
    print(f"{name} ({time.monotonic() - start:.0f} s): {finding.line()}\n{finding.table}\n", flush=True)
    return finding.holds()


def write_docs(runs: list[Run], page: Path) -> None:
    text = page.read_text()
    if table := [run for run in runs if "scenario" not in run]:
        text = report.replace_section(text, "bench", report.markdown(table))
    for name, scenario in SCENARIOS.items():
        parts = {run["part"]: run for run in runs if run.get("scenario") == name}
        section = scenario.judge(parts).markdown() if parts else "Not measured."
        section += "".join(f"\n\n{line}" for run in parts.values() for line in report.failures(run, run["results"][1:]))
        if name == "memory" and parts and any(result["memory"] for result in parts["all"]["results"]):
            page.with_name(PLOT).write_text(plot.memory_plot(parts["all"]))
            section += f"\n\n![Device memory over time]({PLOT})"
        text = report.replace_section(text, name, section)
    page.write_text(text)


def main() -> int:
    arguments = parse_arguments()
    if arguments.docs:
        write_docs(json.loads(arguments.docs.read_text()), PAGE)
        return 0

    ort = None if arguments.no_peers else os.environ.get("LANEWAY_ORT_CUDA_LIBRARY")
    if not ort and not arguments.no_peers:
        print("Laneway runs alone. To compare, name a CUDA build of ONNX Runtime in LANEWAY_ORT_CUDA_LIBRARY.")
    laneway = Laneway(arguments.laneway, arguments.device, ort, arguments.verbose)
    passed = []
    for name in arguments.only:
        try:
            if name == TABLE:
                passed.append(measure_throughput(laneway, arguments))
            else:
                passed.append(measure_scenario(name, laneway, arguments))
        except NoResultsError as error:
            print(f"{name}: no results from {error}", flush=True)
            passed.append(False)
    print(f"The results are in {arguments.results}.")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
