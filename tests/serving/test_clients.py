"""Triton's own clients, unmodified, over HTTP and gRPC."""

import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import gevent.ssl
import grpc
import numpy as np
import pytest
import served
import tritonclient.http
from triton_client import INVALID, NOT_FOUND, Client
from tritonclient.grpc import service_pb2, service_pb2_grpc

ROW = np.array([[1, 3]], np.float32)


@pytest.fixture
def client(server, protocol):
    return Client(server, protocol)


def extremes(dtype):
    if dtype is np.bool_:
        return np.array([True, False, True])
    if np.issubdtype(dtype, np.integer):
        return np.array([np.iinfo(dtype).min, 1, np.iinfo(dtype).max], dtype)
    return np.array([np.finfo(dtype).min, 1 / 3, np.finfo(dtype).smallest_subnormal], dtype)


def test_health_and_metadata(client):
    assert client.triton.is_server_live()
    assert client.triton.is_server_ready()
    assert client.triton.is_model_ready("scale")
    assert client.triton.is_model_ready("scale", "1")
    assert not client.triton.is_model_ready("scale", "2")
    assert not client.triton.is_model_ready("missing")
    assert "binary_tensor_data" in client.get("server_metadata")["extensions"]
    metadata = client.get("model_metadata", "lookup")
    assert (metadata["name"], metadata["versions"]) == ("lookup", ["1"])
    (given,), (result,) = metadata["inputs"], metadata["outputs"]
    assert (given["name"], given["datatype"], [int(size) for size in given["shape"]]) == ("i", "INT64", [-1, 1])
    assert result["datatype"] == "FP32"


def test_the_configuration_leaves_out_a_batch_axis(client):
    config = client.get("model_config", "lookup")
    config = config.get("config", config)
    assert config["max_batch_size"] == 64
    assert "dynamic_batching" in config
    for tensors, datatype in ((config["input"], "TYPE_INT64"), (config["output"], "TYPE_FP32")):
        assert [(t["data_type"], [int(size) for size in t["dims"]]) for t in tensors] == [(datatype, [1])]


def test_every_type_comes_back_exactly(client):
    """After three booleans, no other tensor of the body is aligned."""
    arrays = {name: extremes(dtype) for name, dtype in served.TYPES.items()}
    result = client.infer("echo", arrays, request_id='first\n"é"')
    for name, array in arrays.items():
        np.testing.assert_array_equal(result.as_numpy(f"{name}/out"), array, strict=True)
    response = result.get_response()
    assert (response["id"] if client.is_http else response.id) == 'first\n"é"'


def test_every_type_as_json(server):
    client = Client(server, "http")
    arrays = {name: extremes(dtype) for name, dtype in served.TYPES.items()}
    inputs = client.inputs(arrays)
    for given, array in zip(inputs, arrays.values(), strict=True):
        given.set_data_from_numpy(array, binary_data=False)
    outputs = [tritonclient.http.InferRequestedOutput(f"{name}/out", binary_data=name == "INT8") for name in arrays]
    result = client.triton.infer("echo", inputs, outputs=outputs)
    for name, array in arrays.items():
        np.testing.assert_array_equal(result.as_numpy(f"{name}/out"), array, strict=True)


def test_typed_contents_of_grpc(server):
    fields = {"BOOL": "bool", "INT64": "int64", "UINT64": "uint64", "FP32": "fp32", "FP64": "fp64"}
    stub = service_pb2_grpc.GRPCInferenceServiceStub(grpc.insecure_channel(server.urls["grpc"]))
    request = service_pb2.ModelInferRequest(model_name="scale")
    request.inputs.add(name="x", datatype="FP32", shape=[1, 2]).contents.fp32_contents.extend([1, 3])
    assert np.frombuffer(stub.ModelInfer(request).raw_output_contents[0], np.float32).tolist() == [2, 6]

    request = service_pb2.ModelInferRequest(model_name="typed")
    types = {name: dtype for name, dtype in served.TYPES.items() if name != "FP16"}
    for name, dtype in types.items():
        field = fields.get(name, name.rstrip("0123456789").lower())
        contents = request.inputs.add(name=name, datatype=name, shape=[3]).contents
        getattr(contents, f"{field}_contents").extend(extremes(dtype).tolist())
    assert stub.ModelInfer(request).raw_output_contents == [extremes(dtype).tobytes() for dtype in types.values()]

    request.inputs[1].contents.int_contents[0] = 128
    with pytest.raises(grpc.RpcError, match="128 is no INT8"):
        stub.ModelInfer(request)


def test_strings(start, tmp_path, protocol):
    server = start(served.save_echo(tmp_path / "text.onnx", {"words": object}))
    words = ["", 'a"\\\n\x01é😀', "a" * 20_000]
    encoded = np.array([word.encode() for word in words], object)
    assert Client(server, protocol).infer("text", {"words": encoded}).as_numpy("words/out").tolist() == list(encoded)
    _, body = server.infer("text", {"inputs": [served.tensor("words", "BYTES", [3], words)]})
    assert body["outputs"][0]["data"] == words


@pytest.mark.parametrize("shape", [(0, 5), (3, 400_001)])
def test_empty_and_large_tensors(client, shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    np.testing.assert_array_equal(client.infer("scale", {"x": x}).as_numpy("y"), 2 * x)


def test_outputs_are_chosen_and_ordered(client):
    arrays = {name: extremes(dtype) for name, dtype in served.TYPES.items()}
    names = ["FP32/out", "BOOL/out"]
    result = client.infer("echo", arrays, outputs=[client.module.InferRequestedOutput(name) for name in names])
    response = result.get_response()
    assert ([o["name"] for o in response["outputs"]] if client.is_http else [o.name for o in response.outputs]) == names


def test_errors_name_their_cause(client):
    with client.refuses(NOT_FOUND, 'no model "scal"; did you mean "scale"'):
        client.infer("scal", {"x": ROW})
    with client.refuses(NOT_FOUND, 'version 1 of "scale" is served, not "7"'):
        client.infer("scale", {"x": ROW}, model_version="7")
    with client.refuses(INVALID, r'input "x": expected float32 \[batch, n\], got float64'):
        client.infer("scale", {"x": ROW.astype(float)})
    with client.refuses(INVALID, 'unknown output "z"'):
        client.infer("scale", {"x": ROW}, outputs=[client.module.InferRequestedOutput("z")])
    with client.refuses(INVALID, "out of range"):
        client.infer("lookup", {"i": np.array([[3]])})
    with client.refuses((403, "PERMISSION_DENIED"), "--allow-loading"):
        client.triton.unload_model("scale")
    assert client.infer("lookup", {"i": np.array([[2]])}).as_numpy("y").tolist() == [[7]]


def test_many_callers_are_counted_and_get_their_own_rows(start, models, protocol):
    server = start(models / "scale.onnx")

    def call(caller):
        client = Client(server, protocol)
        for turn in range(20):
            x = np.full((2, 300), 100 * caller + turn, np.float32)
            np.testing.assert_array_equal(client.infer("scale", {"x": x}).as_numpy("y"), 2 * x)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(8)))
    client = Client(server, protocol)
    with client.refuses(INVALID, "missing"):
        client.infer("scale", {})
    (usage,) = client.get("inference_statistics")["model_stats"]
    times = usage["inference_stats"]
    assert [int(times[part]["count"]) for part in ("success", "queue", "compute_infer", "fail")] == [160, 160, 160, 1]
    assert 0 < int(times["compute_infer"]["ns"]) < int(times["success"]["ns"])
    assert int(usage["inference_count"]) == 320
    assert int(usage["execution_count"]) == server.metric("batch_size_count")
    assert server.metric("batch_size_sum") == server.metric('queue_seconds_count{model="scale"}') == 160
    assert server.metric('requests_total{model="scale"}') == 161
    assert server.metric('errors_total{model="scale",cause="invalid"}') == 1
    assert server.metric('device_memory_bytes{kind="arenas"}') > 0
    served.wait_until(lambda: server.metric("buffered_bytes") == 0)


def test_loading_stays_inside_the_repository(start, tmp_path, protocol):
    served.save_scale(tmp_path / "outside/1/model.onnx")
    served.save_scale(tmp_path / "repository/first/1/model.onnx")
    client = Client(start(tmp_path / "repository", "--allow-loading"), protocol)
    served.save_scale(tmp_path / "repository/second/3/model.onnx", 5)

    def states():
        index = client.get("model_repository_index")
        return [(m["name"], m["version"], m["state"]) for m in (index if client.is_http else index["models"])]

    assert states() == [("first", "1", "READY"), ("second", "3", "UNAVAILABLE")]
    client.triton.load_model("second")
    client.triton.unload_model("first")
    assert states() == [("first", "1", "UNAVAILABLE"), ("second", "3", "READY")]
    assert client.infer("second", {"x": ROW}).as_numpy("y").tolist() == [[5, 15]]
    with client.refuses(NOT_FOUND, "it was unloaded"):
        client.infer("first", {"x": ROW})
    for name in ("../outside", str(tmp_path / "outside"), ".."):
        with client.refuses(NOT_FOUND, "no model|nothing is served"):
            client.triton.load_model(name)
    with client.refuses(INVALID, "only from the repository"):
        client.triton.load_model("first", config="{}")


def test_a_new_version_fails_no_request(start, tmp_path, protocol):
    served.save_scale(tmp_path / "scale/1/model.onnx", 1)
    server = start(tmp_path, "--poll", 0.05)
    seen = set()
    is_over = threading.Event()

    def call():
        client = Client(server, protocol)
        while not is_over.is_set():
            result = client.infer("scale", {"x": ROW})
            response = result.get_response()
            version = int(response["model_version"] if client.is_http else response.model_version)
            np.testing.assert_array_equal(result.as_numpy("y"), version * ROW)
            seen.add(version)

    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(call) for _ in range(4)]
        try:
            served.wait_until(lambda: 1 in seen)
            served.save_scale(tmp_path / "scale/2/model.onnx", 2)
            served.wait_until(lambda: 2 in seen)
            (tmp_path / "scale/9").mkdir()
            (tmp_path / "scale/9/model.onnx").write_text("not a model")
            served.wait_until(lambda: "cannot load version 9" in server.log.read_text())
            served.save_scale(tmp_path / "scale/10/model.onnx", 10)
            served.wait_until(lambda: 10 in seen)
        finally:
            is_over.set()
        for caller in callers:
            caller.result()
    assert seen == {1, 2, 10}
    shutil.rmtree(tmp_path / "scale")
    served.wait_until(lambda: not Client(server, protocol).triton.is_model_ready("scale"))


def test_overload_and_deadlines(start, models, protocol, second):
    server = start(models / "counter.onnx", "--max-queue", 40, "--max-request-size", "1MiB", device="cpu")
    client = Client(server, protocol)
    with client.refuses((413, "RESOURCE_EXHAUSTED"), "limit of 1.0 MiB|larger than max"):
        client.infer("counter", {"n": np.zeros(1 << 20)})

    slow = served.raw_post("/v2/models/counter/infer", served.count_to(second))
    waiting = [server.connect(slow) for _ in range(39)]
    served.wait_until(lambda: server.metric('requests_in_flight{model="counter"}') == 39)
    with client.refuses((504, "DEADLINE_EXCEEDED"), "had not started by its deadline"):
        client.infer("counter", {"n": np.array(1)}, timeout=1000)
    waiting += [server.connect(slow) for _ in range(8)]
    served.wait_until(lambda: server.metric('requests_in_flight{model="counter"}') == 40)
    with client.refuses((429, "RESOURCE_EXHAUSTED"), '"counter" is overloaded'):
        client.infer("counter", {"n": np.array(1)})

    for leaving in waiting:
        leaving.close()
    served.wait_until(lambda: server.metric('requests_in_flight{model="counter"}') == 0)
    assert server.metric("batch_size_sum") < 30, "the requests of clients that have left never start"
    assert client.infer("counter", {"n": np.array(3)}).as_numpy("y") == 3


def test_a_cancelled_call_of_grpc_never_starts(start, models, second):
    server = start(models / "counter.onnx", device="cpu")
    client = Client(server, "grpc")
    inputs = client.inputs({"n": np.array(second)})
    calls = [client.triton.async_infer("counter", inputs, lambda result, error: None) for _ in range(40)]
    served.wait_until(lambda: server.metric('requests_in_flight{model="counter"}') > 30)
    for call in reversed(calls):
        call.cancel()
    served.wait_until(lambda: server.metric("grpc_calls") == 0)
    assert server.metric('errors_total{model="counter",cause="cancelled"}') > 20
    assert server.metric("batch_size_sum") < 30


def test_bad_calls_of_grpc(start, models):
    server = start(models / "scale.onnx", "--client-timeout", 0.3)
    channel = grpc.insecure_channel(server.urls["grpc"])
    infer = "/inference.GRPCInferenceService/ModelInfer"
    for method, message, code, cause in [
        (infer, b"\x0a\x7fscale", "INVALID_ARGUMENT", "not valid protobuf"),
        (infer, b"\x08\x01", "INVALID_ARGUMENT", "wrong wire type"),
        (infer, b"\x0a\x05scale\x3a\x00", "INVALID_ARGUMENT", "0 inputs and 1 raw_input_contents"),
        ("/inference.GRPCInferenceService/TraceSetting", b"", "UNIMPLEMENTED", "TraceSetting"),
    ]:
        with pytest.raises(grpc.RpcError, match=cause) as raised:
            channel.unary_unary(method)(message)
        assert raised.value.code().name == code

    never = threading.Event()
    with pytest.raises(grpc.RpcError) as raised:
        channel.stream_unary(infer)(iter(never.wait, True), timeout=served.PATIENCE)
    never.set()
    assert raised.value.code().name == "CANCELLED"


def test_tls_and_a_token(start, models, tmp_path, protocol):
    certificate, key, token = (tmp_path / name for name in ("certificate", "key", "token"))
    subprocess.run(
        f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -out {certificate} "
        f"-keyout {key} -addext subjectAltName=IP:{served.HOST}".split(),
        check=True,
        capture_output=True,
    )
    token.write_text("\ufeff sesame\r\n")
    server = start(models / "scale.onnx", "--tls-certificate", certificate, "--tls-key", key, "--token-file", token)
    if protocol == "http":
        trust = {"ssl_context_factory": lambda **_: gevent.ssl.create_default_context(cafile=certificate)}
    else:
        trust = {"root_certificates": str(certificate)}
    client = Client(server, protocol, ssl=True, **trust)

    assert client.triton.is_server_ready()
    for wrong in ({}, *({"authorization": text} for text in ("sesame", "Bearer sesam", "Bearer sesamesesame"))):
        with client.refuses((401, "UNAUTHENTICATED"), "[Bb]earer"):
            client.infer("scale", {"x": ROW}, headers=wrong)
    x = np.random.default_rng(0).standard_normal((4, 50_000), np.float32)
    result = client.infer("scale", {"x": x}, headers={"authorization": "Bearer sesame"})
    np.testing.assert_array_equal(result.as_numpy("y"), 2 * x)
    with pytest.raises(ConnectionError):
        server.ask("/v2/health/live")
