"""Layers that have kernels or rewrites of their own at awkward shapes, against ONNX Runtime's CPU provider."""

import io
import subprocess

import binding
import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, numpy_helper
from operator_cases import Case, assert_same, each_case, fixed, flags, integers, normal, parse_model, run_oracle

MS = "com.microsoft."
VOLUME = normal(2, 4, 5, 6, 7)
DEEP = normal(2, 17, 5, 4, 6)
BYTES = integers(0, 99, 1, 2, 4, 4, 4, dtype=np.uint8)


@each_case(
    Case("Conv", VOLUME, fixed(normal(6, 4, 3, 3, 3)), fixed(normal(6)), pads=[1] * 6),
    Case("Conv", VOLUME, fixed(normal(6, 2, 2, 1, 3)), group=2, strides=[2, 1, 2], dilations=[2, 1, 1]),
    Case("Conv", VOLUME, fixed(normal(3, 4, 1, 1, 1)), pads=[2, 0, 0, 1, 0, 0]),
    Case("Conv", VOLUME, fixed(normal(4, 4, 3, 2, 3)), fixed(normal(4)), pads=[3, 1, 1, 1, 0, 1], dilations=[2, 1, 1]),
    Case("Conv", DEEP, fixed(normal(6, 17, 3, 3, 3)), fixed(normal(6)), pads=[1] * 6),
    Case("Conv", DEEP, fixed(normal(5, 17, 2, 1, 3)), pads=[4, 0, 1, 1, 0, 0], strides=[2, 1, 2], dilations=[3, 1, 1]),
    Case("Conv", DEEP, fixed(normal(3, 17, 5, 1, 1))),
    Case("ConvTranspose", DEEP, fixed(normal(17, 3, 4, 4, 2)), strides=[2, 2, 2], pads=[1, 1, 0, 1, 1, 0]),
    Case(
        "ConvInteger",
        integers(0, 99, 1, 16, 3, 4, 4, dtype=np.uint8),
        fixed(integers(0, 99, 3, 16, 3, 2, 3, dtype=np.uint8)),
        fixed(7, np.uint8),
        pads=[1] * 6,
    ),
    Case("Conv", normal(1, 2, 3, 4, 3, 4), fixed(normal(2, 2, 2, 2, 2, 2)), strides=[1, 1, 2, 1]),
    Case("Conv", normal(1, 2, 3, 4, 3, 4), fixed(normal(3, 2, 2, 2, 2, 2))),
    Case("ConvTranspose", VOLUME, fixed(normal(4, 3, 3, 2, 3)), strides=[2, 2, 1], pads=[1, 0, 1, 0, 0, 1]),
    Case("Conv", normal(2, 1, 200), fixed(normal(5, 1, 33)), strides=[5], pads=[16, 3]),
    Case("ConvInteger", BYTES, fixed(integers(0, 99, 3, 2, 3, 3, 3, dtype=np.uint8)), fixed(7, np.uint8), pads=[1] * 6),
    Case("MaxPool", normal(2, 3, 15, 14), kernel_shape=[7, 9], pads=[3, 4, 3, 2], dilations=[2, 1], outputs=2),
    Case("AveragePool", normal(2, 3, 15, 14), kernel_shape=[11, 9], pads=[5, 4, 5, 4], strides=[2, 1], ceil_mode=1),
    Case("MatMul", normal(2, 40, 70, dtype=np.float64), normal(70, 65, dtype=np.float64)),
    Case("MatMul", normal(2, 9, 17001) / 30, normal(17001, 10) / 30),
    Case("Einsum", normal(2, 9, 51, 47) / 9, normal(2, 10, 51, 47) / 9, equation="bchw,bdhw->bcd"),
    Case("MatMul", normal(256, 257) / 9, fixed(normal(257, 259))),
    Case("MatMul", normal(300, 3), normal(3, 3)),
    Case("MatMul", normal(1, 90), normal(90, 40)),
    Case("Relu", VOLUME, opset=6),
    Case("Conv", normal(1, 2, 5, 5), fixed(normal(3, 2, 3, 3)), opset=1),
    Case("Softmax", VOLUME, axis=2, opset=5),
)
def test_convolutions_pools_matmuls_and_old_opsets(runtime, case, free):
    case.check(runtime, free)


REGIONS = np.float32([[0, 0, 6, 8], [1.2, 2.5, 3.1, 2.9], [-4, -3, 9, 14], [3, 3, 3, 3]]), np.array([1, 0, 1, 0])


@each_case(
    *(
        Case("RoiAlign", normal(2, 4, 9, 7), *REGIONS, output_height=3, output_width=2, mode=mode, opset=opset)
        for mode, opset in [("avg", 10), ("avg", 16), ("max", 16)]
    )
)
def test_regions_take_as_many_samples_as_they_are_large(runtime, case, free):
    case.check(runtime, free)


def test_a_region_of_too_many_samples_fails_its_request(runtime):
    case = Case("RoiAlign", normal(1, 1, 4, 4), np.float32([[0, 0, 2000, 2000]]), np.array([0]))
    with pytest.raises(binding.InvalidInput, match="takes 4000000 samples"):
        runtime.load(case.typed_model(TensorProto.FLOAT)).run(case.feeds)


def recurrent(operator, gates, steps, **attributes):
    weights = [fixed(normal(2, gates * 9, width) / 3) for width in (5, 9)]
    rest = fixed(normal(2, gates * 18) / 3), np.int32([steps, 1, steps // 2])
    return Case(
        operator,
        normal(steps, 3, 5),
        *weights,
        *rest,
        hidden_size=9,
        direction="bidirectional",
        outputs=2,
        **attributes,
    )


@each_case(
    recurrent("LSTM", 4, 300),
    recurrent("GRU", 3, 200),
    recurrent(
        "GRU", 3, 7, activations=["HardSigmoid", "Tanh"] * 2, activation_alpha=[0.3] * 2, activation_beta=[0.4] * 2
    ),
    recurrent(
        "LSTM",
        4,
        7,
        activations=["Sigmoid", "Elu", "Tanh", "Sigmoid", "LeakyRelu", "Softsign"],
        activation_alpha=[0.5, 0.1],
    ),
    recurrent(
        "RNN", 1, 7, activations=["ScaledTanh", "Affine"], activation_alpha=[0.5, 0.1], activation_beta=[2.0, 0.3]
    ),
)
def test_recurrent_layers_of_any_length_and_activation(runtime, case, free):
    case.check(runtime, free)


TOKENS = normal(2, 5, 16)


@each_case(
    Case(MS + "MultiHeadAttention", TOKENS, normal(2, 2, 7, 8), normal(2, 2, 7, 8, seed=1), num_heads=2),
    Case(
        MS + "MultiHeadAttention",
        TOKENS,
        normal(2, 2, 7, 8),
        normal(2, 2, 7, 8, seed=1),
        fixed(normal(48)),
        num_heads=2,
    ),
)
def test_attention_takes_keys_that_come_in_heads(runtime, case, free):
    case.check(runtime, free)


@pytest.mark.parametrize("packed", [2, 3])
def test_attention_takes_packed_inputs(runtime, packed):
    """ONNX Runtime's CPU provider takes only separate ones."""
    separate = [normal(2, 5, 16, seed=seed) for seed in range(3)]
    together = np.stack([x.reshape(2, 5, 2, 8) for x in separate[-packed:]], 3)
    case, plain = (
        Case(MS + "MultiHeadAttention", *given, num_heads=2) for given in ([*separate[:-packed], together], separate)
    )
    outputs = runtime.load(case.typed_model(TensorProto.FLOAT), precision="fp32").run(case.feeds)
    assert_same(outputs, run_oracle(plain.typed_model(TensorProto.FLOAT), plain.feeds))


def test_a_norm_with_a_skip_gives_its_statistics(runtime):
    case = Case(MS + "SkipLayerNormalization", TOKENS, TOKENS * 2, fixed(normal(16)), outputs=3)
    outputs = runtime.load(case.typed_model(*[TensorProto.FLOAT] * 3)).run(case.feeds)
    np.testing.assert_allclose(outputs["y1"], 3 * TOKENS.mean(2, keepdims=True), atol=1e-6)
    np.testing.assert_allclose(outputs["y2"], 1 / (3 * TOKENS).std(2, keepdims=True), rtol=1e-5)


def test_nonzero_of_many_elements(runtime):
    case = Case("NonZero", flags(70, 101))
    assert_same(
        runtime.load(case.typed_model(TensorProto.INT64)).run(case.feeds), [np.array(case.feeds["x0"].nonzero())]
    )


def test_a_deterministic_model_adds_its_updates_in_order(runtime):
    case = Case("ScatterElements", normal(7), integers(0, 7, 20_000), normal(20_000), reduction="add")
    model = case.typed_model(TensorProto.FLOAT)
    (expected,) = run_oracle(model, case.feeds)
    in_any_order = runtime.load(model)
    np.testing.assert_allclose(in_any_order.run(case.feeds)["y0"], expected, atol=1e-3)
    np.testing.assert_array_equal(runtime.load(model, deterministic="true").run(case.feeds)["y0"], expected)


def exported_bags(mode, is_weighted):
    torch.manual_seed(0)
    given = {"ids": torch.arange(9), "starts": torch.tensor([0, 4])} | (
        {"weights": torch.ones(9)} if is_weighted else {}
    )
    file, free = io.BytesIO(), {name: {0: "bags" if name == "starts" else "count"} for name in given}
    bags = torch.nn.EmbeddingBag(50, 12, mode=mode)
    torch.onnx.export(bags, tuple(given.values()), file, input_names=list(given), dynamic_axes=free, dynamo=False)
    return onnx.load_from_string(file.getvalue())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("mode", "is_weighted"), [("sum", False), ("sum", True), ("mean", False), ("max", False)])
def test_embedding_bags_are_one_stage(runtime, cli, tmp_path, mode, is_weighted):
    source = exported_bags(mode, is_weighted)
    onnx.save(source, tmp_path / "bags.onnx")
    shown = subprocess.run([cli, "inspect", tmp_path / "bags.onnx"], capture_output=True, text=True, check=True).stdout
    assert "The engine runs the whole model" in shown
    model = runtime.load(source)
    for starts in [[0], [0, 1, 30, 33], [0, 5, 5, 40], [3, -7]]:
        feeds = {"ids": integers(-50, 50, 40), "starts": np.array(starts)} | (
            {"weights": normal(40)} if is_weighted else {}
        )
        assert_same(model.run(feeds), run_oracle(source, feeds))
    with pytest.raises(binding.InvalidInput, match="index 50"):
        model.run(feeds | {"ids": np.full(40, 50)})


@pytest.mark.parametrize(
    ("channels", "groups", "window", "stride", "side"),
    [(3, 1, 7, 2, 21), (3, 1, 3, 2, 20), (3, 1, 3, 1, 9), (64, 16, 3, 1, 9), (6, 2, 3, 1, 9), (64, 8, 3, 2, 130)],
)
def test_a_convolution_keeps_infinity_in_its_window_and_its_group(tf32_runtime, channels, groups, window, stride, side):
    model = parse_model(
        f"""(float[n, {channels}, h, w] x) => (float[n, 64, a, b] y) {{
            y = Conv<group = {groups}, strides = [{stride}, {stride}], pads = {[window // 2] * 4}>(x, filters)
        }}"""
    )
    model.graph.initializer.append(numpy_helper.from_array(normal(64, channels // groups, window, window), "filters"))
    x = normal(3, channels, side, side)
    x[0, 1, 4, 4], x[1, 2, 5, 0], x[2, -1, -1, 5] = np.nan, np.inf, -np.inf
    (expected,) = run_oracle(model, {"x": x})
    np.testing.assert_allclose(tf32_runtime.load(model).run({"x": x})["y"], expected, atol=0.05)
