"""Times attention, GEMMs and convolutions that fill the card beside PyTorch's libraries, and checks their outputs."""

import argparse
import dataclasses
import json
import os
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

import laneway
from bench.kernels.catalog import CASES, Case
from bench.kernels.timing import Timing, measure
from bench.kernels.workload import Workload

TOLERANCES = {torch.float16: 1e-2, torch.float32: 1e-2, torch.bfloat16: 6e-2}
HEADER = (
    f"{'case':42} {'ours, us':>9} {'TFLOP/s':>7} {'error':>7}  {'peer':14} {'us':>8} {'error':>7} {'speed':>6}  goal"
)


def judge(case: Case, flops: float, ours: Timing, peer: Timing | None) -> tuple[str, bool]:
    """The goal in words, and whether it holds. No goal holds with a wrong output."""
    if ours.error > TOLERANCES[case.workload.dtype]:
        return "WRONG", False
    if case.least_tflops:
        goal, holds = f"{case.least_tflops} TFLOP/s", flops / ours.seconds >= case.least_tflops * 1e12
    elif case.least_speedup and peer:
        goal, holds = f"{case.least_speedup:.2f}", peer.seconds / ours.seconds >= case.least_speedup
    elif case.least_speedup:
        return "NO PEER", False
    else:
        return "", True
    return f"{goal}: {'holds' if holds else 'MISSED'}", holds


def report(case: Case, flops: float, ours: Timing, peers: list[Timing]) -> dict[str, Any]:
    """Prints the case's row, and gives its record."""
    peer = peers[0] if peers else None
    verdict, holds = judge(case, flops, ours, peer)
    row = f"{case.name:42} {ours.seconds * 1e6:9.1f} {flops / ours.seconds / 1e12:7.0f} {ours.error:7.1e}  "
    if peer:
        row += f"{peer.by:14} {peer.seconds * 1e6:8.1f} {peer.error:7.1e} {peer.seconds / ours.seconds:6.2f}"
    print(f"{row:{HEADER.index('goal')}}{verdict}".rstrip(), flush=True)
    timings = {"laneway": dataclasses.asdict(ours), "peers": list(map(dataclasses.asdict, peers))}
    return {"name": case.name, "flops": flops, **timings, "goal": verdict, "holds": holds}


def parse_arguments() -> tuple[argparse.Namespace, list[Case]]:
    parser = argparse.ArgumentParser(prog="python -m bench.kernels", description=__doc__)
    parser.add_argument("--only", type=re.compile, default="", metavar="PATTERN", help="of the cases' names")
    parser.add_argument("--small", action="store_true", help="sizes that `reference` can run; speed is not judged")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--json", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    named = [case for case in CASES if arguments.only.search(case.name)]
    if not named:
        parser.error("no case has such a name")
    chosen = [case for case in CASES if any(case in (other, other.baseline) for other in named)]
    if arguments.small:
        chosen = [Case(case.title, case.workload.small(), baseline=case.baseline) for case in chosen]
    return arguments, chosen


def main() -> int:
    arguments, cases = parse_arguments()
    runtime, start = laneway.Runtime(arguments.device), time.perf_counter()
    results: dict[str, Any] = {"device": runtime.device, "gpu": None, "torch_version": torch.__version__, "cases": []}
    if runtime.device.startswith("cuda"):
        torch.cuda.set_device(runtime.device)
        torch.backends.cuda.preferred_blas_library("cublaslt")
        results["gpu"] = {"name": torch.cuda.get_device_name()}

    def load(workload: Workload) -> laneway.Model:
        model = runtime.load(workload.onnx(), fallback=False)
        model.warm(workload.shapes(), callers=1)
        return model

    # All are warm before any is timed, since the tuner uses the GPU.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as loaders:
        models = [loaders.submit(load, case.workload) for case in cases]
    print(f"Loaded and warmed in {time.perf_counter() - start:.0f} s. Speed is the peer's time over ours.")
    print(HEADER, flush=True)
    timed: dict[str, Timing] = {}
    for case in cases:
        try:
            ours, *peers = measure(case.workload, models.pop(0).result(), with_peers=not case.baseline)
        except (laneway.Error, RuntimeError) as error:
            record = {"name": case.name, "failure": " ".join(str(error).split()), "holds": False}
            print(f"{case.name:42} FAILED: {record['failure']}", flush=True)
        else:
            timed[case.name] = ours
            if case.baseline and case.baseline.name in timed:
                peers = [dataclasses.replace(timed[case.baseline.name], by="ours, full")]
            record = report(case, case.workload.flops(), ours, peers)
        results["cases"].append(record)
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=1))
    missed = sum(not record["holds"] for record in results["cases"])
    print(f"{missed} of {len(cases)} cases fail or miss a goal. It all took {time.perf_counter() - start:.0f} s.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
