"""Times every model that has a PyTorch module beside torch.compile: in fp16, with data on the GPU, from CUDA graphs."""

import argparse
import contextlib
import json
import math
import os
import re
import sys
import time
from pathlib import Path

from bench.command import Laneway, NoResultsError
from bench.models.files import ROOT
from bench.torch_peer import table
from bench.torch_peer.job import Job
from bench.torch_peer.profiles import write_profile
from bench.torch_peer.rows import Row, rows
from bench.torch_peer.table import Result
from bench.torch_peer.turns import in_turns

SECONDS_OF_A_PROFILE = 60


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.torch_peer", description=__doc__)
    parser.add_argument("--only", type=re.compile, default="", metavar="PATTERN", help="of names such as bert@64")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--small", action="store_true", help="the small models, to try it all without a GPU")
    parser.add_argument("--json", type=Path, metavar="FILE", help="is rewritten after each row")
    parser.add_argument("--seconds", type=float, default=0.2, help="of each timing")
    parser.add_argument("--seconds-in-all", type=float, default=math.inf, metavar="SECONDS", help="then report and end")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="rows that get ready at once")
    parser.add_argument("--tune-alone", action="store_true", help="stop the other rows while Laneway loads and tunes")
    parser.add_argument("--no-peer", action="store_true", help="compile nothing with PyTorch")
    parser.add_argument(
        "--peer-from", type=Path, nargs="+", default=[], metavar="JSON", help="take PyTorch's figures from these runs"
    )
    parser.add_argument("--profile", type=Path, metavar="FOLDER", help="then profile the rows, the worst first")
    parser.add_argument("--laneway", type=Path, default=ROOT / "build" / "laneway", help="the command, for --profile")
    arguments = parser.parse_args()
    arguments.rows = [row for row in rows(arguments.small) if arguments.only.search(row.name)]
    if not arguments.rows:
        parser.error("no row has such a name")
    if arguments.small and arguments.profile:
        parser.error("only models at full size are profiled")
    return arguments


def saved_peers(files: list[Path]) -> dict[str, Result]:
    """By the row's name."""
    earlier = (pair for file in files for pair in json.loads(file.read_text()).items())
    return {name: run["torch"] | {"from_another_run": True} for name, run in earlier if table.rate(run, "torch")}


def profile(arguments: argparse.Namespace, results: dict[Row, Result], deadline: float) -> None:
    timed = [row for row, result in results.items() if table.rate(result, "laneway")]
    for row in sorted(timed, key=lambda row: table.speedup(results[row]) or math.inf):
        seconds = min(SECONDS_OF_A_PROFILE, deadline - time.monotonic())
        if seconds <= 0:
            print(f"The deadline came before the profile of {row.name}.")
            return
        try:
            laneway = Laneway(arguments.laneway, arguments.device, None, False, timeout=seconds)
            write_profile(laneway, row, arguments.profile)
        except NoResultsError as error:
            print(f"The profile of {row.name} FAILED: {error}", flush=True)


def main() -> int:
    arguments = parse_arguments()
    start, saved = time.monotonic(), saved_peers(arguments.peer_from)
    deadline = start + arguments.seconds_in_all

    def job_of(row: Row) -> Job:
        with_peer = not arguments.no_peer and row.name not in saved
        return Job(row.model, row.batch, arguments.device, arguments.seconds, with_peer, arguments.tune_alone)

    rows_by_job = {job_of(row): row for row in arguments.rows}
    results: dict[Row, Result] = {row: {} for row in arguments.rows}
    print(f"  at {table.HEADER}", flush=True)
    with contextlib.closing(in_turns(list(rows_by_job), arguments.jobs, deadline)) as turns:
        for job, result in turns:
            row = rows_by_job[job]
            results[row] = result | ({"torch": saved[row.name]} if row.name in saved else {})
            print(f"{time.monotonic() - start:3.0f}s {table.line(row, results[row])}", flush=True)
            if arguments.json:
                arguments.json.write_text(json.dumps({row.name: run for row, run in results.items()}, indent=1))
    goals = list(table.goals(results))
    print("\n".join(f"{'holds ' if holds else 'MISSED'} {goal}" for goal, holds in goals), flush=True)
    if arguments.profile:
        profile(arguments, results, deadline)
    return 0 if all(holds for _, holds in goals) else 1


if __name__ == "__main__":
    sys.exit(main())
