"""Other ways for tensors to travel: compressed, and in shared memory."""

import base64
import gzip
import json
import os
import secrets
import zlib
from pathlib import Path

import numpy as np
import pytest
import served
from served import ONE_ROW, outputs_of
from triton_client import INVALID, NOT_FOUND, Client

X = np.arange(12, dtype=np.float32).reshape(3, 4)
INFER = "/v2/models/scale/infer"


def peak_memory(server):
    return 1024 * int(Path(f"/proc/{server.process.pid}/status").read_text().split("VmHWM:")[1].split()[0])


def compressed(client, algorithm):
    if not client.is_http:
        return {"compression_algorithm": algorithm}
    return {"request_compression_algorithm": algorithm, "response_compression_algorithm": algorithm}


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compressed_requests(server, protocol, algorithm):
    client, x = Client(server, protocol), np.tile(X, (5000, 1))
    assert (client.infer("scale", {"x": x}, **compressed(client, algorithm)).as_numpy("y") == 2 * x).all()


def test_compressed_bodies_of_other_makes(server):
    body = json.dumps(ONE_ROW).encode()
    in_members = gzip.compress(body[:9]) + gzip.compress(body[9:])
    assert outputs_of(server.ask(INFER, in_members, "Content-Encoding: GZIP")) == {"y": ([1, 2], [2, 6])}
    for wrong in (body, zlib.compress(body)[:-1], zlib.compress(body) + b"more"):
        status, answer = server.ask(INFER, wrong, "Content-Encoding: deflate")
        assert (status, "not valid gzip" in answer["error"]) == (400, True)
    with server.connect(served.raw_post(INFER, body, "Accept-Encoding: gzip", "Connection: close")) as client:
        head, _, answer = client.makefile("rb").read().partition(b"\r\n\r\n")
    assert b"Content-Encoding: gzip" in head
    assert json.loads(gzip.decompress(answer))["outputs"][0]["data"] == [2, 6]


def test_a_body_is_held_to_the_limit_while_it_inflates(start, models, protocol):
    server = start(models / "scale.onnx", "--max-request-size", "1MiB")
    client = Client(server, protocol)
    client.infer("scale", {"x": X})
    before = peak_memory(server)
    with client.refuses((413, "RESOURCE_EXHAUSTED"), "max-request-size"):
        client.infer("scale", {"x": np.zeros((1, 32 << 20), np.float32)}, **compressed(client, "gzip"))
    assert peak_memory(server) - before < 64 << 20
    assert (client.infer("scale", {"x": X}).as_numpy("y") == 2 * X).all()


@pytest.fixture
def memory():
    path = Path("/dev/shm", f"laneway-test-{secrets.token_hex(8)}")
    path.write_bytes(bytes(8) + X.tobytes() + bytes(200))
    yield path
    path.unlink()


def shared_inputs(client, region, size=X.nbytes, offset=0, name="x", shape=X.shape, datatype="FP32"):
    return [client.module.InferInput(name, shape, datatype).set_shared_memory(region, size, offset)]


def shared_outputs(client, region, size, offset, name="y"):
    wanted = client.module.InferRequestedOutput(name)
    wanted.set_shared_memory(region, size, offset)
    return [wanted]


def test_shared_memory_is_off_unless_asked_for(server, protocol, memory):
    client = Client(server, protocol)
    with client.refuses((403, "PERMISSION_DENIED"), "--allow-shared-memory"):
        client.triton.register_system_shared_memory("r", f"/{memory.name}", 48)
    with client.refuses((403, "PERMISSION_DENIED"), "--allow-shared-memory"):
        client.triton.infer("scale", shared_inputs(client, "r"))


def test_tensors_in_system_memory(start, models, protocol, memory):
    server = start(models, "--allow-shared-memory")
    client, key = Client(server, protocol), f"/{memory.name}"
    triton = client.triton
    triton.register_system_shared_memory("r", key, 200, offset=8)
    assert key in str(triton.get_system_shared_memory_status("r"))
    result = triton.infer("scale", shared_inputs(client, "r"), outputs=shared_outputs(client, "r", 99, 101))
    assert memory.read_bytes() == bytes(8) + X.tobytes() + bytes(53) + (2 * X).tobytes() + bytes(99)
    described = result.get_output("y")
    assert list(described["shape"] if client.is_http else described.shape) == [3, 4]
    assert (triton.infer("scale", shared_inputs(client, "r")).as_numpy("y") == 2 * X).all()

    for arguments, cause in [
        (("r", key, 8), "registered already"),
        (("s", key, 200, 57), "has 256 bytes"),
        (("s", key, 2**64 - 1, 2), "has 256 bytes"),
        (("s", key, 0), "byte_size above 0"),
        (("s", f"{key}-absent", 8), "No such file"),
        (("s", f"/../shm{key}", 8), "cannot open"),
    ]:
        with client.refuses(INVALID, cause):
            triton.register_system_shared_memory(*arguments)
    for inputs, outputs, cause in [
        (shared_inputs(client, "s"), None, "not registered"),
        (shared_inputs(client, "r", offset=153), None, "has 200"),
        (shared_inputs(client, "r", offset=2**63 - 1), None, "has 200"),
        (shared_inputs(client, "r", size=44), None, "the data has 44 bytes"),
        (shared_inputs(client, "r"), shared_outputs(client, "r", 47, 100), "has 48 bytes"),
        (shared_inputs(client, "r"), shared_outputs(client, "r", 48, 153), "has 200"),
    ]:
        with client.refuses(INVALID, cause):
            triton.infer("scale", inputs, outputs=outputs)
    with client.refuses(INVALID, "server runs on reference"):
        triton.register_cuda_shared_memory("g", base64.b64encode(bytes(64)), 0, 8)
    assert server.ask("/v2/systemsharedmemory/unregister", b"", "Origin: http://localhost")[0] == 403

    os.truncate(memory, 20)
    for inputs in (shared_inputs(client, "r"), client.inputs({"x": X})):
        with client.refuses(INVALID, "has shrunk"):
            triton.infer("scale", inputs, outputs=shared_outputs(client, "r", 48, 100))
    triton.unregister_system_shared_memory()
    with client.refuses(NOT_FOUND, "no region"):
        triton.get_system_shared_memory_status("r")


def test_tensors_in_cuda_memory_on_the_mock_driver(start, tmp_path, protocol, memory):
    """The mock takes a file for the other process's memory. It copies, and computes nothing."""
    served.save(tmp_path / "same.onnx", "g (float[b, n] x) => (float[b, n] y) { y = Identity(x) }")
    on_mock = {"LD_LIBRARY_PATH": str(served.BUILD_DIR / "mock-gpu"), "LANEWAY_CACHE_DIR": str(tmp_path / ".cache")}
    client = Client(start(tmp_path, "--allow-shared-memory", device="cuda", **on_mock), protocol)
    triton, handle = client.triton, base64.b64encode(bytes(memory).ljust(64, b"\0"))
    for arguments, cause in [
        ((handle, 0, 257), "has 256 bytes"),
        ((handle, 1, 8), "runs on cuda:0"),
        ((handle[:8], 0, 8), "has 64 bytes"),
        ((base64.b64encode(bytes(64)), 0, 8), "IPC handle"),
    ]:
        with client.refuses(INVALID, cause):
            triton.register_cuda_shared_memory("g", *arguments)
    triton.register_cuda_shared_memory("g", handle, 0, 256)
    assert "256" in str(triton.get_cuda_shared_memory_status())
    for offset in (64, 129):  # in place, and by a copy
        memory.write_bytes(b"\xff" * 256)
        triton.infer("same", shared_inputs(client, "g", offset=8), outputs=shared_outputs(client, "g", 60, offset))
        data = memory.read_bytes()
        assert data[:offset] + data[offset + 48 :] == b"\xff" * 208
    with client.refuses(INVALID, "has 48 bytes"):
        triton.infer("same", shared_inputs(client, "g", offset=8), outputs=shared_outputs(client, "g", 44, 212))
    assert memory.read_bytes()[212:] == b"\xff" * 44
    triton.unregister_cuda_shared_memory("g")
