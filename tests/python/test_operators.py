"""Single operators against ONNX Runtime's CPU provider."""

import numpy as np
from onnx import TensorProto, numpy_helper
from operator_cases import Case, each_case, fixed, flags, floats, integers, normal, uniform

X = normal(3, 5, 7)
HALF = X.astype(np.float16)
IMAGE = normal(2, 4, 9, 7)
EMPTY = normal(3, 0, 7)
SPECIAL = np.array([-np.inf, -2.5, -0.5, 0, 0.5, 1.5, 2.5, np.inf, np.nan], np.float32)
INT64 = np.iinfo(np.int64)
MS = "com.microsoft."


def vector(length, seed):
    return fixed(normal(length, seed=seed))


@each_case(
    *(Case(op, X) for op in ["Abs", "Neg", "Exp", "Erf", "Sigmoid", "Tanh", "Sin", "Cos", "Atan", "Sinh", "Cosh"]),
    *(Case(op, uniform(-0.9, 0.9, 5, 3)) for op in ["Asin", "Acos", "Atanh", "Asinh", "Tan"]),
    *(Case(op, uniform(1.1, 9, 5, 3)) for op in ["Log", "Sqrt", "Reciprocal", "Acosh"]),
    *(Case(op, SPECIAL) for op in ["Floor", "Ceil", "Round", "IsNaN", "IsInf"]),
    Case("IsInf", SPECIAL, detect_negative=0),
    Case("Sign", SPECIAL[:-1]),
    Case("Sign", integers(0, 3, 9, dtype=np.uint8)),
    Case("Exp", normal()),
    Case("Exp", EMPTY),
    *(Case(op, X, normal(5, 1)) for op in ["Add", "Sub", "Mul", "Div"]),
    Case("Add", normal(3, 1, 7), normal(1, 5, 1), opset=7),
    Case("Add", EMPTY, normal(1, 7)),
    Case("Mul", HALF, normal(dtype=np.float16)),
    Case("Mul", normal(4, dtype=np.float64), normal(3, 1, dtype=np.float64)),
    Case("Div", integers(-20, 20, 4, 9), np.array([-3, 4, 7, -1]).reshape(4, 1)),
    *(Case("Mod", integers(-20, 20, 4, 9), np.array([-3, 4, 7, -1]).reshape(4, 1), fmod=fmod) for fmod in (0, 1)),
    Case("Mod", X * 5, normal(7), fmod=1),
    *(Case("Pow", uniform(0.2, 3, 5, 3), floats(power)) for power in (2, 3, 4, 0.5, -0.5, -1, -2, 1.7)),
    *(Case("Pow", np.append(SPECIAL, np.float32(-0.0)), floats(power)) for power in (0.5, -0.5)),
    Case("Pow", np.array([-1, -1], np.float32), np.array([2**24 + 1, 2**40])),
    Case("Pow", X, floats([[[[2]]]])),
    Case("Pow", X, integers(0, 4, 7)),
    Case("Pow", integers(-4, 5, 7), integers(0, 4, 7)),
    *(Case(op, X, normal(7), normal(3, 1, 1)) for op in ["Min", "Max", "Sum", "Mean"]),
    Case("Max", SPECIAL, normal(9)),
    *(
        Case(op, integers(0, 3, 4, 5), integers(0, 3, 5))
        for op in ["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]
    ),
    *(Case(op, flags(4, 5), flags(5)) for op in ["And", "Or", "Xor"]),
    Case("Not", flags(9)),
    *(Case(f"Bitwise{op}", integers(-99, 99, 9), integers(-99, 99, 9, seed=1)) for op in ["And", "Or", "Xor"]),
    *(
        Case("BitShift", integers(0, 255, 9, dtype=np.uint8), integers(0, 8, 9, dtype=np.uint8), direction=direction)
        for direction in ["LEFT", "RIGHT"]
    ),
    Case("Where", flags(5, 1), X, normal()),
    Case("Clip", X, opset=7, min=-0.5, max=0.25),
    Case("Clip", X, None, normal()),
    Case("Clip", SPECIAL, floats(0)),
    Case("Clip", SPECIAL, opset=9, max=1.0),
    Case("Mean", *(np.array([60000, 1], np.float16) for _ in range(2))),
    *(
        Case("Cast", uniform(-70000, 70000, 9), to=to)
        for to in [TensorProto.INT8, TensorProto.UINT8, TensorProto.UINT16]
    ),
    Case("Clip", integers(-9, 9, 11), fixed(-2), fixed(5)),
    *(Case("Cast", X * 9, to=to) for to in [TensorProto.INT32, TensorProto.FLOAT16, TensorProto.DOUBLE]),
    Case("Cast", SPECIAL, to=TensorProto.BOOL),
    Case("Cast", integers(-999, 999, 9), to=TensorProto.INT8),
    Case("CastLike", flags(7), floats(0)),
)
def test_arithmetic(runtime, case, free):
    case.check(runtime, free)


@each_case(
    *(Case(op, X * 4) for op in ["Relu", "LeakyRelu", "Elu", "Selu", "Celu", "Softsign", "Mish", "Gelu"]),
    *(Case(op, X * 4) for op in ["HardSigmoid", "HardSwish", "ThresholdedRelu", "Shrink"]),
    *(Case(op, X * 4, alpha=0.3) for op in ["LeakyRelu", "Elu", "Selu", "Celu", "HardSigmoid", MS + "QuickGelu"]),
    Case("Softplus", X * 60),
    Case("Gelu", X * 3, approximate="tanh"),
    Case("PRelu", IMAGE, normal(4, 1, 1)),
    Case("Dropout", X, opset=7, ratio=0.3),
    Case("Dropout", X, floats(0.3), fixed(False), outputs=2),
    Case(MS + "Gelu", X),
    Case(MS + "BiasGelu", X, normal(7)),
    Case(MS + "FastGelu", X, normal(7)),
)
def test_activations(runtime, case, free):
    case.check(runtime, free)


@each_case(
    Case("Shape", X),
    Case("Shape", IMAGE, start=1, end=-1),
    Case("Shape", normal()),
    Case("Size", X),
    Case("Identity", X),
    *(Case("Reshape", X, fixed(shape)) for shape in ([0, -1], [7, 15], [-1, 5, 1], [-1])),
    Case("Reshape", EMPTY, fixed([0, 5]), allowzero=1),
    Case("Reshape", normal(1, 1), fixed([], np.int64)),
    *(Case("Flatten", X, axis=axis) for axis in (0, 2, 3, -1)),
    Case("Squeeze", normal(3, 1, 5, 1), fixed([-1, 1])),
    Case("Squeeze", normal(1, 5), fixed([0, -2])),
    Case("Squeeze", normal(1, 5), axes=[0], opset=11),
    Case("Unsqueeze", X, fixed([4, 0])),
    Case("Unsqueeze", normal(), axes=[0], opset=7),
    Case("Transpose", X),
    Case("Transpose", IMAGE, perm=[0, 2, 3, 1]),
    Case("Expand", normal(5, 1), fixed([2, 1, 3])),
    Case("Tile", normal(3, 1, 2), fixed([2, 3, 1])),
    Case("Tile", X, fixed([1, 0, 2])),
    *(Case("DepthToSpace", normal(2, 12, 3, 5), blocksize=2, mode=mode) for mode in ["DCR", "CRD"]),
    Case("SpaceToDepth", normal(2, 2, 6, 9), blocksize=3),
    Case("Slice", X, starts=[1, -3], ends=[1000, -1], opset=9),
    Case("Slice", X, fixed([1]), fixed([INT64.max]), fixed([-1]), fixed([2])),
    Case("Slice", X, fixed([-1, INT64.max]), fixed([INT64.min, 0]), fixed([1, 2]), fixed([-1, -3])),
    Case("Slice", X, fixed([-1]), fixed([-INT64.max]), fixed([0]), fixed([-1])),
    Case("Slice", X, fixed([3]), fixed([INT64.max]), fixed([1]), fixed([-1])),
    Case("Slice", X, fixed([4]), fixed([2]), fixed([1])),
    Case("Slice", X, fixed([-99], np.int32), fixed([2], np.int32)),
    Case("Slice", EMPTY, fixed([-1]), fixed([INT64.min]), fixed([1]), fixed([-1])),
    Case("Split", X, fixed([2, 0, 5]), axis=-1, outputs=3),
    Case("Split", X, axis=2, num_outputs=3, outputs=3),
    Case("Split", IMAGE, axis=1, outputs=2, opset=11),
    Case("Concat", X, EMPTY, normal(3, 2, 7), axis=1),
    Case("Concat", flags(2, 3), flags(2, 1), axis=-1),
    Case("Pad", X, pads=[0, 1, 2, 1, 0, 3], value=1.5, opset=7),
    Case("Pad", X, fixed([-1, 2, 2, -3]), normal(), fixed([2, 1])),
    *(Case("Pad", X, fixed([0, 3, 2, 1, 0, 4]), mode=mode) for mode in ["reflect", "edge", "wrap"]),
    Case("Pad", X, fixed([0, -1, 2, 0, 2, -2]), mode="edge"),
    Case("CenterCropPad", X, fixed([2, 10]), axes=[1, 2]),
    Case("Trilu", X),
    Case("Trilu", X, np.array(-1), upper=0),
)
def test_layout(runtime, case, free):
    case.check(runtime, free)


@each_case(
    Case("Gather", X, integers(-5, 5, 2, 4), axis=1),
    Case("Gather", X, integers(0, 3, 4, dtype=np.int32)),
    Case("Gather", X, fixed(-1), axis=2),
    Case("Gather", X, fixed([2, 0, -1]), axis=1),
    Case("Gather", X, integers(0, 3, 0)),
    Case("GatherElements", X, integers(-5, 5, 2, 9, 7), axis=1),
    Case("GatherND", X, fixed([[[0, 4]], [[-1, 2]]])),
    Case("GatherND", X, fixed([[4], [0], [-2]]), batch_dims=1),
    Case("OneHot", integers(-6, 7, 3, 4), fixed(5), floats([-1, 2]), axis=1),
    Case("ConstantOfShape", fixed([3, 0, 2])),
    Case("ConstantOfShape", fixed([3, 50]), value=numpy_helper.from_array(np.array([INT64.max]))),
    Case("Constant", value_floats=[1.5, -2]),
    Case("Constant", value_int=7),
    Case("Range", fixed(10), fixed(-300), fixed(-3)),
    Case("Range", floats(0.5), floats(3), floats(0.3)),
    Case("Range", fixed(INT64.min), fixed(INT64.max), fixed(2**62)),
    Case("Range", fixed(5), fixed(0), fixed(INT64.min)),
    Case("EyeLike", normal(4, 6), k=INT64.min),
    Case("EyeLike", normal(4, 6), k=1, dtype=TensorProto.INT32),
)
def test_indexing(runtime, case, free):
    case.check(runtime, free)


REDUCTIONS = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


@each_case(
    *(Case(f"Reduce{name}", uniform(0.5, 2, 3, 5, 7), fixed([-1, 0]), keepdims=0) for name in REDUCTIONS),
    *(Case(f"Reduce{name}", EMPTY, fixed([1])) for name in ["Sum", "Prod", "Max", "Mean"]),
    Case("ReduceSum", X, axes=[1], opset=11),
    Case("ReduceSum", X, noop_with_empty_axes=1),
    Case("ReduceSum", normal()),
    Case("ReduceSum", normal(3, 5000), fixed([1])),
    Case("ReduceMean", X, opset=17),
    Case("ReduceMean", HALF, axes=[2], opset=17),
    Case("ReduceMean", integers(-50, 50, 4, 7, dtype=np.int32), fixed([1])),
    Case("ReduceMax", integers(-50, -1, 4, 7), fixed([0])),
    Case("ReduceLogSumExp", X * 100, fixed([1])),
    *(
        Case(op, integers(0, 3, 4, 9, dtype=np.int32), axis=1, select_last_index=last)
        for op in ["ArgMax", "ArgMin"]
        for last in (0, 1)
    ),
    Case("ArgMax", X, keepdims=0, opset=7),
    *(Case("CumSum", X, fixed(1), exclusive=e, reverse=r) for e in (0, 1) for r in (0, 1)),
    Case("CumSum", integers(0, 2, 3, 1500), fixed(-1, np.int32)),
    *(Case(op, X * 30, axis=1, opset=opset) for op in ["Softmax", "LogSoftmax", "Hardmax"] for opset in (11, 13)),
    Case("Softmax", HALF),
    Case("Softmax", EMPTY),
    Case("Hardmax", EMPTY, axis=1),
)
def test_reductions(runtime, case, free):
    case.check(runtime, free)


@each_case(
    Case("LayerNormalization", X + 5, normal(7), normal(7, seed=1), outputs=3),
    Case("LayerNormalization", X, normal(5, 7), axis=1, epsilon=0.1),
    Case("LayerNormalization", HALF * 200, normal(7, dtype=np.float16)),
    Case("RMSNormalization", X, normal(7), opset=23),
    Case("SimplifiedLayerNormalization", X, normal(7), axis=-1, epsilon=0.1),
    Case("BatchNormalization", IMAGE, vector(4, 0), vector(4, 1), vector(4, 2), uniform(0.1, 2, 4)),
    *(
        Case("BatchNormalization", x, *(vector(4, i) for i in range(4)), training_mode=1, momentum=0.7, outputs=3)
        for x in (IMAGE, normal(3, 4), normal(1, 4, 27))
    ),
    Case("BatchNormalization", normal(3, 4), vector(4, 0), vector(4, 1), vector(4, 2), uniform(0.1, 2, 4), opset=7),
    Case("InstanceNormalization", IMAGE, normal(4), vector(4, 1), epsilon=0.01),
    Case("GroupNormalization", IMAGE, normal(4), vector(4, 1), num_groups=2),
    Case("MeanVarianceNormalization", IMAGE),
    *(Case("LpNormalization", X, p=p, axis=1) for p in (1, 2)),
    Case("LRN", IMAGE, size=3, alpha=0.5, beta=0.6, bias=2.0),
    Case(MS + "SkipLayerNormalization", X, X[::-1] * 2, *(vector(7, i) for i in range(3)), outputs=["y", "", "", "s"]),
    Case(MS + "SkipSimplifiedLayerNormalization", X, X[::-1] * 2, vector(7, 0), epsilon=0.1),
)
def test_normalizations(runtime, case, free):
    case.check(runtime, free)


@each_case(
    Case("MatMul", X, fixed(normal(7, 3))),
    Case("MatMul", normal(2, 1, 5, 7), normal(3, 7, 4)),
    Case("MatMul", normal(7), normal(3, 7, 2)),
    Case("MatMul", X, normal(7)),
    Case("MatMul", normal(7), normal(7, seed=1)),
    Case("MatMul", normal(3, 0), normal(0, 4)),
    Case("MatMul", EMPTY, normal(7, 2)),
    Case("MatMul", HALF, normal(7, 9, dtype=np.float16)),
    Case("MatMul", integers(-9, 9, 3, 4), integers(-9, 9, 4, 5)),
    Case("Gemm", normal(3, 7), fixed(normal(5, 7)), vector(5, 0), transB=1, opset=7),
    Case("Gemm", normal(7, 3), normal(7, 5), normal(3, 1), transA=1, alpha=0.5, beta=-2.0),
    Case("Gemm", normal(3, 7), normal(7, 5)),
    Case(MS + "FusedMatMul", X, normal(3, 4, 7), transB=1, alpha=0.25),
    Case(MS + "FusedMatMul", X, normal(7, 5, 2), transBatchA=1, transBatchB=1),
    Case("Einsum", IMAGE, normal(2, 4, 5, 7), equation="bhqd,bhkd->bhqk"),
    Case("Einsum", IMAGE, normal(2, 1, 7, 3), equation="...ij, ...jk"),
    Case("Einsum", normal(3, 4), normal(4, 5), normal(5, 2), equation="ij,jk,kl->li"),
    Case("Einsum", normal(3, 5, 5), equation="bii->b"),
    Case("Einsum", normal(3), normal(4), equation="i,j"),
    Case("Einsum", X, equation="cba"),
)
def test_products(runtime, case, free):
    case.check(runtime, free)


def weights(*shape):
    return fixed(normal(*shape))


AUTO_PADS = ["SAME_UPPER", "SAME_LOWER", "VALID"]


@each_case(
    Case("Conv", IMAGE, weights(5, 4, 3, 3), weights(5), pads=[1, 1, 1, 1]),
    Case("Conv", IMAGE, weights(5, 4, 1, 1)),
    Case("Conv", normal(2, 3, 9, 11), weights(32, 3, 7, 7), pads=[3, 2, 3, 4]),
    Case("Conv", normal(2, 17, 9, 11), weights(3, 17, 5, 7), weights(3), pads=[2, 3, 2, 3]),
    Case("Conv", normal(2, 16, 9, 11), weights(2, 16, 2, 3), strides=[2, 1], dilations=[1, 3], pads=[0, 8, 1, 1]),
    Case("Conv", normal(2, 32, 50), weights(1, 32, 7), weights(1), pads=[3, 3]),
    Case("Conv", IMAGE, normal(5, 4, 1, 1), kernel_shape=[1, 1], strides=[2, 2]),
    Case("Conv", IMAGE, weights(6, 2, 3, 2), group=2, strides=[2, 1], dilations=[1, 2], pads=[0, 2, 1, 0]),
    Case("Conv", IMAGE, weights(8, 1, 3, 3), weights(8), group=4, pads=[1, 1, 1, 1]),
    *(Case("Conv", IMAGE, weights(3, 4, 4, 2), strides=[2, 3], auto_pad=mode) for mode in AUTO_PADS),
    Case("Conv", X, weights(4, 5, 3), strides=[2], pads=[2, 1]),
    Case("Conv", normal(1, 2, 4, 5, 3), weights(3, 2, 2, 3, 2), pads=[1, 0, 1, 0, 1, 1]),
    Case("Conv", normal(0, 4, 9, 7), weights(5, 4, 3, 3)),
    Case("ConvTranspose", IMAGE, weights(4, 3, 2, 2), weights(3), strides=[2, 2]),
    Case("ConvTranspose", IMAGE, weights(4, 3, 3, 4), strides=[2, 3], pads=[1, 0, 1, 2], output_padding=[1, 2]),
    Case("ConvTranspose", IMAGE, weights(4, 3, 3, 2), strides=[2, 3], dilations=[2, 3], group=2),
    Case("ConvTranspose", IMAGE, weights(4, 1, 1, 1), strides=[2, 2], output_padding=[1, 1], group=4),
    Case("ConvTranspose", IMAGE, weights(4, 3, 3, 3), strides=[2, 2], output_shape=[18, 13]),
    *(Case("ConvTranspose", X, weights(5, 2, 3), strides=[2], auto_pad=mode) for mode in AUTO_PADS),
    Case("MaxPool", IMAGE - 5, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], opset=7),
    Case("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[2, 2], pads=[0, 1, 0, 1], ceil_mode=1),
    Case("MaxPool", integers(-99, 0, 1, 2, 9, dtype=np.int8), kernel_shape=[3], dilations=[2], pads=[2, 1]),
    *(
        Case(op, IMAGE, kernel_shape=[2, 3], strides=[2, 2], auto_pad=mode)
        for op in ["MaxPool", "AveragePool"]
        for mode in AUTO_PADS
    ),
    *(
        Case("AveragePool", IMAGE, kernel_shape=[4, 3], strides=[2, 3], pads=[1] * 4, ceil_mode=c, count_include_pad=i)
        for c in (0, 1)
        for i in (0, 1)
    ),
    Case("AveragePool", X, kernel_shape=[3], dilations=[2], pads=[1, 2]),
    Case("LpPool", IMAGE, kernel_shape=[2, 3], p=3, pads=[1, 0, 0, 1]),
    *(Case(f"Global{name}Pool", IMAGE) for name in ["Average", "Max", "Lp"]),
)
def test_windows(runtime, case, free):
    case.check(runtime, free)


COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


@each_case(
    *(Case("Resize", IMAGE, None, floats([1, 1, 2, 3]), nearest_mode=rounding) for rounding in ROUNDINGS),
    *(
        Case("Resize", IMAGE, None, floats([1, 1, 0.5, 1.75]), mode=mode, coordinate_transformation_mode=coordinates)
        for mode in ["nearest", "linear"]
        for coordinates in COORDINATES
    ),
    Case(
        "Resize", IMAGE, None, floats([1, 1, 2, 2]), coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    ),
    Case("Resize", IMAGE, floats([]), floats([]), fixed([2, 4, 13, 3]), mode="linear", opset=11),
    Case("Resize", IMAGE, None, None, fixed([1, 11]), axes=[2, 3], coordinate_transformation_mode="pytorch_half_pixel"),
    *(Case("Resize", IMAGE, None, floats([1, 1, 1.5, 0.75]), mode="cubic", exclude_outside=e) for e in (0, 1)),
    Case("Resize", IMAGE, floats([1, 1, 0.6, 1.5]), opset=10),
    Case("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 2.5], opset=7),
    Case("Upsample", IMAGE, floats([1, 1, 2, 2]), mode="linear", opset=9),
    *(
        Case(
            "GridSample", IMAGE, uniform(-1.6, 1.6, 2, 3, 5, 2), mode=mode, padding_mode=padding, align_corners=corners
        )
        for mode, corners in [("linear", 0), ("linear", 1), ("nearest", 0), ("cubic", 1)]
        for padding in ["zeros", "border", "reflection"]
    ),
)
def test_resampling(runtime, case, free):
    case.check(runtime, free)


Q, K, V = normal(2, 4, 5, 8), normal(2, 2, 7, 8), normal(2, 2, 7, 6)
TOKENS = [normal(2, 5, 16, seed=seed) for seed in range(3)]
PADDING = np.array([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]], np.int32)
PAST = [normal(2, 2, 3, 8, seed=seed) for seed in range(2)]
PROJECTION = fixed(normal(16, 48) / 4), weights(48)


@each_case(
    Case("Attention", Q, K, V, opset=23),
    Case("Attention", Q, K, V, normal(5, 7), scale=0.2, opset=23),
    Case("Attention", Q, K, V, flags(2, 1, 5, 7) | (np.arange(7) == 3), opset=23),
    Case("Attention", *TOKENS, q_num_heads=2, kv_num_heads=2, is_causal=1, softcap=2.0, opset=23),
    Case("Attention", Q, K, V, None, normal(2, 2, 3, 8), normal(2, 2, 3, 6), outputs=3, opset=23),
    *(
        Case("RotaryEmbedding", Q, normal(9, 4), normal(9, 4, seed=1), integers(0, 9, 2, 5), interleaved=i, opset=23)
        for i in (0, 1)
    ),
    Case(
        "RotaryEmbedding",
        TOKENS[0],
        normal(2, 5, 2),
        normal(2, 5, 2, seed=1),
        num_heads=2,
        rotary_embedding_dim=4,
        opset=23,
    ),
    Case(MS + "Attention", TOKENS[0], *PROJECTION, PADDING, num_heads=2),
    Case(MS + "Attention", TOKENS[0], *PROJECTION, np.array([3, 5], np.int32), None, normal(1, 2, 5, 5), num_heads=2),
    Case(MS + "Attention", TOKENS[0], *PROJECTION, num_heads=4, unidirectional=1, scale=0.3),
    Case(
        MS + "Attention", TOKENS[0], *PROJECTION, None, normal(2, 2, 2, 3, 8), num_heads=2, unidirectional=1, outputs=2
    ),
    Case(MS + "MultiHeadAttention", *TOKENS, weights(48), PADDING, num_heads=2),
    Case(MS + "MultiHeadAttention", *TOKENS, None, None, None, *PAST, num_heads=2, unidirectional=1, outputs=3),
    Case(
        MS + "EmbedLayerNormalization",
        integers(0, 11, 2, 5, dtype=np.int32),
        integers(0, 2, 2, 5, dtype=np.int32),
        *(weights(rows, 8) for rows in (11, 9, 2)),
        vector(8, 0),
        vector(8, 1),
        PADDING,
        outputs=3,
    ),
)
def test_attention(runtime, case, free):
    case.check(runtime, free)
