"""A `laneway serve` of the tests' own, on free ports of the loopback interface, and small models for it."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

BUILD_DIR = Path(os.environ.get("LANEWAY_BUILD_DIR", Path(__file__).parents[2] / "build")).resolve()
HAS_GRPC = b"libgrpc++.so" in (BUILD_DIR / "liblaneway_server.so").read_bytes()
HOST = "127.0.0.1"
PATIENCE = 60
CORES = len(os.sched_getaffinity(0))

TYPES = {
    "BOOL": np.bool_,
    **{f"{kind}{bits}": np.dtype(f"{kind.lower()}{bits}").type for kind in ("INT", "UINT") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}").type for bits in (16, 32, 64)},
}


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 18]>' + text), path)
    return path


def save_scale(path, factor=2):
    return save(path, f"g (float[batch, n] x) => (float[batch, n] y) <float k = {{{factor}}}> {{ y = Mul(x, k) }}")


def save_lookup(path):
    return save(path, "g (int64[b, 1] i) => (float[b, 1] y) <float[3] t = {5, 6, 7}> { y = Gather(t, i) }")


def save_counter(path):
    """Counts to its input, so that a request chooses how long it takes."""
    return save(
        path,
        """g (int64 n) => (int64 y) <int64 zero = {0}, int64 one = {1}, bool go = {1}> {
            y = Loop(n, go, zero) <body = step (int64 i, bool c, int64 a) => (bool d, int64 b) {
                d = Identity(c)
                b = Add(a, one)
            }>
        }""",
    )


def save_echo(path, types):
    """Gives each input NAME back as NAME/out."""
    codes = {name: helper.np_dtype_to_tensor_dtype(np.dtype(dtype)) for name, dtype in types.items()}
    graph = helper.make_graph(
        [helper.make_node("Identity", [name], [f"{name}/out"]) for name in codes],
        "echo",
        [helper.make_tensor_value_info(name, code, ["n"]) for name, code in codes.items()],
        [helper.make_tensor_value_info(f"{name}/out", code, ["n"]) for name, code in codes.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path)
    return path


def configure(folder, config, graph=None):
    model = folder / "1/model.onnx"
    save(model, graph) if graph else save_scale(model)
    (folder / "config.pbtxt").write_bytes(config if isinstance(config, bytes) else config.encode())


def outputs_of(answer):
    status, body = answer
    assert status == 200, body
    return {output["name"]: (output["shape"], output["data"]) for output in body["outputs"]}


def tensor(name, datatype, shape, data):
    return {"name": name, "datatype": datatype, "shape": shape, "data": data}


ONE_ROW = {"inputs": [tensor("x", "FP32", [1, 2], [1, 3])]}


def count_to(steps):
    return {"inputs": [tensor("n", "INT64", [], [steps])]}


def raw_post(path, body, *headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return "\r\n".join([f"POST {path} HTTP/1.1", f"Content-Length: {len(body)}", *headers, "", ""]).encode() + body


def read_answer(client):
    """The status and the JSON of the next response on a socket."""
    response = http.client.HTTPResponse(client)
    response.begin()
    return response.status, json.loads(response.read())


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def command(*arguments, device="reference"):
    free = {"--http-port": 0, "--grpc-port": 0 if HAS_GRPC else "off"}
    ports = [word for option, port in free.items() if option not in arguments for word in (option, port)]
    return [str(word) for word in (BUILD_DIR / "laneway", "serve", *arguments, "--device", device, *ports)]


class Server:
    def __init__(self, log, *arguments, device="reference", **environment):
        self.log = log
        self.expected_status = 0
        with log.open("w") as errors:
            self.process = subprocess.Popen(
                command(*arguments, device=device),
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                env=os.environ | {"LANEWAY_PYTHON": sys.executable} | environment,
            )
        ports = dict(re.findall(r"(\w+) on 127\.0\.0\.1:(\d+)", self.process.stdout.readline()))
        assert ports, log.read_text()
        self.port = int(ports["HTTP"])
        self.urls = {protocol.lower(): f"{HOST}:{port}" for protocol, port in ports.items()}

    def connect(self, first_bytes=b""):
        client = socket.create_connection((HOST, self.port), timeout=PATIENCE)
        client.sendall(first_bytes)
        return client

    def ask(self, path, body=None, *headers):
        request = raw_post(path, body, *headers) if body is not None else f"GET {path} HTTP/1.1\r\n\r\n".encode()
        with self.connect(request) as client:
            return read_answer(client)

    def infer(self, model, body, *headers):
        return self.ask(f"/v2/models/{model}/infer", body, *headers)

    def metrics(self):
        with self.connect(b"GET /metrics HTTP/1.1\r\n\r\n") as client:
            response = http.client.HTTPResponse(client)
            response.begin()
            return response.read().decode()

    def metric(self, series):
        found = re.search(rf"^laneway_{re.escape(series)} (\S+)$", self.metrics(), re.MULTILINE)
        return float(found[1]) if found else 0

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        self.wait()

    def wait(self):
        try:
            assert self.process.wait(PATIENCE) == self.expected_status, self.log.read_text()
        finally:
            self.process.kill()
            self.process.stdout.close()
