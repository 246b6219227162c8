"""More models than memory, and `laneway prepare`."""

import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import served
from served import ONE_ROW
from triton_client import NOT_FOUND, Client

MIB = 1 << 20
ROWS, WIDTH = 1024, 1024
WEIGHTS = 'device_memory_bytes{kind="weights"}'


def save_table(path, number):
    """4 MiB of weights, all of which say whose they are."""
    served.save(path, f"g (int64[b] i) => (float[b, {WIDTH}] y) {{ y = Gather(t, i) }}")
    model = onnx.load(path)
    table = np.repeat(np.arange(ROWS, dtype=np.float32)[:, None] + number * ROWS, WIDTH, 1)
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "t"))
    onnx.save(model, path)


def test_twenty_models_in_a_budget_that_holds_five(start, tmp_path):
    for number in range(20):
        save_table(tmp_path / f"m{number}.onnx", number)
    budget = (32 + 20 * 8 + 5 * 4 + 2) * MIB  # the reserve, the weights and an arena
    server = start(tmp_path, "--on-demand", "--memory-budget", budget)
    assert server.metric(WEIGHTS) == 0
    end = time.monotonic() + float(os.environ.get("LANEWAY_LONG_RUN_SECONDS", 2))

    def call(seed):
        draws, client = random.Random(seed), Client(server, ("http", "grpc")[seed % 2])
        for number in draws.sample(range(20), 20) if seed == 0 else ():
            client.infer(f"m{number}", {"i": np.int64([0])})
        while time.monotonic() < end:
            number, rows = draws.randrange(20), np.int64(draws.sample(range(ROWS), 3))
            assert (client.infer(f"m{number}", {"i": rows}).as_numpy("y") == rows[:, None] + number * ROWS).all()

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(call, range(12)))
    assert 0 < server.metric(WEIGHTS) <= 20 * MIB
    assert server.metric("device_memory_peak_bytes") <= budget
    assert server.log.read_text().count("serving version") == 20


def test_a_model_loads_at_its_first_call_and_leaves_when_idle(start, tmp_path, protocol):
    save_table(tmp_path / "table.onnx", 0)
    served.save_scale(tmp_path / "scale.onnx")
    (tmp_path / "broken.onnx").write_bytes(b"no model")
    server = start(tmp_path, "--on-demand", "--idle-timeout", 0.1)
    client = Client(server, protocol)
    assert client.triton.is_model_ready("table")
    assert "first request" in str(client.triton.get_model_repository_index())
    assert "serving" not in server.log.read_text()
    assert client.get("model_metadata", "scale")["inputs"][0]["name"] == "x"
    for row in (5, 900):
        assert (client.infer("table", {"i": np.int64([row])}).as_numpy("y") == row).all()
        served.wait_until(lambda: server.metric(WEIGHTS) == 0)
        (tmp_path / "table.onnx").write_bytes(b"")
    with client.refuses(NOT_FOUND, "cannot load"):
        client.infer("broken", {})
    assert server.infer("scale", ONE_ROW)[0] == 200


def test_prepare_fills_the_cache_that_the_server_reads(start, tmp_path):
    cache, model = tmp_path / "cache", served.save_scale(tmp_path / "scale.onnx")
    on_mock = {"LD_LIBRARY_PATH": str(served.BUILD_DIR / "mock-gpu"), "LANEWAY_CACHE_DIR": str(cache)}

    def prepare(*arguments):
        command = [served.BUILD_DIR / "laneway", "prepare", model, "--max-batch", "4", *arguments]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | on_mock)

    refused = prepare()
    assert (refused.returncode, "--dim does not give every size" in refused.stderr) == (1, True)
    done = prepare("--dim", "n=2")
    assert (done.returncode, "] 3/3 scale" in done.stderr) == (0, True)
    files = {file: file.stat().st_ino for file in cache.rglob("*")}
    assert files
    server = start(f"other={model}", "--warm", "--dim", "n=2", "--max-batch", 4, device="cuda", **on_mock)
    assert server.infer("other", ONE_ROW)[0] == 200
    assert {file: file.stat().st_ino for file in cache.rglob("*")} == files
