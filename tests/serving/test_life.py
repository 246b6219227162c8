"""What the server finds, refuses to start with, and how it ends."""

import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import served
import tritonclient.grpc
from served import ONE_ROW, raw_post, read_answer

CONFIG = """
name: "scale"  # a comment with a } in it
backend: "onnxruntime"
max_batch_size: 8
default_model_filename: 'other.onnx'
input [ { name: "x" data_type: TYPE_FP32 dims: [ -1 ] } ]
dynamic_batching { max_queue_delay_microseconds: 100 }
instance_group: [{ count: 2 }], parameters < key: "a" >
"""


def error_of(*arguments):
    done = subprocess.run(served.command(*arguments), capture_output=True, text=True, timeout=served.PATIENCE)
    assert done.returncode in (1, 2)
    assert done.stdout == ""
    return done.stderr.splitlines()[-1]


def is_refused(server):
    try:
        server.connect().close()
    except ConnectionError:
        return True
    return False


def test_a_repository_of_tritons(start, tmp_path):
    for version in (2, 10):
        served.save_scale(tmp_path / f"scale/{version}/other.onnx", version)
    (tmp_path / "scale/config.pbtxt").write_text(CONFIG)
    served.save_lookup(tmp_path / "nested/1/model.onnx/model.onnx")
    (tmp_path / "engine/1").mkdir(parents=True)
    server = start(tmp_path, "--warm", "--dim", "n=2")

    assert [entry["name"] for entry in server.ask("/v2/repository/index", b"")[1]] == ["nested", "scale"]
    assert server.infer("scale/versions/10", ONE_ROW)[1]["outputs"][0]["data"] == [10, 30]
    assert server.ask("/v2/models/scale/config")[1]["max_batch_size"] == 8
    log = server.log.read_text()
    assert "config.pbtxt are ignored: instance_group, parameters\n" in log
    assert 'engine" is left out' in log
    assert "not warmed" not in log

    alone = start(f"{tmp_path}/scale/", "--warm")
    assert alone.ask("/v2/models/scale/ready")[0] == 200
    assert '"scale" is not warmed' in alone.log.read_text()


def test_values_that_are_not_plain_tensors(start, tmp_path):
    model = served.save(
        tmp_path / "m.onnx",
        """g (float[n] x, optional(float[n]) extra) => (seq(float[n]) all, bool has_extra) {
            all = SequenceConstruct(x, x)
            has_extra = OptionalHasElement(extra)
        }""",
    )
    server = start(model)
    assert 'output "all" is left out' in server.log.read_text()
    for names in (["x"], ["x", "extra"]):
        _, body = server.infer("m", {"inputs": [served.tensor(name, "FP32", [1], [1]) for name in names]})
        assert body["outputs"] == [served.tensor("has_extra", "BOOL", [], ["extra" in names])]
    served.save(tmp_path / "s.onnx", "g (seq(float[n]) s) => (int64 y) { y = SequenceLength(s) }")
    assert 'input "s" is a sequence, which the protocol cannot carry' in error_of(tmp_path / "s.onnx")


def test_what_it_does_not_start_with(server, tmp_path):
    assert "found no model" in error_of(tmp_path)
    assert "cannot read" in error_of(tmp_path / "missing")
    model = served.save_scale(tmp_path / "m/1/model.onnx")
    assert "would both be served" in error_of(model, model)
    assert "expected a port" in error_of(model, "--http-port", 70_000)
    assert "the path is empty" in error_of(model, "--token-file", "")
    assert served.HAS_GRPC or "this build serves no gRPC" in error_of(model, "--grpc-port", 0)
    assert "TLS certificate" in error_of(model, "--tls-certificate", model, "--tls-key", model)
    for protocol in ("HTTP", "gRPC") if served.HAS_GRPC else ("HTTP",):
        address = server.urls[protocol.lower()]
        taken = (f"--{protocol.lower()}-port", address.split(":")[1])
        assert f"cannot listen for {protocol} on {address}" in error_of(model, *taken)
    (tmp_path / "m/config.pbtxt").write_text("input [ {")
    assert 'cannot load "m": config.pbtxt: line 1' in error_of(tmp_path)
    model.write_text("not a model")
    assert 'cannot load version 1 of "model"' in error_of(model)


def test_a_build_without_the_server_says_so(models, tmp_path):
    shutil.copy(served.BUILD_DIR / "laneway", tmp_path)
    done = subprocess.run([tmp_path / "laneway", "serve", models], capture_output=True, text=True, timeout=30)
    assert done.returncode == 1
    assert "this build has no server" in done.stderr


def test_sigterm_drains(start, models, second):
    server = start(models / "counter.onnx", device="cpu")
    request = raw_post("/v2/models/counter/infer", served.count_to(second))
    with server.connect(request) as running, server.connect(request[:-1]) as arriving, server.connect() as idle:
        served.wait_until(lambda: server.metric('requests_in_flight{model="counter"}') == 1)
        server.process.send_signal(signal.SIGTERM)
        served.wait_until(lambda: is_refused(server))
        arriving.sendall(request[-1:])
        for connection in (running, arriving):
            assert read_answer(connection)[1]["outputs"][0]["data"] == [second]
            assert connection.recv(1) == b""
        assert idle.recv(1) == b""
    server.wait()


def test_sigterm_drains_grpc(start, models, second):
    server = start(models / "counter.onnx", device="cpu")
    steps = tritonclient.grpc.InferInput("n", [], "INT64").set_data_from_numpy(np.array(second))
    answers = []
    client = tritonclient.grpc.InferenceServerClient(server.urls["grpc"])
    client.async_infer("counter", [steps], lambda result, error: answers.append(error or result.as_numpy("y")))
    served.wait_until(lambda: server.metric('requests_in_flight{model="counter"}') == 1)
    server.stop()
    served.wait_until(lambda: answers)
    assert answers == [second]


def test_a_drain_ends_at_its_deadline(start, models):
    server = start(models / "scale.onnx", "--drain-timeout", 0.2, "--client-timeout", 1000)
    with server.connect(raw_post("/v2/models/scale/infer", ONE_ROW)[:-1]) as stalled:
        served.wait_until(lambda: server.metric("buffered_bytes") > 0)
        server.stop()
        assert stalled.recv(1) == b""


def test_only_a_lost_device_ends_the_server(start, models, tmp_path):
    here = Path(__file__).parent
    shim, requests, device = (tmp_path / name for name in ("shim.so", "requests", "device"))
    build = ["cc", "-shared", "-fPIC", f"-I{here.parents[1]}/include", here / "failing_device.c", "-o", shim]
    subprocess.run(build, check=True)
    switches = {"FAIL_REQUESTS": str(requests), "FAIL_DEVICE": str(device)}
    server = start(models / "scale.onnx", LD_PRELOAD=str(shim), ASAN_OPTIONS="verify_asan_link_order=0", **switches)

    requests.touch()
    assert server.infer("scale", ONE_ROW)[0] == 500
    time.sleep(0.2)
    assert server.ask("/v2/health/live")[0] == 200

    device.touch()
    server.expected_status = 1
    assert server.infer("scale", ONE_ROW)[0] in (500, 503)
    served.wait_until(lambda: server.ask("/v2/health/live") == (503, {"live": False}))
    server.wait()
    assert "only a new process can use it again" in server.log.read_text()
