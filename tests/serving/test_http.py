"""HTTP as any client may speak it: framing, JSON, malformed requests and limits."""

import json
import math
import re
import socket
import time
from urllib.parse import quote

import numpy as np
import pytest
import served
from served import ONE_ROW, raw_post, read_answer, tensor

INFER = "/v2/models/scale/infer"


def doubles(answer):
    status, body = answer
    return status == 200 and body["outputs"] == [tensor("y", "FP32", [1, 2], [2, 6])]


def one(**changes):
    given = ONE_ROW["inputs"][0] | changes
    return {"inputs": [{key: value for key, value in given.items() if value is not None}]}


def test_data_may_be_nested_and_come_before_its_type(server):
    body = b'{"other": {"a": [null, 1.5]}, "inputs": [{"data": [ [1 , 3e0 ] ], "shape": [1, 2], "name": "\\u0078", '
    assert doubles(server.infer("scale", body + b'"datatype": "FP32", "parameters": {"mine": true}}]}\n'))


def test_numbers_that_json_lacks(server):
    _, body = server.infer("scale", one(shape=[1, 4], data=[math.nan, -math.inf, 1e-60, -0.0]))
    assert json.dumps(body["outputs"][0]["data"]) == "[NaN, -Infinity, 0.0, -0.0]"


def test_json_as_other_programs_write_it(server):
    given = one(shape=[1.0, "2"], parameters={"binary_data_size": None})
    body = given | {"id": None, "outputs": [{"name": "y", "parameters": None}], "parameters": {"timeout": 6e7}}
    saved = ("\ufeff" + json.dumps(body, indent="\t") + "\n").replace("\n", "\r\n").encode()
    assert doubles(server.infer("scale", saved))
    assert server.ask("/v2/repository/index", '\ufeff{"ready": null}'.encode())[0] == 200
    assert server.infer("counter", {"inputs": [tensor("n", "INT64", [], 3)]})[1]["outputs"][0]["data"] == [3]
    _, answer = server.infer("scale", one(data=["NaN", "-Infinity"]))
    assert json.dumps(answer["outputs"][0]["data"]) == "[NaN, -Infinity]"


def test_integers_that_are_written_as_floats_stay_exact(server):
    written = dict.fromkeys(served.TYPES, ("1.0, -0.0, 1e2, 12.0E+0", [1, 0, 100, 12])) | {
        "BOOL": ("1.0, 0.0, true, 0", [True, False, True, False]),
        "INT64": ("9007199254740993.0, -9.223372036854775808e18, 1e18, 10e-1", [2**53 + 1, -(2**63), 10**18, 1]),
        "UINT64": ('18446744073709551615.0, 1e19, 0e9, "7"', [2**64 - 1, 10**19, 0, 7]),
        "FP64": ("1e-400, 1, 2, 3", [0, 1, 2, 3]),
    }
    inputs = [json.dumps(tensor(name, name, [4], ["?"])).replace('"?"', text) for name, (text, _) in written.items()]
    _, answer = server.infer("echo", f'{{"inputs": [{",".join(inputs)}]}}'.encode())
    assert [output["data"] for output in answer["outputs"]] == [values for _, values in written.values()]


def test_a_body_that_is_one_raw_tensor(server):
    raw = "Inference-Header-Content-Length: 0"
    with server.connect(raw_post(INFER, np.float32([1, 2, 3]).tobytes(), raw, "Connection: close")) as client:
        answer = client.makefile("rb").read()
    assert b'"shape":[1,3]' in answer
    assert answer.endswith(np.float32([2, 4, 6]).tobytes())
    assert "the data has 5 bytes" in server.infer("scale", bytes(5), raw)[1]["error"]
    assert "the model has 12 inputs" in server.infer("echo", bytes(4), raw)[1]["error"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not valid JSON"),
        (b"[]", "expected a JSON object"),
        (b'{"inputs": [}', "JSON|objects"),
        (b'{"id": "a",}', "not valid JSON near byte 1[12]"),
        (b'{"id": "a"', "not valid JSON"),
        (b'{"id": "\xff"}', "UTF-8"),
        (b'{"other": nul}', "not valid JSON"),
        (json.dumps(ONE_ROW).encode() + b"{}", "text follows"),
        (b'{"other": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nested more than 64 deep"),
        (one(data=json.loads("[" * 70 + "]" * 70)), "nested more than 64 deep"),
        ({}, 'input "x" is missing'),
        ({"inputs": 3}, 'expected an array for "inputs"'),
        ({"inputs": ONE_ROW["inputs"] * 2}, "given twice"),
        ({"inputs": ONE_ROW["inputs"] * 5000}, "more than 4096 inputs"),
        (ONE_ROW | {"outputs": [{"name": "y"}] * 2}, "asked for twice"),
        (ONE_ROW | {"parameters": {"timeout": -1}}, "microseconds"),
        (one(name=None), 'no "name"'),
        (one(name="x\0y"), r'unknown input "x\\x00y"'),
        (one(shape=None), 'no "shape"'),
        (one(data=None), 'either "data" or'),
        (one(datatype="FLOAT"), "expected one of BOOL"),
        (one(shape=[1, -2]), "negative size"),
        (one(shape=[1, 1.5]), "whole numbers"),
        (one(shape=[2**40, 2**40]), "too many elements"),
        (one(shape=[1] * 33), "more than 32 dimensions"),
        (one(shape=[2**20, 2**20]), "and the data has 2"),
        (one(data=[1, "3"]), 'element 1 is "3", which is no FP32'),
        (one(data=[1, 1e39]), "which is no FP32"),
        (one(datatype="INT8", data=[1, 128]), "128, which is no INT8"),
        (one(datatype="INT64", data=[1, 1.5]), "1.5, which is no INT64"),
        (one(datatype="INT64", data=[1, 1e19]), r"1e\+19, which is no INT64"),
        (one(datatype="UINT8", data=[1, -1.0]), "-1.0, which is no UINT8"),
        (one(datatype="BOOL", data=[1, 2.0]), "2.0, which is no BOOL"),
        (one(data=[1, None]), "null, which is no FP32"),
        (one(data={"a": 1}), "which is no FP32"),
        (one(parameters={"shared_memory_region": "a"}), "shared_memory_byte_size"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_body_names_its_cause_and_keeps_the_connection(server, body, cause):
    with server.connect(raw_post(INFER, body)) as client:
        status, answer = read_answer(client)
        assert status == 400
        assert re.search(cause, answer["error"])
        client.sendall(raw_post(INFER, ONE_ROW))
        assert doubles(read_answer(client))


@pytest.mark.parametrize(
    ("datatype", "claimed", "data", "cause"),
    [
        ("FP32", 8, bytes(4), "claims 8 bytes, and 4 are left"),
        ("FP32", 4, bytes(4), "2 elements of 4 bytes, and the data has 4 bytes"),
        ("FP32", 8, bytes(9), "1 bytes of the body belong to no input"),
        ("BOOL", 2, b"\1\2", "neither 0 nor 1"),
        ("BYTES", 5, b"\xff\xff\xff\xffa", "ends inside string 0"),
        ("BYTES", 4, bytes(4), "has 2 elements, and the data has 1"),
    ],
)
def test_malformed_binary_data(server, datatype, claimed, data, cause):
    head = json.dumps(one(datatype=datatype, data=None, parameters={"binary_data_size": claimed})).encode()
    status, answer = server.infer("scale", head + data, f"Inference-Header-Content-Length: {len(head)}")
    assert status == 400
    assert cause in answer["error"]


@pytest.mark.parametrize(
    ("request_bytes", "status", "cause"),
    [
        (b"hello\x01\r\n\r\n", 400, "not valid HTTP"),
        (raw_post(INFER, b"{}", "Content-Length: 3"), 400, "not valid HTTP"),
        (raw_post(INFER, b"{}", "Transfer-Encoding: gzip"), 400, "Transfer-Encoding"),
        (raw_post(INFER, b"{}", "Inference-Header-Content-Length: 3"), 400, "the body has only 2 bytes"),
        (raw_post(INFER, b"{}", "Inference-Header-Content-Length: -1"), 400, "expected a number of bytes"),
        (raw_post(INFER, b"{}", "Content-Encoding: br"), 415, "gzip"),
        (raw_post(INFER, b"{}", *["Padding: " + "a" * 1000] * 20), 431, "16 KiB"),
        (f"POST {INFER} HTTP/1.1\r\nContent-Length: {2**63}\r\n\r\n".encode(), 413, "64 MiB"),
        (f"POST {INFER} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nxyz\r\n".encode(), 400, "chunk"),
        (f"GET {INFER} HTTP/1.1\r\n\r\n".encode(), 405, "takes POST"),
        (b"GET /v2/models/%zz HTTP/1.1\r\n\r\n", 400, "hexadecimal"),
        (b"GET /v2/models/%ff%0a HTTP/1.1\r\n\r\n", 404, '"\ufffd\\x0a"'),
        (b"GET /v3 HTTP/1.1\r\n\r\n", 404, "nothing is served"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_http(server, request_bytes, status, cause):
    with server.connect(request_bytes) as client:
        actual, answer = read_answer(client)
    assert actual == status
    assert cause in answer["error"]


def test_a_request_in_single_bytes_and_in_chunks(server):
    body = json.dumps(ONE_ROW).encode()
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (body[:7], body[7:], b""))
    chunked = f"POST {INFER} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n".encode() + chunks
    with server.connect() as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for request in (raw_post(INFER, body), chunked, raw_post(INFER, body)):
            for byte in request:
                client.sendall(bytes([byte]))
                time.sleep(0.0005)
            assert doubles(read_answer(client))


def test_pipelined_requests_are_answered_in_order(server):
    requests = [raw_post(INFER, ONE_ROW | {"id": str(number)}) for number in range(300)]
    with server.connect(b"".join(requests) + b"GET /v2/health/live HTTP/1.0\r\n\r\n") as client:
        answers = client.makefile("rb").read().decode()
    assert re.findall(r'"id":"(\d+)"', answers) == [str(number) for number in range(300)]
    assert answers.endswith('{"live":true}')


def test_a_client_that_asks_before_it_sends(server):
    head, body = raw_post(INFER, ONE_ROW, "Expect: 100-continue").split(b"\r\n\r\n")
    with server.connect(head + b"\r\n\r\n") as client:
        assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(body)
        assert doubles(read_answer(client))


def test_slow_clients_are_dropped(start, models):
    server = start(models / "scale.onnx", "--client-timeout", 0.5)
    request = raw_post(INFER, ONE_ROW)
    with server.connect() as silent, server.connect(request[:10]) as in_head, server.connect(request[:-1]) as in_body:
        assert doubles(server.ask(INFER, ONE_ROW))
        assert silent.recv(1) == b""
        for client in (in_head, in_body):
            assert read_answer(client) == (408, {"error": "the request did not arrive within 0.5 s"})
    assert server.metric('errors_total{model="scale",cause="too_slow"}') == 1


def test_a_client_that_does_not_read_is_dropped(start, models):
    server = start(models / "scale.onnx", "--client-timeout", 2, device="cpu")
    x = np.ones((1, 1 << 22), np.float32)
    given = one(shape=x.shape, data=None, parameters={"binary_data_size": x.nbytes})
    head = json.dumps(given | {"parameters": {"binary_data_output": True}}).encode()
    with server.connect(raw_post(INFER, head + x.tobytes(), f"Inference-Header-Content-Length: {len(head)}")):
        served.wait_until(lambda: server.metric('request_seconds_count{model="scale"}') == 1)
        assert server.metric("buffered_bytes") >= x.nbytes
        served.wait_until(lambda: server.metric("buffered_bytes") == 0)


def test_connections_and_buffers_are_limited(start, models):
    server = start(models / "scale.onnx", "--max-connections", 2, "--max-buffered", "100KiB")
    body = json.dumps(ONE_ROW).encode().ljust(60_000)
    large = raw_post(INFER, body)
    head = raw_post(INFER, body, "Expect: 100-continue").removesuffix(body)
    with server.connect(head) as first, server.connect() as second:
        # The first has its buffer by now, so the second cannot take it from under it.
        assert first.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        second.sendall(large)
        status, answer = read_answer(second)
        assert status == 429
        assert "fill its 100 KiB" in answer["error"]
        assert server.ask(INFER, ONE_ROW) == (429, {"error": "the server has its limit of 2 connections"})
        assert server.ask("/v2/health/live")[0] == 200
        first.sendall(body)
        assert doubles(read_answer(first))
        second.sendall(large)
        assert doubles(read_answer(second))
    served.wait_until(lambda: doubles(server.ask(INFER, ONE_ROW)))


def test_names_stay_text(start, tmp_path):
    name = 'a "b" \\ {c}\né%41'
    server = start(served.save_scale(tmp_path / f"{name}.onnx"), "--allow-loading")
    answer = server.infer(quote(name), ONE_ROW)
    assert doubles(answer)
    assert answer[1]["model_name"] == name
    assert server.metric('requests_total{model="a \\"b\\" \\\\ {c}\\né%41"}') == 1
    assert "{c}\\x0aé" in server.log.read_text()
    assert server.infer("nowhere", ONE_ROW)[0] == 404
    assert "nowhere" not in server.metrics()
    assert server.ask(f"/v2/repository/models/{quote(name)}/unload", b"", "Origin: null")[0] == 403
