"""One model of each kind, with requests for it and the answers of ONNX Runtime."""

import json
from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnxruntime
from onnx import numpy_helper, parser

from laneway import Pipeline, steps

WIDTH = 96
RANDOM = np.random.default_rng(0)
W = (RANDOM.standard_normal((WIDTH, WIDTH)) / 10).astype(np.float32)


def parse(graph, **constants):
    model = parser.parse_model('<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 2]> model ' + graph)
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    return model.SerializeToString()


def oracle(model, feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds), strict=True))


def rows(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, WIDTH)).astype(np.float32)


@dataclass(frozen=True)
class Kind:
    file: bytes
    needs_host: bool  # it must show the host a value that the device holds
    is_pipeline: bool = False

    def load(self, runtime):
        model = runtime.load(self.file, precision="fp32")
        if not self.is_pipeline:
            return model
        (once,) = steps.model(model, steps.input("x", np.float32, (None, WIDTH)))
        return Pipeline({"y": steps.model(model, steps.softmax(once))[0]})

    def expected(self, x):
        y = oracle(self.file, {"x": x})["y"]
        if not self.is_pipeline:
            return y
        return oracle(self.file, {"x": np.exp(y) / np.exp(y).sum(-1, keepdims=True)})["y"]


def kind(body, needs_host, is_pipeline=False, **constants):
    graph = f"(float[n, {WIDTH}] x) => (float[?, ?] y) {{ a = MatMul(x, w) {body} }}"
    return Kind(parse(graph, w=W, **constants), needs_host, is_pipeline)


KINDS = {
    "straight": kind("y = Tanh(a)", False),
    "branching": kind(
        """first = Gather(x, zero) sum = ReduceSum<keepdims = 0>(first) is_up = Greater(sum, none)
        b = If<then_branch = up () => (float[?, ?] p) { p = MatMul(a, w) },
               else_branch = down () => (float[?, ?] q) { q = Neg(a) }>(is_up)
        y = Add(b, x)""",
        True,
        zero=0,
        none=np.float32(0),
    ),
    "looping": kind(
        """b, all = Loop<body = round (int64 i, bool on, float[?, ?] old)
            => (bool still, float[?, ?] new, float[?, ?] seen) {
            still = Identity(on) c = MatMul(old, w) new = Tanh(c) seen = Neg(new)
        }>(five, true, a)
        most = ReduceMax<keepdims = 0>(all, first)
        y = Add(b, most)""",
        False,
        five=5,
        true=True,
        first=[0],
    ),
    "scanning": kind(
        """start = ReduceSum<keepdims = 0>(a, last)
        total, y = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
            scan_output_directions = [1],
            body = column (float[?] sum, float[?] entry) => (float[?] next, float[?] shown) {
                next = Add(sum, entry) shown = Tanh(next)
            }>(start, a)""",
        False,
        last=[1],
    ),
    "sizes from data": kind(
        """first = Gather(x, zero) is_kept = Greater(first, none) b = Compress<axis = 1>(a, is_kept) y = Tanh(b)""",
        True,
        zero=0,
        none=np.float32(0),
    ),
    "with a region": kind(
        "b = ai.onnx.ml.Binarizer(x) c = Add(a, b) d = ai.onnx.ml.Normalizer(c) y = MatMul(d, w)", True
    ),
    "pipeline": kind("y = Tanh(a)", False, is_pipeline=True),
}


def waits_in(trace, device):
    """A batch that a device without streams runs inside `enqueue` stands for work that nobody waits for."""
    starts = Counter(event["cat"] for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] in "Xb")
    enqueued = starts["enqueue"] if device == "reference" else 0
    return starts["compute"] - enqueued + starts["wait for the device"]
