"""Load for `laneway serve` over HTTP, from several processes. Requests are encoded once; every answer is checked."""

import itertools
import json
import math
import multiprocessing
import os
import socket
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np

from bench.models.requests import Tensors

DATATYPES = {"float32": "FP32", "int64": "INT64"}
OVERLOADED = 429

# For the processes to start and to connect.
LEAD_SECONDS = 0.5


@dataclass(frozen=True)
class Sample:
    request: bytes
    expected: Tensors
    # Given the whole answer. By default the outputs are its end.
    read_outputs: Callable[[memoryview], memoryview] = memoryview


@dataclass(frozen=True)
class Load:
    port: int
    samples: list[Sample]
    connections: int
    warm_seconds: float
    seconds: float
    rate: float | None = None  # of all connections together; otherwise each sends as soon as it has its answer


@dataclass
class Result:
    latencies: list[float] = field(default_factory=list)  # of the accepted requests
    refused: int = 0
    error: float = 0  # the largest, over the largest magnitude
    busy_share: float = 0  # of a core, in the busiest process

    def add(self, other: "Result") -> "Result":
        self.latencies += other.latencies
        self.refused += other.refused
        self.error = max(self.error, other.error)
        self.busy_share = max(self.busy_share, other.busy_share)
        return self


def post(path: str, body: bytes, *headers: str) -> bytes:
    lines = (f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {len(body)}", *headers, "", "")
    return "\r\n".join(lines).encode() + body


def encode(model: str, inputs: Tensors, shared: tuple[str, int] | None = None) -> bytes:
    """`shared` is a region of shared memory, and the offset from which it holds the inputs."""
    described, offset = [], shared[1] if shared else 0
    for name, a in inputs.items():
        place: dict[str, object] = {"binary_data_size": a.nbytes}
        if shared:
            place = {"region": shared[0], "offset": offset, "byte_size": a.nbytes}
            place = {f"shared_memory_{key}": value for key, value in place.items()}
        described.append({"name": name, "datatype": DATATYPES[a.dtype.name], "shape": a.shape, "parameters": place})
        offset += a.nbytes
    text = json.dumps({"inputs": described, "parameters": {"binary_data_output": True}}).encode()
    data = b"" if shared else b"".join(array.tobytes() for array in inputs.values())
    return post(f"/v2/models/{model}/infer", text + data, f"Inference-Header-Content-Length: {len(text)}")


def _receive(connection: socket.socket, buffer: bytearray) -> tuple[int, int]:
    """Gives the status, and where the answer ends in the buffer."""
    filled, end = 0, len(buffer)
    while filled < end:
        count = connection.recv_into(memoryview(buffer)[filled:])
        if count == 0:
            raise ConnectionError("the server closed a connection")
        filled += count
        if end == len(buffer) and (head := buffer.find(b"\r\n\r\n", 0, filled)) >= 0:
            end = head + 4 + int(buffer[:head].split(b"\r\nContent-Length:")[1].split(b"\r")[0])
    return int(buffer[9:12]), end


def _error(answer: memoryview, expected: Tensors) -> float:
    """The outputs are the end of the answer."""
    offset, largest = len(answer) - sum(array.nbytes for array in expected.values()), 0.0
    for wanted in expected.values():
        actual = np.frombuffer(answer, wanted.dtype, wanted.size, offset)
        error = float(np.abs(actual - wanted.ravel()).max() / np.abs(wanted).max())
        largest = max(largest, np.inf if math.isnan(error) else error)
        offset += wanted.nbytes
    return largest


def _one_connection(load: Load, start: float, index: int) -> Result:
    result = Result()
    begin = start + load.warm_seconds
    period = load.connections / load.rate if load.rate else 0
    buffer = bytearray(65536 + sum(array.nbytes for array in load.samples[0].expected.values()))
    with socket.create_connection(("127.0.0.1", load.port)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for turn in itertools.count():
            if (early := start + period * (turn + index / load.connections) - time.monotonic()) > 0:
                time.sleep(early)
            sample = load.samples[(index + turn) % len(load.samples)]
            sent = time.monotonic()
            connection.sendall(sample.request)
            status, end = _receive(connection, buffer)
            answered = time.monotonic()
            if answered > begin + load.seconds:
                break
            if status == OVERLOADED:
                result.refused += answered >= begin
                continue
            if status != 200:
                raise ConnectionError(buffer[:end].decode())
            result.error = max(result.error, _error(sample.read_outputs(memoryview(buffer)[:end]), sample.expected))
            if answered >= begin:
                result.latencies.append(answered - sent)
    return result


def _one_process(load: Load, start: float, indices: range) -> Result:
    used = time.process_time()
    with ThreadPoolExecutor(len(indices)) as pool:
        result = reduce(Result.add, pool.map(partial(_one_connection, load, start), indices))
    result.busy_share = (time.process_time() - used) / (load.warm_seconds + load.seconds)
    return result


def generate(load: Load) -> Result:
    """Counts what is answered in the `seconds` that follow the `warm_seconds`."""
    processes = min(load.connections, len(os.sched_getaffinity(0)))
    shares = [range(first, load.connections, processes) for first in range(processes)]
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as pool:
        return reduce(Result.add, pool.map(partial(_one_process, load, time.monotonic() + LEAD_SECONDS), shares))
