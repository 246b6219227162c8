"""Small models for the drop-ins' tests. Their values are small whole numbers, so every device gives the same bits."""

import numpy as np
import onnx

CUDA = "CUDAExecutionProvider"
CPU = "CPUExecutionProvider"

_SCORER = """
    <ir_version: 8, opset_import: ["" : 17], producer_name: "tests", domain: "org.example", model_version: 3,
     doc_string: "adds a row to a product", metadata_props: ["labels": "cat,dog"]>
    scorer (float[batch, 3] x, int64[batch] ids) => (float[batch, 2] y, float[batch, 2] product)
    <float[3, 2] weights = {1, 0, 2, 0, 3, 1}, float[2, 2] table = {5, 6, 7, 8}> {
        product = MatMul(x, weights)
        rows = Gather(table, ids)
        %s
    }"""


def parse(text):
    if not text.lstrip().startswith("<"):
        text = '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 3]>' + text
    return onnx.parser.parse_model(text).SerializeToString()


SCORER = parse(_SCORER % "y = Add(product, rows)")

# The same results, through an operator that the engine lacks.
REFUSED_SCORER = parse(
    _SCORER
    % """pair = SequenceConstruct(product, rows)
        stacked = ConcatFromSequence<axis = 0, new_axis = 1>(pair)
        first = Constant<value = int64[1] {0}>()
        y = ReduceSum<keepdims = 0>(stacked, first)"""
)


def feed(seed=0, batch=2):
    random = np.random.default_rng(seed)
    return {"x": random.integers(0, 30, (batch, 3)).astype(np.float32), "ids": random.integers(0, 2, batch)}


def expected(inputs):
    """The scorer's y and product."""
    product = np.asarray(inputs["x"], np.float32) @ np.float32([[1, 0], [2, 0], [3, 1]])
    return [product + np.float32([[5, 6], [7, 8]])[inputs["ids"]], product]


def assert_same(results, wanted):
    assert len(results) == len(wanted)
    for result, other in zip(results, wanted, strict=True):
        np.testing.assert_array_equal(result, other, strict=True)


def wide(seed):
    """4 MiB of weights, which differ with the seed."""
    model = onnx.load_from_string(parse("wide (float[batch, 1024] x) => (float[batch, 1024] y) { y = MatMul(x, w) }"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full((1024, 1024), seed, np.float32), "w"))
    return model.SerializeToString()
