"""torch.export writes a formula for each size, where older exporters read a shape."""

import re

import binding
import numpy as np
import pytest
from onnx import numpy_helper
from operator_cases import assert_same, check_model, normal, parse_model, plan_of, run_oracle

CONSTANTS = {
    **{name: np.int64([value]) for name, value in {"one": 1, "two": 2, "three": 3, "rest": -1, "head": 8}.items()},
    **{name: np.int64(value) for name, value in {"none": 0, "step": 1}.items()},
    "filters": normal(16, 4, 3),
    "nought": np.float32(0),
    "lowest": np.finfo(np.float32).min,
}

# Only a large graph has its sizes guessed.
FILLER = "x0 = Identity(x) " + " ".join(f"x{i + 1} = Neg(x{i})" for i in range(64))
FRAMES = """batch = Shape<end = 1>(x) samples = Shape<start = 2>(x) inner = Sub(samples, three)
    steps = Div(inner, two) frames = Add(steps, one)"""
COUNTS = {
    "frames": "length = Identity(frames)",
    "a quotient of products": "all = Mul(frames, batch) wide = Mul(all, frames) length = Div(wide, all)",
}


def large_model(signature, body):
    model = parse_model(f"{signature} {{ {FILLER} {FRAMES} {body} }}")
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in CONSTANTS.items() if name in used)
    return model


def encoder(count):
    return large_model(
        "(float[b, 4, n] x) => (float[b, 2, t, 8] y)",
        f"""{COUNTS[count]} features = Conv<strides = [2]>(x64, filters) tokens = Transpose<perm = [0, 2, 1]>(features)
        split = Concat<axis = 0>(batch, length, rest, head) heads = Reshape<allowzero = 1>(tokens, split)
        q = Transpose<perm = [0, 2, 1, 3]>(heads) k = Transpose<perm = [0, 2, 3, 1]>(heads)
        limit = Squeeze(length) positions = Range(none, limit, step) seen = GreaterOrEqual(positions, none)
        square = Concat<axis = 0>(batch, one, length, length) mask = Expand(seen, square)
        bias = Where(mask, nought, lowest) products = MatMul(q, k) scores = Add(products, bias)
        weights = Softmax(scores) y = MatMul(weights, q)""",
    )


@pytest.mark.parametrize("count", COUNTS)
def test_results(runtime, count):
    check_model(runtime, encoder(count), *({"x": normal(b, 4, n) / 4} for b, n in [(2, 40), (1, 41), (3, 3)]))


@pytest.mark.parametrize("count", COUNTS)
def test_attention_is_fused_in_one_stage(cli, tmp_path, count):
    printed = plan_of(cli, encoder(count), tmp_path)
    assert "The engine runs the whole model" in printed
    assert re.findall(r"^ +\d+  (attention|matmul)", printed, re.MULTILINE) == ["attention"]


@pytest.mark.parametrize("operator", ["Div", "Mod", "Mod<fmod = 1>"])
def test_a_negative_dividend_keeps_its_meaning(runtime, operator):
    model = large_model("(float[b, 4, n] x) => (int64[1] y, float[b, 4, n] x64)", f"y = {operator}(inner, two)")
    loaded = runtime.load(model)
    for samples in (8, 2, 0, 3, 6):
        feeds = {"x": normal(1, 4, samples)}
        assert_same(loaded.run(feeds), run_oracle(model, feeds))


def test_sizes_that_agree_only_when_large_are_told_apart(runtime):
    model = large_model(
        "(float[b, 4, n] x) => (float[b, 4, m] y)",
        "least = Max(samples, head) shape = Concat<axis = 0>(batch, rest, least) y = Reshape(x64, shape)",
    )
    loaded = runtime.load(model)
    for samples in (9, 2, 4, 20):
        feeds = {"x": normal(2, 4, samples)}
        assert_same(loaded.run(feeds), run_oracle(model, feeds))
    with pytest.raises(binding.InvalidInput):
        loaded.run({"x": normal(2, 4, 3)})
