"""laneway.ray on a real cluster of two local nodes. Each claims a GPU, and its replica runs on `reference`."""

import asyncio
import os
import signal
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

# Ray reads these as it is imported. The second keeps it on the loopback interface.
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

import ray
from ray import serve
from ray.cluster_utils import Cluster

import laneway.ray

PATIENCE = 180


def scale(factor):
    graph = f"g (float[b, 4] x) => (float[b, 4] y) <float k = {{{factor}}}> {{ y = Mul(x, k) }}"
    return onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 18]>' + graph).SerializeToString()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def replicas():
    """Those that run, as Serve's controller knows them."""
    details = ray.get(serve.context._get_global_client()._controller.get_serve_instance_details.remote())
    listed = details["applications"]["default"]["deployments"]["laneway"]["replicas"]
    return [replica for replica in listed if replica["state"] == "RUNNING"]


@pytest.fixture(scope="module")
def client():
    # A short path, since Ray's sockets lie in it.
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        # Without this file Ray asks the clouds' metadata services where it runs, even with its statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        patch.setenv("HOME", home)
        patch.setenv("RAY_TMPDIR", home)
        Path(home, "double.onnx").write_bytes(scale(2))
        cluster = Cluster()
        try:
            node = {"num_cpus": 2, "num_gpus": 1, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
            cluster.add_node(include_dashboard=False, **node)
            cluster.add_node(**node)
            ray.init(cluster.address, _node_ip_address="127.0.0.1")
            serve.start(proxy_location="Disabled")
            application = laneway.ray.application(
                {"double": Path(home, "double.onnx"), "triple": scale(3)},
                device="reference",
                ray_actor_options={"num_gpus": 1},
                health_check_period_s=1,
            )
            yield laneway.ray.Client(serve.run(application, route_prefix=None))
        finally:
            ray.shutdown()
            cluster.shutdown()


def test_each_gpu_gets_a_replica_with_all_the_models(client):
    assert len({replica["node_id"] for replica in replicas()}) == len(replicas()) == 2
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    np.testing.assert_array_equal(client.run({"x": x}, model="double")["y"], 2 * x)
    np.testing.assert_array_equal(asyncio.run(client.run_async({"x": x}, model="triple"))["y"], 3 * x)


def test_errors_keep_their_type(client):
    with pytest.raises(laneway.InvalidInputError, match="expected float32"):
        client.run({"x": np.zeros((1, 4))}, model="double")
    with pytest.raises(laneway.InvalidArgumentError, match="expected one of"):
        client.run({})
    with pytest.raises(laneway.InvalidArgumentError, match="Ray chooses the GPUs"):
        laneway.ray.application("model.onnx", device="cuda:1")


def test_killing_a_replica_under_load_fails_no_request(client):
    answers = [0] * 8
    is_over = threading.Event()

    def call(caller):
        while not is_over.is_set():
            x = np.full((1, 4), 1000 * caller + answers[caller], np.float32)
            np.testing.assert_array_equal(client.run({"x": x}, model="double")["y"], 2 * x)
            answers[caller] += 1

    def await_more_answers():
        least = max(answers) + 10
        wait_until(lambda: min(answers) >= least or any(caller.done() for caller in callers))

    with ThreadPoolExecutor(len(answers)) as pool:
        callers = [pool.submit(call, caller) for caller in range(len(answers))]
        try:
            await_more_answers()
            victim = replicas()[0]["pid"]
            os.kill(victim, signal.SIGKILL)
            await_more_answers()
            wait_until(lambda: len({replica["pid"] for replica in replicas()} - {victim}) == 2)
            await_more_answers()
        finally:
            is_over.set()
        for caller in callers:
            caller.result()
