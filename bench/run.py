"""Measures the project's models, beside the ONNX Runtime that LANEWAY_ORT_CUDA_LIBRARY names."""

import argparse
import dataclasses
import os
import sys
import time
import traceback
from pathlib import Path

from bench import page, report, results, scenarios, subjects, topics
from bench.command import Laneway, NoResultsError
from bench.findings import Finding
from bench.measurements import Session, Task
from bench.models.files import ROOT
from bench.results import Results
from bench.topics import TOPICS

RESULTS = ROOT / "bench" / "results"
PAGE = ROOT / "docs" / "performance.md"

# Not the user's, which may hold choices that were tuned on a busy GPU.
CACHE = ROOT / ".cache" / "bench"


def add_common_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--models", nargs="+", choices=subjects.NAMES, metavar="NAME", help="only these")
    parser.add_argument("--no-peers", action="store_true", help="leave ONNX Runtime's sides out")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--laneway", type=Path, default=ROOT / "build" / "laneway", help="the command")
    parser.add_argument("--timeout", type=float, default=180, metavar="SECONDS", help="for each call of the command")
    parser.add_argument("--verbose", action="store_true", help="also show what the command prints")


def command_of(arguments: argparse.Namespace, cache: Path) -> Laneway:
    ort = None if arguments.no_peers else os.environ.get("LANEWAY_ORT_CUDA_LIBRARY")
    if not ort and not arguments.no_peers:
        print("Laneway runs alone. To compare, name a CUDA build of ONNX Runtime in LANEWAY_ORT_CUDA_LIBRARY.")
    return Laneway(arguments.laneway, arguments.device, ort, arguments.verbose, cache, arguments.timeout)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.run", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TOPICS, default=list(TOPICS))
    parser.add_argument("--precisions", nargs="+", choices=("default", "fp16", "fp32"), default=("default", "fp16"))
    add_common_options(parser)
    parser.add_argument("--small", action="store_true", help="small models and sizes, to try it all without a GPU")
    parser.add_argument("--seconds", type=float, help="of a measurement: 1 by default, and half that for the zoo")
    parser.add_argument("--requests", type=int, help="of the memory scenario")
    parser.add_argument("--results", type=Path, default=RESULTS, metavar="FOLDER", help="where GPU.json is updated")
    parser.add_argument(
        "--docs", type=Path, nargs="+", metavar="JSON", help=f"run nothing: record and print these; update {PAGE.name}"
    )
    table = parser.add_argument_group("for throughput")
    table.add_argument("--setups", help="some of shared,sessions,expert; shared,expert by default")
    table.add_argument("--threads", help="1,16 by default")
    return parser.parse_args()


def choose_tasks(arguments: argparse.Namespace, scale: scenarios.Scale) -> list[Task]:
    tasks = dict.fromkeys(task for name in arguments.only for task in TOPICS[name].tasks(scale, arguments.precisions))
    chosen = [task for task in tasks if not task.subject or task.subject in (arguments.models or subjects.NAMES)]
    # PyTorch's processes wait on the GPU from the start, so they go first.
    return sorted(chosen, key=lambda task: task.scenario not in ("torch", "card"))


def run_task(session: Session, task: Task, folder: Path, measured: Results) -> bool:
    """Saves each run as it ends. Whatever goes wrong, the other tasks still get their turn."""
    start = time.monotonic()
    try:
        for part, run in topics.measure(session, task):
            named = {"scenario": task.scenario, "subject": task.subject, "part": part} | run
            results.save([named], folder)
            measured.add([named])
            title = f"{task.scenario} {task.subject}".strip()
            print(f"{title}, {part} ({time.monotonic() - start:.0f} s): {report.summary(run)}", flush=True)
    except Exception as error:
        print(f"{task} FAILED: {error if isinstance(error, NoResultsError) else traceback.format_exc()}", flush=True)
        return False
    return True


def print_findings(names: list[str], measured: Results, scale: scenarios.Scale) -> list[Finding]:
    findings = {name: finding for name in names if (finding := TOPICS[name].judge(measured, scale))}
    for name, finding in findings.items():
        print(f"\n## {name}\n\n{finding.markdown()}")
    return list(findings.values())


def main() -> int:
    arguments = parse_arguments()
    scale = scenarios.SMALL if arguments.small else scenarios.FULL
    if arguments.docs:
        if not (runs := [run for file in arguments.docs for run in Results.read(file).runs()]):
            sys.exit("these files are missing, or hold no results")
        page.write(recorded := results.save(runs, arguments.results), scale, PAGE)
        print_findings(arguments.only, recorded, scale)
        return 0

    scale = dataclasses.replace(
        scale, requests=arguments.requests or scale.requests, seconds=arguments.seconds or scale.seconds
    )
    if not (tasks := choose_tasks(arguments, scale)):
        sys.exit("what --only chooses measures none of --models")
    setups = arguments.setups or ("shared,expert" if arguments.device.startswith("cuda") else "shared")
    session = Session(command_of(arguments, CACHE), scale, setups, arguments.threads or f"1,{scale.threads}")
    start = time.monotonic()
    session.prepare(tasks)
    print(f"The models and peers were ready after {time.monotonic() - start:.0f} s.", flush=True)

    measured = Results()
    passed = [run_task(session, task, arguments.results, measured) for task in tasks]
    # With a choice of models or sides, a goal lacks figures by design. The first claim is that all is right.
    is_partial = arguments.models or not session.laneway.ort or arguments.small
    for finding in print_findings(arguments.only, measured, scale):
        passed.append(finding.claims[0].holds if is_partial else finding.holds())
    print(f"\nIt took {time.monotonic() - start:.0f} s. The results are in {arguments.results}.")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
