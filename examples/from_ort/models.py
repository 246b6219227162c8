"""Small models with seeded weights, so that the examples need no download."""

import numpy as np
import onnx

WIDTH = 128


def _build(text: str, seed: int, **weights: tuple[int, ...]) -> bytes:
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + text)
    random = np.random.default_rng(seed)
    for name, shape in weights.items():
        values = random.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return bytes(model.SerializeToString())


def encoder(seed: int = 0) -> bytes:
    """Two dense layers over a sequence of tokens."""
    text = f"""encoder (float[batch, length, {WIDTH}] tokens) => (float[batch, length, {WIDTH}] encoded) {{
        product = MatMul(tokens, first)
        hidden = Relu(product)
        encoded = MatMul(hidden, second)
    }}"""
    return _build(text, seed, first=(WIDTH, WIDTH), second=(WIDTH, WIDTH))


def detector() -> bytes:
    """A score for each cell of 32 by 32 pixels."""
    text = """detector (float[batch, 3, height, width] frame) => (float[batch, 1, rows, columns] scores) {
        scores = Conv<strides = [32, 32]>(frame, filter)
    }"""
    return _build(text, 1, filter=(1, 3, 32, 32))


def classifier() -> bytes:
    """Ten scores for each crop of 32 by 32 pixels."""
    text = """classifier (float[batch, 3, 32, 32] crops) => (float[batch, 10] scores) {
        features = Conv(crops, filter)
        scores = Flatten(features)
    }"""
    return _build(text, 2, filter=(10, 3, 32, 32))
