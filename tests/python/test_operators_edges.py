"""The layer operators at their edges: NaN and infinity, ties, real bins, and lengths out of range."""

import math
from fractions import Fraction

import binding
import numpy as np
import pytest
from onnx import TensorProto
from operator_cases import Case, check_model, each_case, fixed, floats, integers, normal, parse_model
from random_layers import COORDINATES, MS, ROUNDINGS


def run(runtime, case, free=False):
    outputs = [TensorProto.FLOAT] * len(case.node.output)
    return runtime.load(case.typed_model(*outputs, free=free), precision="fp32").run(case.feeds)["y0"]


def spoilt(array, index, value=np.nan):
    array = array.copy()
    array[index] = value
    return array


Q, K, V = (normal(1, 2, 5, 8, seed=seed) for seed in range(3))
VISIBLE = spoilt(np.tri(5, dtype=bool), 3, False)  # query 3 sees nothing
BIAS = np.where(VISIBLE, normal(5, 5), np.float32(-np.inf))
SPOILT = [
    (spoilt(Q, (0, 0, 1, 0)), K, V),
    (spoilt(Q, (0, 0, 3, 0)), K, V),
    (Q, spoilt(K, (0, 1, 4, 2)), V),
    (Q, K, spoilt(V, (0, 1, 4, 2))),
    (Q, spoilt(K, (0, 1, 2)), spoilt(V, (0, 1, 2, 5))),
]
TOKENS = normal(2, 5, 16)
PROJECTION = fixed(normal(16, 48) / 4), fixed(normal(48))


@each_case(
    *(Case("Attention", *qkv, is_causal=1, opset=23) for qkv in SPOILT[::2]),
    *(Case("Attention", *qkv, mask, opset=23) for qkv in SPOILT for mask in (VISIBLE, BIAS)),
    Case("Attention", *SPOILT[2], None, None, None, np.array([4]), opset=24),
    Case("Attention", *SPOILT[0], None, None, None, np.array([0]), opset=24),
    Case(MS + "MultiHeadAttention", TOKENS, spoilt(TOKENS, (1, 4, 0)), TOKENS, num_heads=2, unidirectional=1),
)
def test_attention_gives_zeros_only_to_a_query_that_sees_no_key(runtime, case, free):
    case.check(runtime, free)


def test_an_exporters_guard_zeroes_the_weights_and_not_the_result(runtime):
    model = parse_model("""(float[1, 2, 5, 8] q, float[1, 2, 5, 8] k, float[1, 2, 5, 8] v, float[5, 5] bias)
            => (float[1, 2, 5, 8] y) <float zero = {0}> {
        keys = Transpose<perm = [0, 1, 3, 2]>(k)
        products = MatMul(q, keys)
        scores = Add(products, bias)
        weights = Softmax(scores)
        is_nan = IsNaN(weights)
        guarded = Where(is_nan, zero, weights)
        y = MatMul(guarded, v)
    }""")
    check_model(runtime, model, *({"q": q, "k": k, "v": v, "bias": BIAS} for q, k, v in SPOILT))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("mask", [None, VISIBLE, BIAS], ids=["causal", "flags", "bias"])
def test_masked_attention_is_one_kernel(monkeypatch, tmp_path, mask, dtype):
    operands = [x if x is None or x.dtype == bool else x.astype(dtype) for x in (Q, K, V, mask)]
    output = TensorProto.FLOAT if dtype == np.float32 else TensorProto.FLOAT16
    model = Case("Attention", *operands, is_causal=1, opset=24).typed_model(output)
    monkeypatch.setenv("LANEWAY_DUMP", str(tmp_path))
    binding.Runtime("reference").load(model)
    fused = next(tmp_path.glob("*fuse_attention.ir")).read_text()
    assert ("= attention" in fused, "matmul" in fused, "reduce" in fused) == (True, False, False)


def test_a_mask_of_one_key_is_broadcast_until_opset_24_pads_it(runtime):
    column = np.ones((5, 1), bool)
    unmasked = run(runtime, Case("Attention", Q, K, V, opset=23))
    np.testing.assert_allclose(run(runtime, Case("Attention", Q, K, V, column, opset=23)), unmasked, atol=1e-6)
    first_values = np.broadcast_to(V[:, :, :1], V.shape)
    np.testing.assert_allclose(run(runtime, Case("Attention", Q, K, V, column, opset=24)), first_values, atol=1e-6)


IMAGE = normal(1, 2, 4, 5)
BYTES = integers(0, 99, 3, 4, dtype=np.uint8)


@each_case(
    Case("ConvTranspose", spoilt(IMAGE, (0, 0, 1, 2), np.inf), fixed(normal(2, 3, 3, 3)), strides=[2, 2]),
    Case("ConvTranspose", spoilt(IMAGE, (0, 1, 2, 2)), fixed(normal(2, 1, 2, 2)), dilations=[2, 3], group=2),
    Case("BatchNormalization", normal(6), *(floats([value]) for value in (2, 1, 3, 4))),
    Case("MeanVarianceNormalization", normal(3, 2, 5)),
    Case("MaxPool", IMAGE, kernel_shape=[5, 2], strides=[2, 2]),
    Case("AveragePool", IMAGE, kernel_shape=[5, 7], strides=[1, 2]),
    *(Case("AveragePool", IMAGE, kernel_shape=[5, 2], strides=[2, 2], count_include_pad=1, opset=v) for v in (11, 19)),
    Case("MaxPool", normal(1, 2, 8, 6), kernel_shape=[1, 1], strides=[4, 3], auto_pad="SAME_UPPER", outputs=2),
    Case("AveragePool", normal(1, 2, 8, 6), kernel_shape=[1, 1], strides=[4, 3], auto_pad="SAME_LOWER"),
    Case("TensorScatter", normal(2, 6, 4), normal(2, 0, 4), np.array([5, 6]), opset=24),
    *(
        Case(MS + "Attention", TOKENS, *PROJECTION, np.int32(bounds), num_heads=2, do_rotary=0)
        for bounds in ([5, 4, 1, 2], [3, 9], [3, 5, 0, 3, 8, 0, 3, 8])
    ),
    Case(MS + "MultiHeadAttention", TOKENS[:, :3], TOKENS, TOKENS, num_heads=2, unidirectional=1),
    Case(MS + "MatMulIntegerToFloat", BYTES, fixed(BYTES.T), floats([0.1, 0.2, 0.3]), floats(0.5)),
    Case("GridSample", IMAGE.astype(np.float64), normal(1, 3, 3, 2, dtype=np.float64)),
)
def test_rare_forms_agree_with_onnx_runtime(runtime, case, free):
    case.check(runtime, free)


def test_a_max_pool_points_at_the_nan_that_it_gives(runtime):
    case = Case("MaxPool", np.float32([[[1, np.nan, 3, 2]]]), kernel_shape=[2], strides=[2], outputs=2)
    outputs = runtime.load(case.typed_model(TensorProto.FLOAT, TensorProto.INT64)).run(case.feeds)
    np.testing.assert_array_equal(outputs["y0"], [[[np.nan, 3]]])
    np.testing.assert_array_equal(outputs["y1"], [[[1, 2]]])


def nearest_positions(extent, size, coordinates, rounding):
    """The specification's formulas, without rounding errors."""
    half, scale = Fraction(1, 2), Fraction(size, extent)
    source = {
        "asymmetric": lambda x: x / scale,
        "align_corners": lambda x: Fraction(x * (extent - 1), max(size - 1, 1)),
        "pytorch_half_pixel": lambda x: (x + half) / scale - half if size > 1 else 0,
    }.get(coordinates, lambda x: (x + half) / scale - half)
    rounded = {
        "floor": math.floor,
        "ceil": math.ceil,
        "round_prefer_floor": lambda x: math.ceil(x - half),
        "round_prefer_ceil": lambda x: math.floor(x + half),
    }[rounding]
    return [min(max(rounded(source(x)), 0), extent - 1) for x in range(size)]


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("coordinates", COORDINATES)
def test_resizing_to_sizes_takes_the_nearest_element_exactly(runtime, coordinates, rounding):
    def load(extent, size):
        graph = f"""(float[{extent}] x, float[{size}] like) => (float[{size}] y) {{
            sizes = Shape(like)
            y = Resize<coordinate_transformation_mode = "{coordinates}", nearest_mode = "{rounding}">(x, , , sizes)
        }}"""
        return runtime.load(parse_model(graph))

    def check(model, extent, size):
        y = model.run({"x": np.arange(extent, dtype=np.float32), "like": np.zeros(size, np.float32)})["y"]
        assert y.tolist() == nearest_positions(extent, size, coordinates, rounding), f"from {extent} to {size}"

    free = load("n", "m")
    for extent in range(1, 23):
        for size in range(1, 23):
            check(free, extent, size)
    for pair in [(14, 19), (26, 22)]:
        check(load(*pair), *pair)


def test_resizing_a_long_axis_does_not_overflow(runtime):
    extent, size = 3_000_001, 1_999
    case = Case("Resize", np.arange(extent, dtype=np.float32), None, None, fixed([size]))
    for free in (False, True):
        assert run(runtime, case, free).tolist() == nearest_positions(extent, size, "half_pixel", "round_prefer_floor")


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("scale", [0.3, 0.6, 0.75, 1.2, 1.5, 2.2])
def test_resizing_by_a_scale_rounds_as_onnx_runtime_does(runtime, scale, rounding):
    Case("Resize", np.arange(50, dtype=np.float32), None, floats([scale]), nearest_mode=rounding).check(runtime, False)


def test_a_deep_pyramid_of_free_sizes_is_one_graph(runtime):
    down = [f"p{i + 1} = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(p{i})" for i in range(6)]
    up = [f"s{i} = Shape(p{i}) r{i} = Resize(u{i + 1}, , , s{i}) u{i} = Add(p{i}, r{i})" for i in range(5, -1, -1)]
    nodes = " ".join([*down, "u6 = Identity(p6)", *up])
    model = parse_model(f"(float[n, 1, h, w] p0) => (float[n, 1, h, w] u0) {{ {nodes} }}")
    check_model(runtime, model, {"p0": normal(1, 1, 127, 150)})
    assert runtime.load(model).run({"p0": normal(2, 1, 140, 100)})["u0"].shape == (2, 1, 140, 100)


def as_complex(parts):
    return parts[..., 0] + 1j * parts[..., 1]


def assert_close_spectra(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max())


@pytest.mark.parametrize("inverse", [0, 1])
@pytest.mark.parametrize("length", [2, 7, 20, 1030, 1155, 8192])
def test_real_bins_have_an_imaginary_part_of_plus_zero(runtime, length, inverse):
    x = normal(2, length, 1)
    y = run(runtime, Case("DFT", x, inverse=inverse))
    assert_close_spectra(as_complex(y), (np.fft.ifft if inverse else np.fft.fft)(x[..., 0]))
    real_bins = [0] if length % 2 else [0, length // 2]
    assert not y[:, real_bins, 1].view(np.uint32).any()


def test_real_bins_of_each_frame_have_an_imaginary_part_of_plus_zero(runtime):
    y = run(runtime, Case("STFT", -np.abs(normal(1, 400, 1)), fixed(5), floats(np.hanning(21)[:20])))
    assert not y[0, :, [0, 10], 1].view(np.uint32).any()


@pytest.mark.parametrize("length", [20, 400, 1200])
def test_a_faint_bin_is_not_cancelled_to_zero(runtime, length):
    time = np.arange(3 * length)
    x = np.float32([np.full(time.shape, 0.1), 0.1 + 0.01 * np.sin(time / length) + 0.02 * np.sin(3 * time / length)])
    window = np.float32(np.hanning(length + 1)[:length])
    y = as_complex(run(runtime, Case("STFT", x[..., None], fixed(length // 4), fixed(window))))
    frames = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), length, 1)[:, :: length // 4]
    bins = slice(None) if length == 20 else [0, -1]
    np.testing.assert_allclose(y[..., bins], np.fft.rfft(frames * window)[..., bins], rtol=1e-6, atol=1e-13)


@pytest.mark.parametrize("length", [1500, 2025])
def test_long_transforms_cut_fill_and_invert(runtime, length):
    x = normal(2, 1800, 1)
    spectrum = run(runtime, Case("DFT", x, fixed(length), onesided=1))
    assert_close_spectra(as_complex(spectrum), np.fft.rfft(x[..., 0], length))
    signal = run(runtime, Case("DFT", spectrum, fixed(length), onesided=1, inverse=1))
    assert_close_spectra(signal[..., 0], np.fft.irfft(as_complex(spectrum), length))


@pytest.mark.parametrize("length", [65, 400, 521, 4099, 2 * 1031, 4096, 12288])
@pytest.mark.parametrize(("parts", "inverse"), [(1, 0), (2, 0), (2, 1)])
def test_a_transform_of_any_length_agrees_with_numpy(runtime, length, parts, inverse):
    x = normal(2, length, parts)
    signal = x[..., 0].astype(complex) + (1j * x[..., 1] if parts == 2 else 0)
    expected = (np.fft.ifft if inverse else np.fft.fft)(signal)
    y = run(runtime, Case("DFT", x, inverse=inverse, opset=17))
    np.testing.assert_allclose(y[..., 0] + 1j * y[..., 1], expected, atol=3e-6 * np.abs(expected).max())


def recurrent(operator, gates, length):
    weights = fixed(normal(1, gates, 1))
    return Case(operator, normal(3, 2, 1), weights, weights, None, np.int32([2, length]), hidden_size=1)


@pytest.mark.parametrize("free", [False, True])
def test_a_sequence_of_no_steps_ends_in_zeros(runtime, free):
    weights = fixed(normal(1, 3, 1))
    case = Case("GRU", normal(0, 2, 1), weights, weights, None, None, normal(1, 2, 1), hidden_size=1, outputs=2)
    outputs = runtime.load(case.typed_model(TensorProto.FLOAT, TensorProto.FLOAT, free=free)).run(case.feeds)
    assert (outputs["y0"].shape, outputs["y1"].tolist()) == ((0, 1, 2, 1), [[[0], [0]]])


@pytest.mark.parametrize("free", [False, True])
def test_a_transform_of_no_samples_has_no_bins(runtime, free):
    assert run(runtime, Case("DFT", normal(1, 0, 1)), free).shape == (1, 0, 2)


def embedding(ids):
    tables = fixed(normal(4, 8)), fixed(normal(3, 8)), None, fixed(normal(8)), fixed(normal(8))
    return Case(MS + "EmbedLayerNormalization", np.int32([ids]), None, *tables)


GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BOX, CACHE = np.float32([[0, 0, 2, 2]]), fixed(normal(9, 4))


@each_case(
    *(recurrent(operator, gates, length) for operator, gates in GATES.items() for length in (-1, 4)),
    *(Case("Attention", Q, K, V, None, None, None, np.array([count]), opset=24) for count in (-1, 6)),
    *(Case("RotaryEmbedding", Q, CACHE, CACHE, np.array([[0, 1, 2, 3, last]]), opset=23) for last in (-1, 9)),
    *(Case("RoiAlign", IMAGE, BOX, np.array([image]), sampling_ratio=1) for image in (-1, 1)),
    *(Case("MaxUnpool", normal(1, 1, 2), np.array([[[0, last]]]), kernel_shape=[2]) for last in (-1, 3)),
    *(Case("TensorScatter", normal(1, 6, 4), normal(1, 2, 4), np.array([start]), opset=24) for start in (-1, 5)),
    Case("TensorScatter", normal(1, 6, 4), normal(1, 2, 4), np.array([-1]), mode="circular", opset=24),
    Case(MS + "Attention", TOKENS, *PROJECTION, np.int32([3, -1]), num_heads=2),
    *(embedding([0, last]) for last in (-1, 4)),
    Case("SoftmaxCrossEntropyLoss", normal(2, 3), integers(3, 4, 2)),
)
def test_a_length_or_position_out_of_range_fails_its_request(runtime, case, free):
    with pytest.raises(binding.InvalidInput, match=f'"{list(case.feeds)[-1]}" is out of range'):
        run(runtime, case, free)
