"""Masks as exporters spell them: each is recognised, and gives what ONNX Runtime gives."""

import re
import subprocess

import binding
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from operator_cases import assert_same, check_model, normal, parse_model, run_oracle

TOKENS = 160  # too many for their positions to fold into a formula by themselves
CONSTANTS = {
    **{name: np.int64(value) for name, value in {"none": 0, "step": 1, "window": 9}.items()},
    **{name: np.int64([value]) for name, value in {"zero": 0, "one": 1, "two": 2, "three": 3}.items()},
    "middle": np.int64([1, 2]),
    "positions": np.arange(TOKENS),
    "triangle": np.tril(np.ones((TOKENS, TOKENS), bool)),
    "nought": np.float32(0),
    "lowest": np.finfo(np.float32).min,
}

FREE_POSITIONS = """
    shape = Shape(k) total = Gather(shape, two) count = Squeeze(total) keys = Range(none, count, step)
    queries = Unsqueeze(keys, one)"""
LOWERED = "padding = Unsqueeze(mask, middle) both = And(seen, padding) bias = Where(both, nought, lowest)"

# Each makes `bias`. Then come the size of the token axes, and how `laneway inspect` describes the keys.
SPELLINGS = {
    "compared positions": (f"{FREE_POSITIONS} seen = LessOrEqual(keys, queries) {LOWERED}", "t", "to 0 padded"),
    "folded positions": (
        f"queries = Unsqueeze(positions, one) seen = GreaterOrEqual(queries, positions) {LOWERED}",
        TOKENS,
        "to 0 padded",
    ),
    "stored triangle": (f"seen = Identity(triangle) {LOWERED}", TOKENS, "to 0 padded"),
    "window": (
        f"{FREE_POSITIONS} apart = Sub(keys, queries) far = Abs(apart) seen = Less(far, window) {LOWERED}",
        "t",
        "from -8 to 8 padded",
    ),
    "assigned slice": (
        f"""{FREE_POSITIONS} seen = LessOrEqual(keys, queries) causal = Where(seen, nought, lowest)
        square = Shape(causal) rows = Expand(queries, square) columns = Expand(keys, square)
        r = Unsqueeze(rows, two) c = Unsqueeze(columns, two) places = Concat<axis = 2>(r, c)
        empty = ConstantOfShape(square) bias = ScatterND(empty, places, causal)""",
        "t",
        "to 0",
    ),
}


def attention(bias, inputs, keys="k", values="v"):
    model = parse_model(
        f"""({inputs}) => (float[b, 2, queries, 16] y) {{
            {bias}
            transposed = Transpose<perm = [0, 1, 3, 2]>({keys}) products = MatMul(q, transposed)
            scores = Add(products, bias) weights = Softmax(scores) y = MatMul(weights, {values})
        }}"""
    )
    read = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(CONSTANTS[n]), n) for n in read & CONSTANTS.keys()
    )
    return model


def spelled(name):
    bias, tokens, _ = SPELLINGS[name]
    return attention(bias, ", ".join(f"float[b, 2, {tokens}, 16] {x}" for x in "qkv") + f", bool[b, {tokens}] mask")


def keys_of(cli, model, folder):
    onnx.save(model, folder / "model.onnx")
    steps = subprocess.run([cli, "inspect", folder / "model.onnx"], capture_output=True, text=True, check=True).stdout
    (keys,) = re.findall(r"attention .* keys=(.*) \{", steps)
    return keys


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_mask_is_recognised(cli, name, tmp_path):
    _, tokens, keys = SPELLINGS[name]
    assert keys_of(cli, spelled(name), tmp_path) == f"{tokens} {keys}"


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_mask_keeps_its_meaning(runtime, name):
    # Padding on the left leaves the first queries nothing to see.
    mask = np.stack([np.arange(TOKENS) < 100, np.arange(TOKENS) >= 30])
    operands = {x: normal(2, 2, TOKENS, 16, seed=x) for x in "qkv"}
    check_model(runtime, spelled(name), operands | {"mask": mask})


def with_a_past():
    """Large enough for its sizes to be guessed. Nothing in it says that the mask is as long as all the keys."""
    filler = " ".join(f"m{i + 1} = Not(m{i})" for i in range(64))
    return attention(
        f"""m0 = Identity(mask) {filler} padding = Unsqueeze(m64, middle) bias = Where(padding, nought, lowest)
        all_k = Concat<axis = 2>(past_k, k) all_v = Concat<axis = 2>(past_v, v)""",
        ", ".join([*(f"float[b, 2, t, 16] {x}" for x in "qkv"), *(f"float[b, 2, p, 16] past_{x}" for x in "kv")])
        + ", bool[b, total] mask",
        "all_k",
        "all_v",
    )


def test_a_mask_is_taken_to_cover_the_past(cli, tmp_path):
    assert keys_of(cli, with_a_past(), tmp_path).endswith("padded")


def test_a_mask_of_another_length_broadcasts_or_is_refused(runtime):
    model = with_a_past()
    loaded = runtime.load(model, precision="fp32")
    operands = {x: normal(2, 2, 5 if "past" in x else 3, 16, seed=x) for x in ("q", "k", "v", "past_k", "past_v")}
    for length in (8, 1, 8):
        feeds = operands | {"mask": np.arange(2 * length).reshape(2, length) % 3 != 2}
        assert_same(loaded.run(feeds), run_oracle(model, feeds))
    with pytest.raises(binding.InvalidInput, match="broadcast"):
        loaded.run(operands | {"mask": np.ones((2, 7), bool)})
