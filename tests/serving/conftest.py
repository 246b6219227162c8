"""Fixtures for the tests of `laneway serve`."""

import os
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import served

os.environ.setdefault("LANEWAY_CACHE_DIR", str(served.BUILD_DIR / "kernel-cache"))
for library in Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*"):
    os.environ.setdefault("LANEWAY_ORT_LIBRARY", str(library))


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    served.save_scale(folder / "scale.onnx")
    served.save_lookup(folder / "lookup.onnx")
    served.save_counter(folder / "counter.onnx")
    served.save_echo(folder / "echo.onnx", served.TYPES)
    served.save_echo(folder / "typed.onnx", {name: dtype for name, dtype in served.TYPES.items() if name != "FP16"})
    return folder


@pytest.fixture(scope="session")
def server(models, tmp_path_factory):
    """Shared, so each test also shows that those before it have done no harm."""
    running = served.Server(tmp_path_factory.mktemp("log") / "server.log", models)
    yield running
    running.stop()


@pytest.fixture(params=["http", "grpc"])
def protocol(request):
    return request.param


@pytest.fixture
def start(tmp_path_factory):
    """Starts servers, each of which must end with its expected status."""
    servers = []

    def start_one(*arguments, **keywords):
        servers.append(served.Server(tmp_path_factory.mktemp("log") / "server.log", *arguments, **keywords))
        return servers[-1]

    yield start_one
    for running in servers:
        running.stop()


@pytest.fixture(scope="session")
def second(models):
    """What the counter counts to on `cpu` in about a second."""
    session = onnxruntime.InferenceSession(models / "counter.onnx")
    steps = 50_000
    begin = time.thread_time()
    session.run(None, {"n": np.array(steps)})
    return int(steps / (time.thread_time() - begin))
