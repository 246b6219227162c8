"""Runs workers side by side, and stops all the others while one of them is timed."""

import contextlib
import os
import time
from collections.abc import Generator, Sequence
from typing import Any

from bench.command import NoResultsError
from bench.companion import Companion
from bench.torch_peer.job import Job

SECONDS_TO_DRAIN = 0.1  # for the kernels that stopped workers have queued
SECONDS_OF_A_TURN = 20  # unless Laneway tunes in it
# There is a worker for each core.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"), "1")


def in_turns(jobs: Sequence[Job], at_once: int, deadline: float) -> Generator[tuple[Job, dict[str, Any]], None, None]:
    """Gives results as they come, until `time.monotonic()` passes the deadline."""
    waiting = list(jobs)
    running: dict[Job, Companion] = {}

    def take_turn(job: Job) -> dict[str, Any]:
        worker = running.pop(job)
        with contextlib.ExitStack() as others:
            for other in running.values():
                others.enter_context(other.paused())
            time.sleep(SECONDS_TO_DRAIN)
            limit = max(SECONDS_OF_A_TURN, deadline - time.monotonic() if job.tune_alone else 0) + 3 * job.seconds
            try:
                return worker.measure(limit, when_done=others.close)
            except NoResultsError:
                return {"failure": "its process ended or hung"}

    try:
        while (waiting or running) and time.monotonic() < deadline:
            while waiting and len(running) < at_once:
                job = waiting.pop(0)
                running[job] = job.start(ONE_THREAD | dict(os.environ))
            if ready := next((job for job, worker in running.items() if not worker.is_preparing()), None):
                yield ready, take_turn(ready)
            else:
                time.sleep(0.05)
    finally:
        for worker in running.values():
            worker.end()
