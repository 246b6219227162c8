"""Measures `laneway serve` over loopback against the same model in process, and at twice its capacity.

The figure in process comes from `laneway bench`, right before, with as many threads as there are connections.
"""

import argparse
import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import onnxruntime

from bench.command import Laneway
from bench.http_load import LEAD_SECONDS, Load, Result, Sample, encode, generate
from bench.models import catalog
from bench.models.files import OFFLINE_KIT
from bench.models.requests import Tensors, request
from bench.verdicts import Verdicts, announce

CONNECTIONS = 64
SEQUENCE = 128
SAMPLES = 8
TOLERANCE = 1e-2  # of the default precision
TARGETS = {"roberta": 0.8, "resnet50": 0.6}

# Enough connections to go on offering twice the capacity while the queue is full.
QUEUE = 128
OVERLOAD_CONNECTIONS = 4 * QUEUE
MIB = 1 << 20


@dataclass(frozen=True)
class Server:
    pid: int
    ports: dict[str, int]

    def memory(self) -> tuple[float, float]:
        """Of the host and of the device, in MiB."""
        resident = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        connection = HTTPConnection("127.0.0.1", self.ports["HTTP"])
        connection.request("GET", "/metrics")
        kinds = re.findall(r"^laneway_device_memory_bytes\S+ (\S+)", connection.getresponse().read().decode(), re.M)
        connection.close()
        return resident / MIB, sum(map(float, kinds)) / MIB


@contextmanager
def serving(arguments: argparse.Namespace, model: Path | str, *more: str) -> Iterator[Server]:
    options = [*f"--http-port 0 --grpc-port 0 --max-queue {QUEUE}".split(), *more]
    libraries = filter(None, (os.environ.get("LD_LIBRARY_PATH"), str(OFFLINE_KIT / "serving/lib")))
    with subprocess.Popen(
        [arguments.laneway, "serve", model, "--device", arguments.device, *options],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"LD_LIBRARY_PATH": ":".join(libraries), "LANEWAY_PYTHON": sys.executable},
    ) as process:
        try:
            assert process.stdout is not None
            ports = re.findall(r"(HTTP|gRPC) on \S+:(\d+)", process.stdout.readline())
            if not ports:
                raise ChildProcessError("the server did not start")
            yield Server(process.pid, {protocol: int(port) for protocol, port in ports})
        finally:
            process.terminate()


def samples_of(name: str, requests: list[Tensors]) -> list[Sample]:
    session = onnxruntime.InferenceSession(catalog.path(name), providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return [
        Sample(encode(name, inputs), dict(zip(names, session.run(None, inputs), strict=True))) for inputs in requests
    ]


def describe(result: Result) -> str:
    p50, p99 = 1e3 * np.percentile(result.latencies, (50, 99))
    return (
        f"p50 {p50:.1f} ms, p99 {p99:.1f} ms; largest error {result.error:.1e}; "
        f"the busiest load process used {result.busy_share:.0%} of a core"
    )


def overload(server: Server, name: str, samples: list[Sample], capacity: float, seconds: float) -> tuple[str, bool]:
    load = Load(server.ports["HTTP"], samples, OVERLOAD_CONNECTIONS, seconds / 2, seconds, rate=2 * capacity)
    readings: list[tuple[float, float]] = []
    timers = [
        threading.Timer(LEAD_SECONDS + load.warm_seconds + share * seconds, lambda: readings.append(server.memory()))
        for share in (0, 0.9)
    ]
    for timer in timers:
        timer.start()
    result = generate(load)
    (host, device), (later_host, later_device) = readings
    accepted = len(result.latencies) / seconds
    offered = accepted + result.refused / seconds
    bound = 4 * QUEUE / capacity
    return (
        f"{name} at {offered / capacity:.1f} times its capacity: accepted {accepted:,.0f}/s, refused "
        f"{result.refused / seconds:,.0f}/s; host memory {host:,.0f} -> {later_host:,.0f} MiB, device {device:,.0f} -> "
        f"{later_device:,.0f} MiB; the bound on p99 is {1e3 * bound:.0f} ms; {describe(result)}",
        offered >= 1.8 * capacity
        and later_host <= 1.05 * host
        and later_device <= 1.05 * device
        and float(np.percentile(result.latencies, 99)) <= bound
        and result.error <= TOLERANCE,
    )


def analyse(program: Path, server: Server, name: str, inputs: Tensors, protocol: str) -> tuple[str, bool]:
    """NVIDIA's perf_analyzer. Its random integers would be no tokens, so it sends zeros."""
    command = (
        f"-m {name} -i {protocol} -u 127.0.0.1:{server.ports[protocol]} --concurrency-range {CONNECTIONS} "
        "--input-data zero --measurement-interval 500 --stability-percentage 999"
    ).split()
    for key, array in inputs.items():
        command += ["--shape", f"{key}:{','.join(map(str, array.shape[1:]))}"]
    done = subprocess.run([program, *command], capture_output=True, text=True, timeout=60, check=False)
    summary = re.search(r"^Concurrency: .*throughput.*", done.stdout, re.M)
    figures = summary[0] if summary else done.stdout + done.stderr
    return f"{name}, perf_analyzer over {protocol}: {figures}", bool(summary)


def measure(arguments: argparse.Namespace, name: str) -> Verdicts:
    seconds: float = arguments.seconds
    requests = [request(name, seed, 1, SEQUENCE) for seed in range(SAMPLES)]
    samples = samples_of(name, requests)
    command = Laneway(arguments.laneway, arguments.device, None, verbose=False)
    run = command.bench(catalog.path(name), "--threads", CONNECTIONS, "--seconds", seconds)
    if not run["ok"]:
        raise ChildProcessError(f"laneway bench failed: {run['results'][0]['error']}")
    in_process = run["results"][0]["items_per_second"]
    with serving(arguments, catalog.path(name), "--warm", "--dim", f"sequence={SEQUENCE}") as server:
        result = generate(Load(server.ports["HTTP"], samples, CONNECTIONS, seconds / 2, seconds))
        rate, target = len(result.latencies) / seconds, TARGETS.get(name, 0)
        yield (
            f"{name}, {CONNECTIONS} connections: {rate:,.0f}/s, {rate / in_process:.0%} of {in_process:,.0f}/s "
            f"in process (target {target:.0%}); {describe(result)}",
            rate >= target * in_process and result.refused == 0 and result.error <= TOLERANCE,
        )
        yield overload(server, name, samples, rate, seconds)
        for protocol in server.ports if arguments.perf_analyzer else ():
            yield analyse(arguments.perf_analyzer, server, name, requests[0], protocol)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.serving", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=catalog.FULL + catalog.SMALL, default=tuple(TARGETS))
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--laneway", type=Path, default=Path("build/laneway"))
    parser.add_argument("--perf-analyzer", type=Path, help="the program, which then runs too")
    arguments = parser.parse_args()

    return announce({name: measure(arguments, name) for name in arguments.models})


if __name__ == "__main__":
    sys.exit(main())
