"""QuantizeLinear and DequantizeLinear with 8-bit floats and integers of 4 and 2 bits, against ONNX's reference."""

import re

import numpy as np
import onnx
import onnx.reference
import pytest
from onnx import TensorProto, helper, numpy_helper
from operator_cases import normal, parse_model, plan_of, run_oracle

FLOATS = [TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E4M3FNUZ, TensorProto.FLOAT8E5M2, TensorProto.FLOAT8E5M2FNUZ]
RANGES = {TensorProto.INT4: (-8, 8), TensorProto.UINT4: (0, 16), TensorProto.INT2: (-2, 2), TensorProto.UINT2: (0, 4)}


def narrow(values, kind):
    return np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(kind))


def every_code(kind):
    return np.arange(256, dtype=np.uint8).view(helper.tensor_dtype_to_np_dtype(kind))


def model_of(graph, opset=25, **constants):
    model = parse_model(graph, opset)
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    return model


def check(runtime, model, exactly=True, **feeds):
    (expected,) = onnx.reference.ReferenceEvaluator(model).run(None, feeds)
    actual = runtime.load(model.SerializeToString(), fallback="off", precision="fp32").run(feeds)["y"]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=0 if exactly else 1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("kind", FLOATS)
def test_every_code_of_a_float_is_read(runtime, kind):
    graph = "(float[n] x) => (float[n] y) { y = DequantizeLinear<axis = 0>(w, x) }"
    check(runtime, model_of(graph, w=every_code(kind)), x=np.full(256, 0.5, np.float32))


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("kind", FLOATS)
def test_floats_round_to_even_and_saturate(runtime, kind, saturate):
    grid = np.float32(every_code(kind))
    grid = np.sort(grid[np.isfinite(grid)])
    ties = (grid[1:] + grid[:-1]) / 2
    beyond = grid[-1] * np.float32([1.01, 1.2, -1.2, 1e30, np.inf, -np.inf, np.nan])
    x = 2 * np.concatenate([grid, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), beyond])
    graph = f"""(float[n] x) => (float[n] y) <float s = {{2}}> {{
        q = QuantizeLinear<saturate = {saturate}>(x, s, z) y = DequantizeLinear(q, s, z) }}"""
    check(runtime, model_of(graph, z=narrow(0, kind)), x=x)


@pytest.mark.parametrize("kind", RANGES)
@pytest.mark.parametrize(("shape", "attributes"), [((), ""), ((7,), "<axis = 1>"), ((5, 3), "<block_size = 3>")])
def test_integers_round_and_saturate(runtime, kind, shape, attributes):
    draws = np.random.default_rng(0)
    graph = f"""(float[5, 7] x) => (float[5, 7] y) {{
        q = QuantizeLinear{attributes}(x, s, z) y = DequantizeLinear{attributes}(q, s, z) }}"""
    grid = {
        "s": np.float32(2.0 ** draws.integers(-2, 1, shape)),
        "z": narrow(draws.integers(*RANGES[kind], shape), kind),
    }
    check(runtime, model_of(graph, **grid), x=np.round(normal(5, 7) * 16) / 8)


@pytest.mark.parametrize("has_zero", [False, True])
@pytest.mark.parametrize("kind", RANGES)
@pytest.mark.parametrize(("axis", "depth"), [(0, 256), (1, 200)])
def test_weights_in_blocks_stay_packed_and_take_one_kernel(runtime, cli, tmp_path, kind, has_zero, axis, depth):
    draws, blocks = np.random.default_rng(0), -(-depth // 32)
    constants = {
        "w": narrow(draws.integers(*RANGES[kind], (depth, 257)), kind),
        "s": np.float32(draws.uniform(0.1, 1, (blocks, 257))),
        **({"z": narrow(draws.integers(*RANGES[kind], (blocks, 257)), kind)} if has_zero else {}),
    }
    graph = f"""(float[n, {depth}] x) => (float[n, 257] y) {{
        real = DequantizeLinear<axis = {axis}, block_size = 32>({", ".join(constants)})
        y = Gemm<transB = {axis}>(x, real) }}"""
    model = model_of(graph, **{name: x.T if axis else x for name, x in constants.items()})
    check(runtime, model, exactly=False, x=normal(3, depth))
    plan = plan_of(cli, model, tmp_path)
    assert re.search(r"\b1 kernel", plan)
    assert 1024 * int(re.search(r"(\d+) KiB of weights", plan)[1]) < depth * 257


@pytest.mark.parametrize("kind", [TensorProto.FLOAT8E4M3FN, TensorProto.INT4])
def test_a_gather_widens_only_its_rows(runtime, cli, tmp_path, kind):
    graph = "(int64[n] x) => (float[n, 33] y) { t = DequantizeLinear<axis = 0>(w, s) y = Gather(t, x) }"
    model = model_of(graph, w=narrow(np.round(normal(999, 33)), kind), s=normal(999))
    check(runtime, model, x=np.int64([998, 0, 5]))
    assert re.search(r"\b1 kernel", plan_of(cli, model, tmp_path))


@pytest.mark.parametrize(
    "rest",
    [
        "m = Transpose(q) y = DequantizeLinear(m, s, z)",
        "a = DequantizeLinear(q, s, z) b = Cast<to = 1>(q) y = Add(a, b)",
        "u = Det(r) v = Abs(u) y = DequantizeLinear(q, v, z)",
    ],
)
def test_codes_reach_other_operators_and_later_stages(runtime, rest):
    graph = (
        f"(float[3, 3] x) => (float[3, 3] y) <float s = {{0.25}}> {{ r = Neg(x) q = QuantizeLinear(r, s, z) {rest} }}"
    )
    model, feeds = model_of(graph, 21, z=narrow(0, TensorProto.FLOAT8E4M3FN)), {"x": normal(3, 3)}
    actual = runtime.load(model.SerializeToString(), fallback="on").run(feeds)
    np.testing.assert_allclose(actual["y"], run_oracle(model, feeds)[0], rtol=1e-5)


@pytest.mark.parametrize("precision", ["fp32", "default"])
@pytest.mark.parametrize(
    ("product", "x", "weights", "axis", "kernel"),
    [
        ("MatMul", (3, 70, 1040), (1040, 136), 1, "matmul"),
        ("Gemm<transB = 1>", (1, 77), (90, 77), 0, "matmul"),
        ("Conv<pads = [1, 1, 1, 1]>", (2, 48, 9, 7), (40, 48, 3, 3), 0, "conv"),
        ("Conv<group = 4>", (1, 32, 6, 6), (32, 8, 3, 3), 0, "conv"),
        ("Conv<group = 8>", (1, 8, 6, 6), (8, 1, 3, 3), 0, None),
    ],
)
def test_products_of_fp8_take_its_codes(runtime, cli, tmp_path, product, x, weights, axis, kernel, precision):
    kind = TensorProto.FLOAT8E4M3FN
    graph = f"""(float{list(x)} x) => (float[{", ".join("?" * len(x))}] y) <float s = {{0.03}}> {{
        q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z)
        b = DequantizeLinear<axis = {axis}>(w, scales) y = {product}(a, b) }}"""
    scales = np.linspace(0.01, 0.02, weights[axis], dtype=np.float32)
    model = model_of(graph, w=narrow(40 * normal(*weights), kind), z=narrow(0, kind), scales=scales)
    (expected,) = onnx.reference.ReferenceEvaluator(model).run(None, {"x": normal(*x)})
    actual = runtime.load(model.SerializeToString(), fallback="off", precision=precision).run({"x": normal(*x)})["y"]
    # FP8's tensor cores keep 14 bits over a stage.
    np.testing.assert_allclose(actual, expected, rtol=0, atol=5e-4 * np.abs(expected).max())
    assert re.findall(r"(\w+) +float8_e4m3fn", plan_of(cli, model, tmp_path)) == ([kernel] if kernel else [])


@pytest.mark.parametrize("kind", [TensorProto.INT4, TensorProto.UINT4])
@pytest.mark.parametrize(("zeros", "gathered", "blocked"), [("", 0, 1), (", z", 0, 1), (", z", 1, 0)])
def test_a_table_of_4_bits_is_gathered_in_blocks(runtime, kind, zeros, gathered, blocked):
    draws, blocks = np.random.default_rng(0), ((45, 3) if blocked else (2, 70))
    graph = f"""(int64[n] i) => (float[?, ?] y) {{ y = com.microsoft.GatherBlockQuantized
        <gather_axis = {gathered}, quantize_axis = {blocked}, block_size = 32>(w, i, s{zeros}) }}"""
    codes = {
        name: narrow(draws.integers(*RANGES[kind], shape), kind) for name, shape in (("w", (45, 70)), ("z", blocks))
    }
    model, feeds = model_of(graph, 21, s=normal(*blocks), **codes), {"i": np.int64([3, -1, 44, 0])}
    actual = runtime.load(model.SerializeToString(), fallback="off").run(feeds)["y"]
    np.testing.assert_array_equal(actual, run_oracle(model, feeds)[0])
