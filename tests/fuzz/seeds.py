"""What each fuzzer starts from. NAME_seeds gives the inputs for laneway_fuzz_NAME, and fewer if `brief`."""

import gzip
import io
import itertools
import json
import zlib

import numpy as np
import onnx
import test_operators
import test_operators_layers
import test_operators_quantized
import test_ordering
from fuzz_findings import FINDINGS
from onnx import TensorProto, helper
from operator_cases import parse_model
from random_graphs import RandomGraph

LARGEST_SEED = 16_000

CONTROL_FLOW = [
    """(float[n, 2] x, bool c) => (float y) {
        y = If<then_branch = a () => (float p) { p = Relu(x) }, else_branch = b () => (float q) { q = Neg(x) }>(c)
    }""",
    """(float[n, 2] x, int64 count) => (float y, float all) {
        y, all = Loop<body = b (int64 i, bool c, float v) => (bool d, float w, float s) {
            d = Identity(c) w = Add(v, x) s = ReduceSum(w)
        }>(count, , x)
    }""",
    """(float[2] state, float[n, 2] x) => (float y, float all) {
        y, all = Scan<num_scan_inputs = 1, body = b (float[2] s, float[2] row) => (float t, float u) {
            t = Add(s, row) u = Neg(t)
        }>(state, x)
    }""",
    """(float[n, 3] x, int64[2] shape) => (float y, int64 z) { a = Relu(x) y = Reshape(a, shape) z = NonZero(a) }""",
    """(float[n, m] x) => (float y) <int64[1] one = {1}, int64 zero = {0}, int64 step = {1}> {
        s = Shape(x) n = Gather(s, zero) r = Range(zero, n, step) u = Unsqueeze(r, one) e = Expand(u, s)
        f = Cast<to = 1>(e) y = Add(x, f)
    }""",
]
FUNCTION = """<domain: "local", opset_import: ["": 21]> Twice <slope> (a) => (b) {
    c = LeakyRelu<alpha: float = @slope>(a) b = Add(c, c)
}"""


def operator_cases():
    for module in (test_operators, test_operators_layers, test_operators_quantized, test_ordering):
        for test in vars(module).values():
            for mark in getattr(test, "pytestmark", []):
                if mark.args[:1] == ("case",):
                    yield from mark.args[1]


def operator_model(case, free):
    model = case.model([helper.make_empty_tensor_value_info(name) for name in case.node.output if name], free)
    inferred = onnx.shape_inference.infer_shapes(model).graph.output
    return case.typed_model(*(out.type.tensor_type.elem_type or TensorProto.FLOAT for out in inferred), free=free)


def onnx_seeds(brief):
    cases = list(operator_cases())
    assert len(cases) > 300
    models = [
        *(parse_model(graph) for graph, _ in FINDINGS.values()),
        *map(parse_model, CONTROL_FLOW),
        parse_model("(float[n] x) => (float y) { y = local.Twice<slope = 0.5>(x) }", functions=FUNCTION),
        *(operator_model(case, free=i % 2 == 0) for i, case in enumerate(cases[:: 9 if brief else 1])),
        *(RandomGraph(seed).model() for seed in range(2 if brief else 40)),
    ]
    return [model.SerializeToString() for model in models if model.ByteSize() <= LARGEST_SEED]


def npy_seeds(brief):
    types = ["?", "i1", ">u2", "<i8", "<f2", ">f4", "<f8", "<U1", ">U3", "S2"]
    for i, (dtype, shape) in enumerate(itertools.product(types, [(), (0, 2), (5,), (2, 3, 2)])):
        file = io.BytesIO()
        np.lib.format.write_array(file, np.ones(shape, dtype, order="CF"[i % 2]), version=(i % 3 + 1, 0))
        yield file.getvalue()


def field(number, payload):
    """Of protobuf, with a length under 128."""
    return bytes([number << 3 | 2, len(payload)]) + payload


def request_seeds(brief):
    """The first byte chooses the transport, as request.cpp says."""
    samples = [
        ("BOOL", [True, False], b"\1\0", field(1, b"\1\0")),
        ("INT8", [-3, 4.0], b"\xfd\4", field(2, b"\3\4")),
        ("UINT64", [2**63, 0], bytes(16), b"\x28\1\x28\2"),
        ("FP16", [0.5, float("nan")], bytes(4), b""),
        ("BF16", [1e30, -1], bytes(4), b""),
        ("FP32", [1e-50, float("-inf")], bytes(8), field(6, bytes(8))),
        ("FP64", [1.5, 2], bytes(16), (b"\x39" + bytes(8)) * 2),
        ("BYTES", ["é\n", ""], b"\1\0\0\0a" + bytes(4), field(8, b"a") * 2),
    ]
    rest = {
        "id": "7",
        "parameters": {
            "timeout": 5,
            "priority": 2,
            "sequence_id": "a",
            "sequence_end": True,
            "other": [None, {"a": 1.5}],
        },
        "outputs": [{"name": "y", "parameters": {"binary_data": False}}],
    }
    infer = b"hPOST /v2/models/m%20/versions/1/infer?a HTTP/1.1\r\n"
    for datatype, data, raw, contents in samples:
        tensor = {"name": "x", "datatype": datatype, "shape": [1, 2]}
        text = json.dumps({"inputs": [tensor | {"data": [data]}]} | rest).encode()
        head = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": len(raw)}}]}).encode()
        yield from (b"j" + text, b"j" + head + b"\0" + raw[1:])
        yield infer + b"Transfer-Encoding: chunked\r\n\r\n%x;a=b\r\n%s\r\n0\r\nA: b\r\n\r\n" % (len(text), text)
        lengths = b"Content-Length: %d\r\nInference-Header-Content-Length: %d" % (len(head + raw), len(head))
        yield infer + lengths + b"\r\n\r\n" + head + raw + b"GET /v2/models/stats HTTP/1.0\r\n\r\n"

        message = field(1, b"m") + field(4, field(1, b"timeout") + field(2, b"\x10\5")) + field(6, field(1, b"y"))
        described = field(1, b"x") + field(2, datatype.encode()) + field(3, b"\1\2")
        yield b"g" + message + field(5, described) + field(7, raw)
        yield b"g" + message + field(5, described + field(5, contents))
    for path in (b"index", b"models/m/load", b"models/m/unload"):
        body = b'{"ready": true, "parameters": {"config": "{}"}}'
        yield b"hPOST /v2/repository/%s HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (path, len(body), body)
    for verb in range(16):
        yield bytes([verb]) + field(1, b"m") + field(2, b"1") + field(3, field(1, b"config"))
    yield from shared_memory_requests()
    yield b"g" + gzip.compress(message + field(5, described) + field(7, raw))
    packed = zlib.compress(text)
    yield infer + b"Content-Encoding: deflate\r\nContent-Length: %d\r\n\r\n%s" % (len(packed), packed)
    for verb, (path, body) in enumerate(TEXT_REQUESTS.items(), start=17):
        yield from (bytes([verb]) + json.dumps(body).encode(), post(path, body))


def post(path, body):
    text = json.dumps(body).encode()
    return b"hPOST %s HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (path.encode(), len(text), text)


def shared_memory_requests():
    span = {"shared_memory_region": "r", "shared_memory_offset": 8, "shared_memory_byte_size": 8}
    tensor = {"name": "x", "datatype": "FP32", "shape": [2], "parameters": span}
    body = {
        "inputs": [tensor],
        "outputs": [{"name": "y", "parameters": span}],
        "parameters": {"binary_data_output": True},
    }
    yield b"j" + json.dumps(body).encode()
    yield post("/v2/systemsharedmemory/region/r/register", {"key": "/k", "offset": 0, "byte_size": 8})
    yield post("/v2/cudasharedmemory/region/r/register", {"raw_handle": {"b64": "YQ=="}, "device_id": 0})
    region = field(4, field(1, b"shared_memory_region") + field(2, field(3, b"r")))
    size = field(4, field(1, b"shared_memory_byte_size") + field(2, b"\x10\x08"))
    starts = field(4, field(1, b"sequence_start") + field(2, b"\x08\1"))
    yield b"g" + starts + field(5, field(1, b"x") + field(2, b"FP32") + field(3, b"\2") + region + size)


# In the order of their verbs.
TEXT_REQUESTS = {
    "/v1/embeddings": {"model": "m", "input": ["é", [1, 2]], "encoding_format": "base64", "dimensions": 2},
    "/v1/completions": {"prompt": "one two", "stop": ["tw", "e t"], "n": 2, "seed": -1, "top_p": 0.5, "echo": False},
    "/v1/chat/completions": {
        "messages": [{"role": "user", "content": [{"type": "text", "text": "hi"}], "name": "a"}],
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_completion_tokens": 5.0,
    },
    "/rerank": {"query": "q", "texts": ["a", "b"], "return_text": True, "truncation_direction": "Left"},
}
