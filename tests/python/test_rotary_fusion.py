"""Rotary embeddings as the epilogue of their projection, in the layouts that decoders have."""

import re

import numpy as np
import pytest
from onnx import numpy_helper
from operator_cases import check_model, normal, parse_model, plan_of

HEADS, HEAD = 3, 16


def attention(by_head, rotated, interleaved, extra_output=""):
    """`by_head` has each head's query, key and value side by side, as GPT-NeoX does."""
    packed, order = (f"{HEADS}, 3", "3, 0, 2, 1, 4") if by_head else (f"3, {HEADS}", "2, 0, 3, 1, 4")
    turn = f"RotaryEmbedding<rotary_embedding_dim = {rotated}, interleaved = {interleaved}>"
    model = parse_model(
        f"""(float[b, s, 24] x, float[b, s, {rotated // 2}] cos, float[b, s, {rotated // 2}] sin)
        => (float y, float[b, h, s, d] keys{extra_output})
        <int64[5] split = {{0, 0, {packed}, {HEAD}}}, int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}> {{
        sums = MatMul(x, weights)
        biased = Add(sums, bias)
        heads = Reshape(biased, split)
        all = Transpose<perm = [{order}]>(heads)
        q = Gather(all, zero)
        k = Gather(all, one)
        v = Gather(all, two)
        queries = {turn}(q, cos, sin)
        keys = {turn}(k, cos, sin)
        y = Attention(queries, keys, v)
    }}""",
        opset=23,
    )
    constants = {"weights": normal(24, 3 * HEADS * HEAD) / np.float32(5), "bias": normal(3 * HEADS * HEAD)}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    return model


def requests(rotated):
    shapes = [(1, 1), (2, 37)]
    return [{"x": normal(*s, 24), "cos": normal(*s, rotated // 2), "sin": normal(*s, rotated // 2)} for s in shapes]


@pytest.mark.parametrize("by_head", [False, True])
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("rotated", [16, 12, 8, 4])
@pytest.mark.parametrize("extra_output", ["", ", float[b, h, s, d] k"], ids=["alone", "beside its input"])
def test_results(runtime, by_head, rotated, interleaved, extra_output):
    check_model(runtime, attention(by_head, rotated, interleaved, extra_output), *requests(rotated))


@pytest.mark.parametrize("by_head", [False, True])
@pytest.mark.parametrize(("rotated", "interleaved"), [(16, 0), (8, 0), (4, 0), (16, 1), (12, 1)])
def test_rotating_takes_no_kernel(cli, tmp_path, by_head, rotated, interleaved):
    printed = plan_of(cli, attention(by_head, rotated, interleaved), tmp_path)
    # The copy makes the output of keys.
    assert re.findall(r"^ +\d+  (\w+)", printed, re.MULTILINE) == ["matmul", "copy", "attention"]


@pytest.mark.parametrize("by_head", [False, True])
@pytest.mark.parametrize("rotated", [16, 8])
def test_queries_and_keys_share_one_rotation(cli, tmp_path, by_head, rotated):
    printed = plan_of(cli, attention(by_head, rotated, interleaved=0), tmp_path)
    # Four products and a sign.
    assert re.search(r" matmul .*\{(.*)\}", printed)[1].split().count("mul") == 5
