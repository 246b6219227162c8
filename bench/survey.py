"""A quick look for slow kernels: each model's latency beside ONNX Runtime's, and its costliest steps.

Several models run at once, so latencies are rough and tuning is disturbed. It records nothing, and leaves no cache.
"""

import argparse
import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import report, subjects
from bench.models import zoo
from bench.report import Run
from bench.run import add_common_options, command_of
from bench.scenarios import SHARED

LONGEST_WORK = 130


def lines_of(run: Run, steps: int) -> list[str]:
    lines = [report.summary(run)]
    for result in (result for result in run["results"] if result["profile"]):
        total = result["profile"]["microseconds"]
        count = sum(len(step["names"]) for step in result["profile"]["steps"])
        lines.append(f"  {result['threads']} threads: {count} kernels, {total:.0f} us a request")
        for step in result["profile"]["steps"][:steps]:
            each = step["microseconds"]
            share = f"{each * step['launches'] / total:4.0%} {len(step['names']):3} x {each:6.1f} us"
            rates = f"{step['flops'] / each / 1e6:5.1f} TF/s {step['bytes'] / each / 1e3:4.0f} GB/s"
            lines.append(f"  {share} {rates} {step['kernel']}: {' '.join(step['work'].split())[:LONGEST_WORK]}")
    return lines


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.survey", description=__doc__)
    add_common_options(parser)
    parser.add_argument("--jobs", type=int, default=4, help="how many models run at once")
    parser.add_argument("--threads", default="1")
    parser.add_argument("--precision", choices=("default", "fp16"), default="default")
    parser.add_argument("--steps", type=int, default=5, help="how many of the costliest are shown")
    parser.add_argument("--results", type=Path, metavar="FOLDER", help="gets NAME.json, with every step")
    parser.set_defaults(models=list(zoo.MODELS), timeout=90)
    arguments = parser.parse_args()
    subjects.make((name, arguments.precision) for name in arguments.models)

    def survey(name: str) -> bool:
        start = time.monotonic()
        try:
            against = (*SHARED, "--against-model", subjects.path_for_ort(name, arguments.precision))
            with subjects.arguments(name, arguments.precision) as model:
                load = ("--threads", arguments.threads, "--seconds", 0.2, "--profile")
                run = laneway.bench(*model, *load, against=against)
        except Exception as error:
            print(f"{name} FAILED: {error!r}", flush=True)
            return False
        if arguments.results:
            arguments.results.mkdir(parents=True, exist_ok=True)
            (arguments.results / f"{name}.json").write_text(json.dumps(run))
        print(f"{name} ({time.monotonic() - start:.0f} s): " + "\n".join(lines_of(run, arguments.steps)), flush=True)
        return bool(run["ok"])

    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(arguments.jobs) as pool:
        laneway = command_of(arguments, Path(cache))
        passed = list(pool.map(survey, arguments.models))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
