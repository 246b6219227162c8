"""Quantised operators against ONNX Runtime's CPU provider, and integer products against NumPy."""

import re
import subprocess
from functools import partial
from types import SimpleNamespace

import binding
import numpy as np
import onnx
import pytest
from model_checks import assert_agrees
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from operator_cases import (
    Case,
    check_model,
    declare,
    each_case,
    fixed,
    flags,
    floats,
    integers,
    make_model,
    normal,
    parse_model,
    run_oracle,
    uniform,
)

MS = "com.microsoft."
X = normal(2, 6, 5)


def u8(*shape, seed=0):
    return integers(0, 256, *shape, dtype=np.uint8, seed=seed)


def i8(*shape, seed=0):
    """Of 7 bits: without VNNI, the oracle's sums of uint8 by int8 would saturate."""
    return integers(-64, 64, *shape, dtype=np.int8, seed=seed)


def scales(*shape):
    return uniform(0.01, 0.03, *shape)


def grid(scale, zero, dtype=np.uint8):
    return floats(scale), fixed(zero, dtype)


def biases(count):
    return fixed(integers(-9000, 9000, count, dtype=np.int32))


@each_case(
    Case("QuantizeLinear", X, floats(0.01), opset=10),
    Case("QuantizeLinear", np.arange(-300, 300, dtype=np.float32), *grid(2, -3, np.int8)),
    Case("QuantizeLinear", X, scales(6), u8(6)),
    Case("QuantizeLinear", normal(7), *grid([0.02], [100])),
    Case("QuantizeLinear", X, fixed(scales(5)), fixed(i8(5)), axis=-1),
    Case("QuantizeLinear", X, scales(2, 2, 5), u8(2, 2, 5), axis=1, block_size=4),
    Case("QuantizeLinear", X, floats(1e-4), output_dtype=TensorProto.INT16),
    Case(MS + "QuantizeLinear", X, *grid(1e-4, 30000, np.uint16)),
    Case("DequantizeLinear", u8(3, 5), *grid(0.1, 131), opset=10),
    Case("DequantizeLinear", i8(2, 6, 5), scales(2), i8(2), axis=0),
    Case("DequantizeLinear", integers(-(10**9), 10**9, 6, dtype=np.int32), scales(6), axis=0),
    Case("DequantizeLinear", u8(2, 6, 5), scales(2, 6, 3), u8(2, 6, 3), axis=2, block_size=2),
    Case("DequantizeLinear", u8(3, 5), fixed(0.1, np.float16)),
    *(Case("DynamicQuantizeLinear", x, outputs=3) for x in [X, abs(X), -abs(X), X * 0, normal(9), normal()]),
    Case("MatMulInteger", u8(2, 3, 40), fixed(i8(40, 5)), u8(), fixed(i8(5))),
    Case("MatMulInteger", u8(2, 3, 4, 300), u8(3, 300, 5), u8(), u8(seed=1)),
    Case("MatMulInteger", u8(3, 700), fixed(u8(700, 5))),
    Case("MatMulInteger", u8(2, 3, 1100), u8(1100, 5), u8(), u8(5)),
    Case("MatMulInteger", u8(9), u8(9, 4), u8()),
    Case("MatMulInteger", u8(4, 9), u8(9)),
    Case("ConvInteger", u8(2, 3, 7, 6), fixed(u8(4, 3, 3, 3)), u8(), fixed(u8()), pads=[1, 0, 2, 1], strides=[2, 1]),
    Case("ConvInteger", u8(1, 140, 5, 4), fixed(u8(4, 70, 3, 3)), u8(), group=2, auto_pad="SAME_UPPER"),
    Case("ConvInteger", u8(2, 4, 7, 6), fixed(u8(4, 1, 3, 3)), u8(), group=4, pads=[1] * 4),
    Case("ConvInteger", u8(2, 40, 9), u8(3, 40, 7), kernel_shape=[7], pads=[3, 3]),
    Case("ConvInteger", u8(1, 2, 25, 25), fixed(u8(2, 2, 24, 24))),
    Case(MS + "DynamicQuantizeMatMul", X, fixed(i8(5, 4)), fixed(scales(4)), fixed(i8(4)), fixed(normal(4))),
    Case(MS + "MatMulIntegerToFloat", u8(2, 3, 9), fixed(u8(9, 4)), scales(), scales(4), u8(), u8(4), normal(4)),
    Case(
        MS + "QGemm", u8(9, 3), *grid(0.1, 9), fixed(i8(9, 4)), *grid(0.2, 0, np.int8), biases(4), transA=1, alpha=2.0
    ),
    Case(
        MS + "QAttention",
        *(u8(2, 5, 16), fixed(i8(16, 48)), fixed(normal(48)), floats(0.01), floats(0.005)),
        *(np.array([3, 5], np.int32), fixed(128, np.uint8), fixed(0, np.int8)),
        num_heads=2,
    ),
)
def test_as_the_oracle(runtime, case, free):
    case.check(runtime, free)


IMAGES, OUT = (u8(2, 4, 7, 6), *grid(0.02, 120)), grid(0.03, 110)
FILTERS = fixed(i8(6, 4, 3, 3)), fixed(scales(6) / 4), fixed(np.zeros(6, np.int8))


@each_case(
    Case("QLinearMatMul", *IMAGES, fixed(u8(6, 3)), *grid(0.004, 130), *OUT, opset=10),
    Case("QLinearMatMul", *IMAGES, fixed(i8(6, 3)), fixed(scales(3)), fixed(i8(3)), *OUT),
    Case(
        "QLinearMatMul", i8(3, 9), *grid(0.02, 3, np.int8), i8(9, 4), *grid(0.02, 0, np.int8), *grid(0.1, -9, np.int8)
    ),
    Case("QLinearConv", *IMAGES, *FILTERS, *OUT, biases(6), pads=[1] * 4, strides=[1, 2]),
    Case("QLinearConv", *IMAGES, fixed(u8(4, 1, 3, 3)), *grid(0.003, 128), *OUT, group=4, dilations=[2, 1]),
    Case(MS + "QLinearConv", u8(2, 7, 6, 4), *IMAGES[1:], *FILTERS, *OUT, biases(6), channels_last=1),
    Case(MS + "QGemm", u8(3, 9), *IMAGES[1:], fixed(i8(6, 9)), *FILTERS[1:], biases(6), *OUT, transB=1),
    *(Case(MS + op, *IMAGES, u8(4, 1, 1), *grid(0.01, 99), *OUT) for op in ["QLinearAdd", "QLinearMul"]),
    *(Case("Resize", x, None, None, fixed([1, 2, 9, 5]), mode="linear") for x in [u8(1, 2, 4, 7), i8(1, 2, 4, 7)]),
    Case(MS + "QLinearSigmoid", *IMAGES, *grid(1 / 256, 0)),
    Case(MS + "QLinearLeakyRelu", *IMAGES, *OUT, alpha=0.2),
    Case(MS + "QLinearGlobalAveragePool", *IMAGES, *grid(0.004, 100), channels_last=0),
    Case(MS + "QLinearGlobalAveragePool", *IMAGES, *grid(0.004, 100), channels_last=1),
    Case(MS + "QLinearAveragePool", *IMAGES, *OUT, kernel_shape=[3, 2], pads=[1, 0, 1, 0], strides=[2, 2]),
    Case(MS + "QLinearConcat", *OUT, *IMAGES, u8(2, 3, 7, 6), *grid(0.05, 7), axis=1),
    Case(MS + "QLinearWhere", flags(7, 6), *IMAGES, u8(6), *grid(0.05, 7), *OUT),
    *(Case(MS + "QLinearSoftmax", *IMAGES, *grid(1 / 256, 0), axis=2).with_attribute("opset", v) for v in (12, 13)),
)
def test_within_one_step(runtime, case, free):
    case.check(runtime, free, steps=1)


@pytest.mark.parametrize("precision", ["default", "fp32", "fp16", "bf16"])
@pytest.mark.parametrize("weights_vary", [False, True], ids=["constant", "input"])
def test_sums_past_what_float32_holds_are_exact(runtime, precision, weights_vary):
    x, w = integers(250, 256, 5, 2052, dtype=np.uint8), integers(-128, -120, 2052, 8, dtype=np.int8)
    expected = x.astype(np.int64) @ (w.astype(np.int64) - 127)
    assert (expected.astype(np.float32) != expected).any()
    operand, zero = (lambda array: array) if weights_vary else fixed, fixed(127, np.int8)
    filters = np.ascontiguousarray(w.T).reshape(8, 228, 3, 3)
    for case, free in [
        (Case("MatMulInteger", x, operand(w), None, zero), True),
        (Case("ConvInteger", x.reshape(5, 228, 3, 3), operand(filters), None, zero), False),
    ]:
        outputs = runtime.load(case.typed_model(TensorProto.INT32, free=free), precision=precision).run(case.feeds)
        np.testing.assert_array_equal(outputs["y0"].reshape(5, 8), expected)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_sums_are_not_stored_in_16_bits(runtime, precision):
    """Two kernels read the unscaled sums, so they are stored."""
    model = parse_model("""(uint8[4, 64] x, uint8[64, 8] w) => (float[4, 8] y, float[4, 8] z) {
        sums = MatMulInteger(x, w)
        real = Cast<to = 1>(sums)
        y = LpNormalization(real)
        z = LpNormalization<axis = 0>(real)
    }""")
    feeds = {"x": u8(4, 64), "w": u8(64, 8)}
    sums = feeds["x"].astype(np.float64) @ feeds["w"]
    expected = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    np.testing.assert_allclose(runtime.load(model, precision=precision).run(feeds)["y"], expected, 1e-5)


def test_scales_that_do_not_fit_their_axis_are_refused(runtime):
    case = Case("DequantizeLinear", u8(2, 6), scales(5))
    with pytest.raises(binding.InvalidModel, match="the scale has size 5; expected 6"):
        runtime.load(case.typed_model(TensorProto.FLOAT))


def qdq_model(operator, x, weights, axis, weights_only=False, **attributes):
    constants = {
        "w": weights,
        "w_scale": scales(weights.shape[axis]),
        "w_zero": np.full(weights.shape[axis], 0 if weights.dtype == np.int8 else 121, weights.dtype),
        "scale": np.float32(0.02),
        "zero": np.uint8(131),
    }
    nodes = [helper.make_node("DequantizeLinear", ["w", "w_scale", "w_zero"], ["real_w"], axis=axis)]
    if not weights_only:
        nodes.append(helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["steps"]))
        nodes.append(helper.make_node("DequantizeLinear", ["steps", "scale", "zero"], ["real_x"]))
    operands = ["x" if weights_only else "real_x", "real_w"]
    nodes.append(helper.make_node(operator, operands[:: -1 if operator == "Gather" else 1], ["y"], **attributes))
    initializers = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    return make_model(nodes, [declare("x", x)], [helper.make_tensor_value_info("y", 1, None)], initializers)


@pytest.mark.parametrize(
    ("operator", "x", "weights", "axis", "options", "kernel"),
    [
        ("MatMul", normal(2, 3, 256), i8(256, 256), 1, {}, "matmul    uint8"),
        ("Gemm", normal(3, 256), u8(256, 256), 0, {"transB": 1}, "matmul    uint8"),
        ("Conv", normal(2, 64, 5, 4), u8(64, 64, 4, 4), 0, {"pads": [1, 2, 2, 1]}, "conv      uint8"),
        ("Conv", normal(1, 4096, 4, 4), i8(4096, 1, 4, 4), 0, {"pads": [1] * 4, "group": 4096}, "rows"),
        # A scale for each term of a sum cannot be taken out of it.
        ("MatMul", normal(3, 256), i8(256, 256), 0, {}, "matmul    float32"),
        ("MatMul", normal(3, 256), i8(256, 256), 1, {"weights_only": True}, "matmul    float32"),
        ("Gather", integers(0, 256, 3, 5), u8(256, 256), 0, {"weights_only": True}, "1 kernels"),
    ],
)
def test_dequantised_weights_stay_in_8_bits(runtime, cli, tmp_path, operator, x, weights, axis, options, kernel):
    model = qdq_model(operator, x, weights, axis, **options)
    assert_agrees(runtime.load(model, precision="fp32").run({"x": x}), {"y": run_oracle(model, {"x": x})[0]}, 1e-5)
    onnx.save(model, tmp_path / "model.onnx")
    plan = subprocess.run([cli, "inspect", tmp_path / "model.onnx"], capture_output=True, text=True, check=True).stdout
    assert kernel in plan
    assert weights.nbytes <= 1024 * int(re.search(r"(\d+) KiB of weights", plan)[1]) < 2 * weights.nbytes


def attention_block(biases):
    """A norm, attention whose values are wider than its keys, and a residual."""
    widths = {"q": 32, "k": 32, "v": 48}
    lines = [
        f"p{name} = MatMul(n, w{name})\n"
        + (f"r{name} = Add(b{name}, p{name})\n" if name in biases else f"r{name} = Identity(p{name})\n")
        + f"s{name} = Reshape(r{name}, heads)\n"
        + f"{name} = Transpose<perm = {[0, 2, 3, 1] if name == 'k' else [0, 2, 1, 3]}>(s{name})\n"
        for name in widths
    ]
    model = parse_model(
        f"""(float[batch, tokens, 48] x) => (float[batch, tokens, 48] y)
        <int64[4] heads = {{0, 0, 2, -1}}, int64[3] joined = {{0, 0, -1}}> {{
            n = LayerNormalization(x, gain)
            {"".join(lines)}
            scores = MatMul(q, k)
            chances = Softmax(scores)
            mixed = MatMul(chances, v)
            apart = Transpose<perm = [0, 2, 1, 3]>(mixed)
            together = Reshape(apart, joined)
            y = Add(together, n)
        }}"""
    )
    draws = np.random.default_rng(0)
    weights = {f"w{name}": draws.normal(0, 0.05 * (i + 1), (48, widths[name])) for i, name in enumerate(widths)}
    weights |= {f"b{name}": draws.normal(0, 1, widths[name]) for name in biases} | {"gain": draws.uniform(1, 2, 48)}
    model.graph.initializer.extend(numpy_helper.from_array(w.astype(np.float32), name) for name, w in weights.items())
    del model.opset_import[1]
    for node in model.graph.node:
        node.name = node.output[0]
    return model


@pytest.mark.parametrize("biases", ["qkv", "qv", "k", ""])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", ["dynamic", "static", "requantised"])
def test_quantised_projections_of_attention_are_one_product(runtime, cli, tmp_path, form, per_channel, biases):
    requests = [{"x": normal(2, 7, 48)}, {"x": 3 * normal(1, 20, 48) ** 2}]
    path = tmp_path / "model.onnx"
    onnx.save(attention_block(biases), path)
    options = {"per_channel": per_channel, "reduce_range": True, "nodes_to_quantize": ["pq", "pk", "pv"]}
    if form == "dynamic":
        quantization.quantize_dynamic(path, path, **options)
    else:
        reader = SimpleNamespace(get_next=partial(next, iter(requests), None))
        extra = {"OpTypesToExcludeOutputQuantization": ["MatMul"] if form == "static" else []}
        quantization.quantize_static(
            path, path, reader, op_types_to_quantize=["MatMul"], extra_options=extra, **options
        )
    check_model(runtime, onnx.load(path), *requests)
    plan = subprocess.run([cli, "inspect", path], capture_output=True, text=True, check=True).stdout
    assert re.findall(r"matmul +u?int8 \S+ n=(\d+)", plan) == ["112"]
    assert len(re.findall(r"^ +\d+  ", plan, re.M)) == (7 if form == "dynamic" else 4), plan


def quantized_statically(model, requests, path, **options):
    onnx.save(model, path)
    reader = SimpleNamespace(get_next=partial(next, iter(requests), None))
    quantization.quantize_static(path, path, reader, reduce_range=True, **options)
    return onnx.load(path)


def steps_of(cli, path):
    plan = subprocess.run([cli, "inspect", path], capture_output=True, text=True, check=True).stdout
    return re.findall(r"^ +\d+  (.*)", plan, re.M)


def assert_agrees_but_for_ties(runtime, model, feeds):
    """A sum that is rounded the other way moves a few results by a step."""
    (expected,), actual = run_oracle(model, feeds), runtime.load(model).run(feeds)["y"]
    assert np.linalg.norm(actual - expected) < 3e-3 * np.linalg.norm(expected)


FORMS = [
    {"quant_format": form, "activation_type": kind}
    for form, kind in [
        (quantization.QuantFormat.QDQ, quantization.QuantType.QInt8),
        (quantization.QuantFormat.QDQ, quantization.QuantType.QUInt8),
        (quantization.QuantFormat.QOperator, quantization.QuantType.QUInt8),
    ]
]


@pytest.mark.parametrize("form", FORMS)
def test_attention_with_a_quantised_softmax_is_one_kernel(runtime, cli, tmp_path, form):
    requests = [{"x": normal(2, 7, 48)}, {"x": normal(1, 150, 48)}, {"x": normal(3, 300, 48)}]
    model = quantized_statically(attention_block(""), requests, tmp_path / "model.onnx", **form)
    for feeds in requests:
        assert_agrees_but_for_ties(runtime, model, feeds)
    steps = steps_of(cli, tmp_path / "model.onnx")
    assert sum(step.startswith("attention") and " quantised" in step for step in steps) == 1, steps
    assert not any(step.startswith("matmul    float") for step in steps), steps


@pytest.mark.parametrize("form", FORMS)
def test_splits_pools_and_concatenations_move_bytes(runtime, cli, tmp_path, form):
    model = parse_model("""(float[n, 32, h, w] x) => (float[n, 32, ?, ?] y) <int64[2] halves = {16, 16}> {
        c = Conv(x, first) a, b = Split<axis = 1>(c, halves)
        inner = Conv<pads = [1, 1, 1, 1]>(b, second) sum = Add(b, inner)
        pooled = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(sum)
        joined = Concat<axis = 1>(a, b, sum, pooled) y = Conv<pads = [2, 0, 1, 2], strides = [2, 1]>(joined, last) }""")
    shapes = {"first": (32, 32, 1, 1), "second": (16, 16, 3, 3), "last": (32, 64, 3, 3)}
    model.graph.initializer.extend(numpy_helper.from_array(normal(*shape) / 8, name) for name, shape in shapes.items())
    del model.opset_import[1]
    requests = [{"x": 1 + normal(2, 32, 9, 11)}, {"x": 1 + normal(1, 32, 1, 2)}]
    model = quantized_statically(model, requests, tmp_path / "model.onnx", **form)
    for feeds in requests:
        assert_agrees_but_for_ties(runtime, model, feeds)
    steps = steps_of(cli, tmp_path / "model.onnx")
    assert [step.split()[0] for step in steps] == ["map", "matmul", "conv", "rows", "conv", "map"], steps
    assert "mul" not in steps[3] or "reduce_max cast" in steps[3], steps
