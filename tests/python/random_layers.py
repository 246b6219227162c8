"""Seeded random nodes of the layer operators and ONNX Runtime's own: attributes, optional inputs, opsets, sizes of 0
and 1, ties, NaN and infinity. Some are invalid; ONNX Runtime tells which."""

import math
import random

import numpy as np
from operator_cases import Case, Fixed, fixed, floats

MS = "com.microsoft."
COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


class Draw:
    def __init__(self, family, seed):
        self.random = random.Random(f"{family} {seed}")
        self.numbers = np.random.default_rng(self.random.getrandbits(64))
        self.style = self.pick("normal", "normal", "ties", "special")
        self.allows_empty = self.chance(0.15)
        self.real = self.pick(*[np.float32] * 6, np.float16, np.float64)

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, share=0.5):
        return self.random.random() < share

    def between(self, low, high):
        return self.random.randint(low, high)

    def list(self, count, low, high):
        return [self.between(low, high) for _ in range(count)]

    def size(self, most=5):
        return 0 if self.allows_empty and self.chance(0.25) else self.between(1, most)

    def sizes(self, count, most=5):
        return [self.size(most) for _ in range(count)]

    def maybe(self, value, share=0.5):
        return value if self.chance(share) else None

    def some(self, **attributes):
        return {name: value for name, value in attributes.items() if self.chance()}

    def finite(self, *shape):
        values = self.numbers.integers(-4, 5, shape) / 2 if self.style == "ties" else self.numbers.normal(size=shape)
        return np.asarray(values, self.real)

    def data(self, *shape):
        values = self.finite(*shape)
        if self.style == "special" and values.size:
            values.flat[self.between(0, values.size - 1)] = self.pick(np.nan, np.inf, -np.inf)
        return values

    def integers(self, low, high, *shape, dtype=np.int64):
        return np.asarray(self.numbers.integers(low, max(low, high), shape, endpoint=True), dtype)

    def stored(self, array):
        return Fixed(array) if self.chance(0.7) else array

    def weights(self, *shape):
        return self.stored(self.finite(*shape))

    def broadcast(self, *shape, least_rank=0):
        """A shape that broadcasts to this one."""
        return [self.pick(size, size, 1) for size in shape[self.between(0, len(shape) - least_rank) :]]

    def outputs(self, count):
        names = [f"y{i}" if i == 0 or self.chance(0.7) else "" for i in range(self.between(1, count))]
        return names if names[-1] else names[:1]

    def bytes(self, dtype, *shape):
        # ONNX Runtime's products saturate in 16 bits on some processors, which these numbers avoid.
        return self.integers(*((-60, 60) if dtype == np.int8 else (0, 127)), *shape, dtype=dtype)

    def byte_type(self):
        return self.pick(np.uint8, np.int8)

    def scale(self, *shape):
        scales = np.full(shape, 0.5) if self.style == "ties" else self.numbers.uniform(0.02, 0.2, shape)
        return self.stored(np.asarray(scales, self.real))

    def quantized(self, dtype, *shape):
        """A scale and a zero point."""
        return self.scale(*shape), self.stored(self.bytes(dtype, *shape))

    def window(self, spatial, **more):
        padding = self.pick(
            {},
            {"pads": self.list(2 * spatial, 0, 2)},
            {"pads": self.list(2 * spatial, 0, 1), "auto_pad": "NOTSET"},
            {"auto_pad": self.pick("VALID", "SAME_UPPER", "SAME_LOWER")},
        )
        return padding | self.some(strides=self.list(spatial, 1, 3), **more)


def convolution(d):
    spatial, groups = d.pick(1, 2, 2, 3), d.pick(1, 1, 2, 3)
    kernel, inputs, outputs = d.list(spatial, 1, 3), d.between(1, 3), d.between(1, 3)
    x = d.data(d.size(2), inputs * groups, *d.list(spatial, 1, 7))  # other sizes of 0 crash ONNX Runtime
    attributes = d.window(spatial, dilations=d.list(spatial, 1, 2), kernel_shape=kernel) | {"group": groups}
    bias = d.maybe(d.weights(outputs * groups))
    if d.chance():
        attributes |= d.some(output_padding=d.list(spatial, 0, 1))
        if d.chance(0.3):
            attributes["output_shape"] = [max(1, size * d.between(1, 3) + d.between(-1, 2)) for size in x.shape[2:]]
        weights = d.weights(inputs * groups, outputs, *kernel)
        return Case("ConvTranspose", x, weights, bias, opset=d.pick(7, 11, 22), **attributes)
    weights = d.weights(outputs * groups, inputs, *kernel)
    if d.chance(0.7):
        return Case("Conv", x, weights, bias, opset=d.pick(7, 11, 22), **attributes)
    name, parameters = d.pick(("Relu", []), ("Tanh", []), ("LeakyRelu", [0.1]), ("Clip", [-0.5, 1.0]))
    attributes |= {"activation_params": parameters} if parameters else {}
    return Case(MS + "FusedConv", np.nan_to_num(x, posinf=9, neginf=-9), weights, bias, activation=name, **attributes)


def pooling(d):
    spatial, opset = d.pick(1, 2, 2, 3), d.pick(7, 10, 12, 19, 22)
    operator = d.pick("MaxPool", "AveragePool", "LpPool")
    # ONNX Runtime's maximum skips a NaN or not, by where it lies.
    x = (d.finite if operator == "MaxPool" else d.data)(d.size(2), d.size(2), *d.sizes(spatial, 7))
    if operator == "MaxPool" and d.chance(0.15):
        x = d.bytes(d.byte_type(), *x.shape)
    attributes = d.some(p=d.between(1, 3)) if operator == "LpPool" else {}
    if d.chance(0.15):
        return Case(f"Global{operator}", x, opset=opset, **attributes)
    attributes |= d.window(spatial)
    if opset >= {"MaxPool": 10, "AveragePool": 10, "LpPool": 18}[operator]:
        attributes |= d.some(ceil_mode=1)
    # ONNX Runtime's automatic padding forgets the dilation.
    if opset >= {"MaxPool": 10, "AveragePool": 19, "LpPool": 18}[operator] and "auto_pad" not in attributes:
        attributes |= d.some(dilations=d.list(spatial, 1, 2))
    if operator == "AveragePool":
        attributes |= d.some(count_include_pad=1)
    if operator == "MaxPool" and opset >= 8:
        attributes |= d.some(storage_order=1, outputs=2)
    return Case(operator, x, kernel_shape=d.list(spatial, 1, 4), opset=opset, **attributes)


def unpooling(d):
    spatial = d.between(1, 3)
    kernel, counts, strides = d.list(spatial, 1, 3), d.list(spatial, 1, 3), d.list(spatial, 1, 3)
    image = [(count - 1) * stride + size for count, stride, size in zip(counts, strides, kernel, strict=True)]
    batch, channels = d.sizes(2, 2)
    if d.chance():
        x = d.data(batch, channels * math.prod(kernel), math.prod(counts))
        pads = d.list(2 * spatial, 0, 1)
        image = np.subtract(image, pads[:spatial]) - pads[spatial:]
        return Case("Col2Im", x, d.stored(image), fixed(kernel), strides=strides, pads=pads)
    x = d.data(batch, channels, *counts)
    indices = d.integers(0, batch * channels * math.prod(image) - 1, *x.shape)
    shape = d.maybe(fixed([batch, channels, *np.add(image, d.between(0, 1))]))
    return Case("MaxUnpool", x, indices, shape, kernel_shape=kernel, strides=strides, opset=d.pick(9, 11, 22))


def normalization(d):
    shape = d.sizes(d.between(1, 5), 4)
    x, channels = d.data(*shape), (*shape, 1)[1]
    epsilon = d.some(epsilon=0.1) if d.style == "normal" else {"epsilon": 0.1}
    axis = d.between(-len(shape), len(shape) - 1)
    normalized = d.pick(shape[axis:], d.broadcast(*shape), [math.prod(shape[axis:])])
    match d.between(0, 6):
        case 0:
            opset, spatial = d.pick((7, {}), (7, {"spatial": 0}), (9, {}), (14, {}), (15, {}))
            each = shape[1:] if spatial else [channels]
            statistics = *(d.weights(*each) for _ in range(3)), d.scale(*each)
            return Case("BatchNormalization", x, *statistics, opset=opset, **spatial, **epsilon)
        case 1:
            return Case("InstanceNormalization", x, d.weights(channels), d.weights(channels), epsilon=0.1)
        case 2 if len(shape) > 1:
            groups = d.pick(1, 2, max(channels, 1))
            opset, count = d.pick((18, groups), (21, channels))
            parameters = d.weights(count), d.weights(count)
            return Case("GroupNormalization", x, *parameters, num_groups=groups, opset=opset, epsilon=0.1)
        case 3:
            parameters = d.weights(*normalized), d.maybe(d.weights(*normalized))
            attributes = {"axis": axis, "opset": d.pick(12, 17), "outputs": d.outputs(3), "epsilon": 0.1}
            return Case("LayerNormalization", x, *parameters, **attributes)
        case 4:
            operator, outputs = d.pick(("RMSNormalization", 1), ("SimplifiedLayerNormalization", d.outputs(2)))
            return Case(operator, x, d.weights(*normalized), axis=axis, opset=23, outputs=outputs, **epsilon)
        case 5:
            # With few elements, the variance is too often near 0 for two formulas to agree.
            x = d.data(*(size and size + 3 for size in shape))
            opset = d.pick(7, 9, 13)
            attributes = d.some(across_channels=1, normalize_variance=0) if opset < 9 else d.some(axes=[axis])
            return Case("MeanVarianceNormalization", x, opset=opset, **attributes)
    return Case("LRN", d.finite(*d.sizes(4)), size=d.pick(1, 3, 5), **d.some(alpha=0.5, beta=0.6, bias=2.0))


def recurrent(d):
    operator, gates, count = d.pick(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction = d.pick("forward", "reverse", "bidirectional")
    directions, steps = 1 + (direction == "bidirectional"), d.between(1, 4)
    batch, width, hidden = d.list(3, 1, 3)  # ONNX Runtime aborts if one is 0
    operands = [
        d.finite(steps, batch, width),
        *(d.weights(directions, gates * hidden, size) for size in (width, hidden)),
        d.maybe(d.weights(directions, 2 * gates * hidden)),
        d.maybe(d.integers(0, steps, batch, dtype=np.int32)),
        d.maybe(d.finite(directions, batch, hidden)),
    ]
    attributes = d.some(clip=0.8)
    if d.chance(0.3):
        names = ["Tanh", "Sigmoid", "Softsign", "Relu", "Softplus"] + ["HardSigmoid", "LeakyRelu"] * d.chance(0.2)
        attributes["activations"] = [d.pick(*names) for _ in range(count * directions)]
    if operator == "GRU":
        attributes |= d.some(linear_before_reset=1)
    if operator == "LSTM":
        operands += [d.maybe(d.finite(directions, batch, hidden)), d.maybe(d.weights(directions, 3 * hidden))]
        attributes |= d.some(input_forget=1)
    outputs = d.pick(d.outputs(2 + (operator == "LSTM")), ["", "y1"])
    attributes |= {"hidden_size": hidden, "direction": direction, "opset": d.pick(7, 14, 22), "outputs": outputs}
    return Case(operator, *operands, **attributes)


def resize(d):
    mode, opset = d.pick("nearest", "nearest", "linear", "cubic"), d.pick(7, 9, 10, 11, 13, 18, 19, 19)
    outer = d.pick([], d.sizes(2, 2))
    # Implementations differ in which neighbours they weigh by 0, and so in where a NaN spreads to.
    x = (d.data if mode == "nearest" else d.finite)(*outer, *d.sizes(2, 14))
    if d.chance(0.15):
        x = d.integers(0, 127, *x.shape, dtype=d.pick(np.uint8, np.int8, np.int32))
    factors = [d.pick(0.3, 0.5, 0.6, 0.75, 1, 1.2, 1.5, 1.7, 2, 2.5, 3, 10 / 3) for _ in range(2)]
    # ONNX Runtime ignores a scale that leaves the size as it is.
    factors = [1 if int(size * factor) == size else factor for size, factor in zip(x.shape[-2:], factors, strict=True)]
    scales = [1.0] * len(outer) + [float(factor) for factor in factors]
    if opset == 7:
        return Case("Upsample", x, scales=scales, mode=mode, opset=opset)
    if opset < 11:
        return Case("Upsample" if opset == 9 else "Resize", x, d.stored(np.float32(scales)), mode=mode, opset=opset)
    coordinates = d.pick(*COORDINATES, "tf_crop_and_resize", "half_pixel")
    if (opset, mode) == (11, "nearest"):
        coordinates = d.pick(coordinates, "tf_half_pixel_for_nn")
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": d.pick(*ROUNDINGS)}
    attributes |= d.some(extrapolation_value=7.0)
    if mode == "cubic":
        attributes |= d.some(cubic_coeff_a=-0.5, exclude_outside=1)
    sizes = outer + d.sizes(2, 20)
    if opset >= 18 and mode != "nearest":
        attributes |= d.some(antialias=1)
    if opset >= 18 and d.chance():
        attributes |= d.some(keep_aspect_ratio_policy=d.pick("not_larger", "not_smaller"))
        # ONNX Runtime applies that policy to no negative axis.
        last = x.ndim - 1 if "keep_aspect_ratio_policy" in attributes else -1
        attributes["axes"] = d.pick([last - 1, last], [last, last - 1])
        scales, sizes, outer = scales[-2:], sizes[-2:], []
    if coordinates == "tf_crop_and_resize":
        x = np.nan_to_num(x, posinf=9, neginf=-9)  # the reference, which must then decide, would spread them
    nothing = floats([]) if opset == 11 else None
    region = [0] * len(outer) + [d.pick(-0.25, 0, 0.25)] * 2 + [1] * len(outer) + [d.pick(0.75, 1, 1.5)] * 2
    roi = d.stored(np.float32(region)) if coordinates == "tf_crop_and_resize" else nothing
    steering = [d.stored(np.float32(scales))] if d.chance() else [nothing, d.stored(np.array(sizes))]
    if len(steering) == 2:
        # Given sizes, both oracles miss whole coordinates by rounding. test_operators_edges.py has the exact ones.
        attributes["nearest_mode"] = d.pick(*ROUNDINGS[:2])
    return Case("Resize", x, roi, *steering, opset=opset, **attributes)


def sampling(d):
    batch, channels = d.sizes(2, 2)
    match d.between(0, 4):
        case 0 | 1:
            opset = d.pick(16, 20, 22)
            spatial = 2 if opset == 16 else d.pick(2, 3)
            mode = d.pick("nearest", *(("bilinear", "bicubic") if opset == 16 else ("linear", "cubic")))
            x = (d.data if mode == "nearest" else d.finite)(batch, channels, *d.sizes(spatial))
            grid = d.finite(batch, *d.sizes(spatial, 4), spatial) * d.pick(0.5, 1, 3)
            attributes = d.some(padding_mode=d.pick("zeros", "border", "reflection"), align_corners=1)
            return Case("GridSample", x, grid, mode=mode, opset=opset, **attributes)
        case 2:
            spatial = d.pick(2, 3)
            size = d.stored(np.array([batch, channels, *d.sizes(spatial)]))
            return Case("AffineGrid", d.finite(batch, spatial, spatial + 1), size, **d.some(align_corners=1))
        case 3:
            opset, count = d.pick(10, 16, 22), d.size(3)
            attributes = d.some(mode="max", output_height=2, output_width=3, spatial_scale=0.5)
            attributes |= d.some(coordinate_transformation_mode="output_half_pixel") if opset > 10 else {}
            regions = d.finite(count, 4) * 2 + d.real([1, 1, 4, 4]), d.integers(0, batch - 1, count)
            x = d.finite(batch, channels, *d.list(2, 1, 7))
            return Case("RoiAlign", x, *regions, sampling_ratio=d.between(0, 3), opset=opset, **attributes)
    groups, fields, kernel, counts = d.between(1, 2), d.between(1, 2), d.list(2, 1, 3), d.list(2, 1, 3)
    x = d.finite(batch, 2 * channels, *(count + size - 1 for count, size in zip(counts, kernel, strict=True)))
    taps = fields * math.prod(kernel)
    operands = d.weights(2, 2 * channels // groups, *kernel), d.finite(batch, 2 * taps, *counts), d.maybe(d.weights(2))
    mask = d.maybe(d.finite(batch, taps, *counts))
    return Case("DeformConv", x, *operands, mask, group=groups, offset_group=fields, opset=d.pick(19, 22))


def signal(d):
    d.allows_empty = False  # ONNX Runtime would divide by zero
    match d.between(0, 4):
        case 0:
            attributes = d.some(periodic=0, output_datatype=d.pick(1, 11))
            return Case(d.pick("Hann", "Hamming", "Blackman") + "Window", d.stored(np.array(d.size(9))), **attributes)
        case 1 | 2:
            x, opset = d.finite(*d.sizes(d.between(1, 3), 9), d.between(1, 2)), d.pick(17, 20)
            axis = d.pick(d.between(0, x.ndim - 2), d.between(-x.ndim, -2))
            length = d.maybe(d.stored(np.array(d.size(12))))
            attributes = d.some(inverse=1, onesided=1) | (d.some(axis=axis) if opset == 17 else {})
            axis_input = [d.stored(np.array(axis))] if opset == 20 and d.chance() else []
            return Case("DFT", x, length, *axis_input, opset=opset, **attributes)
    length, parts = d.size(9), d.pick([], [1], [1], [2])
    window, size = d.pick((True, False), (False, True), (True, True))
    rest = d.weights(length) if window else None, d.stored(np.array(length)) if size else None
    x = d.finite(d.size(2), d.size(30), *parts)
    return Case("STFT", x, d.stored(np.array(d.between(1, 6))), *rest, opset=17, **d.some(onesided=0))


def loss(d):
    batch, classes, rest = d.size(), d.between(1, 5), d.sizes(d.between(0, 2), 3)
    labels = d.integers(0, classes - 1, batch, *rest, dtype=d.pick(np.int32, np.int64))
    attributes = d.some(reduction=d.pick("none", "sum", "mean"), ignore_index=d.pick(0, -100, 9))
    if not labels.size:
        attributes["reduction"] = d.pick("none", "sum")  # ONNX Runtime's mean of nothing is 0
    elif "ignore_index" in attributes:
        labels.flat[0] = attributes["ignore_index"]
    operator, outputs = d.pick(("NegativeLogLikelihoodLoss", 1), ("SoftmaxCrossEntropyLoss", d.between(1, 2)))
    weights = [d.scale(classes)] if d.chance() else []
    x = (d.data if operator.startswith("Negative") else d.finite)(batch, classes, *rest)
    return Case(operator, x, labels, *weights, outputs=outputs, opset=d.pick(12, 13, 22), **attributes)


def attention(d):
    batch, queries, keys, width, value_width = d.sizes(5, 4)
    shared, opset = d.between(1, 2), d.pick(23, 24)
    heads, past = shared * d.between(1, 2), d.maybe(d.size(3), 0.3)
    shapes = [(batch, heads, queries, width), (batch, shared, keys, width), (batch, shared, keys, value_width)]
    attributes = d.some(is_causal=1, scale=0.3, softmax_precision=1, qk_matmul_output_mode=d.between(0, 3))
    attributes |= d.some(softcap=2.0) if d.style != "special" else {}
    if d.chance():
        shapes = [(batch, tokens, count * features) for _, count, tokens, features in shapes]
        attributes |= {"q_num_heads": heads, "kv_num_heads": shared}
    operands = [d.finite(*shape) for shape in shapes]
    if d.style == "special" and (spoilt := d.pick(*operands)).size:
        spoilt.flat[d.between(0, spoilt.size - 1)] = np.nan
    total = keys + (past or 0)
    flags = d.integers(0, 1, *d.broadcast(batch, heads, least_rank=0), queries, total, dtype=bool)
    operands.append(d.pick(None, flags, np.where(flags, d.finite(*flags.shape), d.real(-np.inf))))
    if past is not None:
        operands += [d.finite(batch, shared, past, features) for features in (width, value_width)]
    elif opset == 24 and d.chance():
        operands += [None, None, d.integers(0, keys, batch)]
    outputs = ["y", *(["", ""] if past is None else ["k", "v"]), "scores"]
    outputs = outputs if d.chance(0.3) else outputs[: 1 if past is None else 3]
    return Case("Attention", *operands, opset=opset, outputs=outputs, **attributes)


def decoder_state(d):
    batch, tokens, pairs = d.size(3), d.size(3), d.between(1, 3)
    if d.chance():
        shape = [batch, *d.sizes(d.between(1, 3))]
        axis = d.between(1, len(shape) - 1)
        added = [d.between(0, size) if i == axis else size for i, size in enumerate(shape)]
        mode, last = d.pick(("linear", shape[axis] - added[axis]), ("circular", 9))
        starts = d.maybe(d.integers(0, last, batch))
        return Case("TensorScatter", d.data(*shape), d.data(*added), starts, axis=axis, mode=mode, opset=24)
    heads, unturned = d.between(1, 3), d.pick(0, 0, 1, 2)
    width = 2 * pairs + unturned
    attributes = d.some(interleaved=1) | ({"rotary_embedding_dim": 2 * pairs} if unturned else {})
    x = d.data(*d.pick((batch, heads, tokens, width), (batch, tokens, heads * width)))
    cache, positions = d.pick(((batch, tokens, pairs), None), ((6, pairs), d.integers(0, 5, batch, tokens)))
    caches = d.weights(*cache), d.weights(*cache)
    return Case("RotaryEmbedding", x, *caches, positions, num_heads=heads, opset=23, **attributes)


def padding_mask(d, batch, queries, keys):
    """No row is wholly masked: adding -10000 to each of its scores would leave only their rounding to compare."""
    ends = d.integers(1, keys + 1, batch, dtype=np.int32)
    starts = np.maximum(np.minimum(ends, keys) - d.between(1, 3), 0)
    flags = d.integers(0, 1, *d.pick([batch], [batch, queries], [1]), d.pick(keys, keys, keys, 1), dtype=np.int32)
    flags[..., :1] = 1
    packed = np.concatenate([ends, np.zeros(2 * batch + 2, np.int32)])
    return d.pick(None, flags, flags, ends, np.concatenate([ends, starts]), packed)


def fused_attention(d):
    batch, queries, width, value_width = *d.sizes(2, 3), *d.list(2, 1, 3)
    heads, past = d.between(1, 2), d.maybe(d.size(3), 0.3)
    operator = d.pick("Attention", "MultiHeadAttention", "QAttention")
    if operator == "QAttention":
        batch, queries = d.list(2, 1, 3)  # ONNX Runtime would divide by zero
    keys = d.pick(queries, d.size()) if operator == "MultiHeadAttention" else queries
    value_width = width if past is not None or operator == "QAttention" else d.pick(width, value_width)
    widths, total = [heads * width, heads * width, heads * value_width], keys + (past or 0)
    mask = padding_mask(d, batch, queries, total)
    bias = d.maybe(d.finite(d.pick(batch, 1), d.pick(heads, 1), queries, total))
    attributes = {"num_heads": heads} | d.some(scale=0.4, mask_filter_value=-50.0)
    if mask is None or mask.shape != (2 * batch,):
        attributes |= d.some(unidirectional=1)
    state = None if past is None else d.finite(2, batch, heads, past, width)
    if operator == "MultiHeadAttention":
        q, k, v = (d.finite(batch, n, size) for n, size in zip((queries, keys, keys), widths, strict=True))
        if d.style == "special" and (spoilt := d.pick(q, k, v)).size:
            spoilt.flat[d.between(0, spoilt.size - 1)] = np.nan
        if d.chance(0.1):
            k, v = (d.finite(batch, heads, keys, size) for size in (width, value_width))
        rest = d.maybe(d.weights(sum(widths))), mask, bias, *([] if state is None else state)
        return Case(MS + operator, q, k, v, *rest, outputs=1 if state is None else 3, **attributes)
    attributes["outputs"] = 1 if state is None else 2
    if operator == "Attention":
        attributes |= {"qkv_hidden_sizes": widths} if value_width != width else d.some(do_rotary=0)
        projection = d.weights(3, sum(widths)), d.weights(sum(widths))
        return Case(MS + operator, d.finite(batch, queries, 3), *projection, mask, state, bias, **attributes)
    dtype, columns = d.byte_type(), d.pick([], [sum(widths)])
    projection = d.stored(d.bytes(dtype, 3, sum(widths))), d.weights(sum(widths)), floats(0.002), d.scale(*columns)
    zeros = d.maybe(d.bytes(np.uint8)), d.maybe(d.stored(d.bytes(dtype, *columns)))
    return Case(MS + operator, d.bytes(np.uint8, batch, queries, 3), *projection, mask, *zeros, state, **attributes)


def fused_normalization(d):
    batch, tokens, width = d.sizes(3)
    vectors = d.weights(width), d.maybe(d.weights(width)), d.maybe(d.weights(width))
    if d.chance(0.6):
        shape = d.pick([batch, tokens, width], [tokens, width])
        x, skip = d.data(*shape), d.finite(*d.pick(shape, [1, tokens, width], [tokens, width]))
        operator, count = d.pick(("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2))
        return Case(MS + operator, x, skip, *vectors[:count], epsilon=0.1, outputs=d.pick(1, ["y", "", "", "sum"]))
    ids, segments, mask = (d.integers(0, most, batch, tokens, dtype=np.int32) for most in (6, 1, 1))
    segments, table = d.pick((None, None), (segments, d.weights(2, width)))
    positions = d.maybe(d.integers(0, 5, d.pick(batch, 1), tokens, dtype=np.int32))
    tables = d.weights(7, width), d.weights(6, width), table
    attributes = {"epsilon": 0.1, "outputs": d.between(1, 3)} | d.some(mask_index_type=d.between(0, 1))
    rest = vectors[0], d.weights(width), d.maybe(mask), positions
    return Case(MS + "EmbedLayerNormalization", ids, segments, *tables, *rest, **attributes)


def quantization(d):
    shape, opset = d.sizes(d.between(0, 3)), d.pick(10, 13, 19, 21, 23)
    # The specification leaves NaN open. It saturates an infinity, which both oracles wrap in blocks and in 16 bits.
    largest = 999 if d.real == np.float16 or opset >= 21 else np.inf
    x = np.nan_to_num(d.data(*shape), posinf=largest, neginf=-largest) * d.pick(0.5, 1, 30)
    if d.chance(0.15):
        return Case("DynamicQuantizeLinear", d.finite(*shape), outputs=3, opset=11)
    each, attributes = d.pick([], [1]), {}
    if shape and opset >= 13 and d.chance():
        attributes["axis"] = axis = d.between(-len(shape), len(shape) - 1)
        each = [shape[axis]]
        if opset >= 21 and all(shape) and d.chance():
            attributes["block_size"] = block = d.between(1, 3)
            each = list(shape)
            each[axis] = -(-shape[axis] // block)
    dtype = d.pick(np.uint8, np.int8, *([np.uint16, np.int16] if opset >= 21 else []))
    domain = "" if "block_size" in attributes else d.pick("", "", MS)
    parameters = d.scale(*each), d.maybe(d.stored(d.integers(0, 9, *each, dtype=dtype)), 0.7)
    if d.chance():
        return Case(domain + "QuantizeLinear", np.asarray(x), *parameters, opset=opset, **attributes)
    if d.chance(0.2):
        dtype, parameters = np.int32, parameters[:1]
    steps = d.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, *shape, dtype=dtype)
    return Case(domain + "DequantizeLinear", steps, *parameters, opset=opset, **attributes)


def quantized_layer(d):
    d.real = np.float32
    dtype, shape = d.byte_type(), d.sizes(d.between(1, 4))

    kind = d.between(0, 6)

    def parameters():
        if kind in (3, 4):  # ONNX Runtime crashes on these unless they are there, and constant
            return floats(d.pick(0.1, 0.25)), fixed(d.between(0, 9), dtype)
        scale, zero = d.quantized(dtype, *d.pick([], [], [1]))
        return scale, d.maybe(zero, 0.9)

    def operand(*shape):
        return d.bytes(dtype, *shape), *parameters()

    axis, spatial = d.between(-len(shape), len(shape) - 1), d.between(1, 3)
    match kind:
        case 0:
            operands = operand(*d.broadcast(*shape)) + operand(*d.broadcast(*shape))
            return Case(MS + d.pick("QLinearAdd", "QLinearMul"), *operands, *parameters())
        case 1:
            operator, attributes = d.pick(("QLinearSigmoid", {}), ("QLinearLeakyRelu", d.some(alpha=0.3)))
            return Case(MS + operator, *operand(*shape), *parameters(), **attributes)
        case 2:
            shape = [size and size + 1 for size in shape]  # ONNX Runtime overflows on a probability of 1
            result = floats(1 / 250), fixed(np.iinfo(dtype).min, dtype)
            case = Case(MS + "QLinearSoftmax", *operand(*shape), *result, **d.some(axis=axis))
            return case.with_attribute("opset", d.pick(11, 13))
        case 3:
            return Case(MS + "QLinearConcat", *parameters(), *operand(*shape), *operand(*shape), axis=axis)
        case 4:
            flags = d.integers(0, 1, *shape, dtype=bool)
            return Case(MS + "QLinearWhere", flags, *operand(*shape), *operand(*d.broadcast(*shape)), *parameters())
        case 5:
            image = operand(*d.sizes(spatial + 2))
            return Case(MS + "QLinearGlobalAveragePool", *image, *parameters(), **d.some(channels_last=1))
    attributes = d.window(spatial, ceil_mode=1, count_include_pad=1, channels_last=1)
    image = operand(d.between(1, 2), *d.list(spatial + 1, 3, 6))
    return Case(MS + "QLinearAveragePool", *image, *parameters(), kernel_shape=d.list(spatial, 1, 3), **attributes)


def quantized_product(d):
    d.real = np.float32
    left, right = d.pick((np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8))
    rows, depth, columns = d.size(), d.between(1, 5), d.size()  # ONNX Runtime sums no terms to anything
    batch = d.sizes(d.between(0, 2), 2)
    x = d.bytes(left, *d.pick([*batch, rows, depth], [*batch, rows, depth], [depth]))
    matrix = d.pick([depth, columns], [depth, columns], [*batch, depth, columns], [depth])
    each = d.pick([], [1], *({1: [], 2: [[columns], [1, columns]]}.get(len(matrix), [[*batch, 1, columns]])))
    weights, bias = d.stored(d.bytes(right, *matrix)), d.maybe(d.weights(columns)) if len(matrix) > 1 else None
    (x_scale, x_zero), (scale, zero) = d.quantized(left, *d.pick([], [1])), d.quantized(right, *each)
    result = floats(d.pick(0.5, 3)), d.stored(d.bytes(left))
    match d.between(0, 6):
        case 0:
            return Case("MatMulInteger", x, weights, d.maybe(x_zero), d.maybe(zero))
        case 1:
            return Case("QLinearMatMul", x, x_scale, x_zero, weights, scale, zero, *result, opset=d.pick(10, 21))
        case 2:
            if min(x.ndim, len(matrix)) > 1 and each == [] and d.chance():
                # Without a bias, which ONNX Runtime would scale by rows too.
                x_scale, bias = d.pick(d.scale(rows, 1), d.scale(columns)), None
            return Case(MS + "MatMulIntegerToFloat", x, weights, x_scale, scale, d.maybe(x_zero), d.maybe(zero), bias)
        case 3:
            return Case(MS + "DynamicQuantizeMatMul", d.finite(*x.shape), weights, scale, d.maybe(zero), bias)
        case 4:
            attributes = d.some(transA=1, transB=1, alpha=0.5)
            x = d.bytes(left, *[rows, depth][:: -1 if "transA" in attributes else 1])
            weights = d.stored(d.bytes(right, *[depth, columns][:: -1 if "transB" in attributes else 1]))
            sums = d.maybe(d.integers(-99, 99, *d.broadcast(rows, columns), dtype=np.int32))
            rest = scale, zero, sums, *d.pick((), result)
            return Case(MS + "QGemm", x, x_scale, x_zero, weights, *rest, **attributes)
    spatial, groups = d.between(1, 3), d.between(1, 2)
    attributes = d.window(spatial, dilations=d.list(spatial, 1, 2)) | {"group": groups}
    x = d.bytes(left, d.size(2), depth * groups, *d.sizes(spatial, 6))
    weights = d.stored(d.bytes(right, columns * groups, depth, *d.list(spatial, 1, 3)))
    zero = d.stored(d.bytes(right))
    if d.chance():
        return Case("ConvInteger", x, weights, d.maybe(x_zero), d.maybe(zero), **attributes)
    sums = d.maybe(d.stored(d.integers(-99, 99, columns * groups, dtype=np.int32)))
    rest = d.scale(*d.pick([], [columns * groups])), zero, *result, sums
    return Case("QLinearConv", x, x_scale, x_zero, weights, *rest, **attributes)


FAMILIES = {
    family.__name__: family
    for family in [
        *(convolution, pooling, unpooling, normalization, recurrent, resize, sampling, signal, loss, attention),
        *(decoder_state, fused_attention, fused_normalization, quantization, quantized_layer, quantized_product),
    ]
}


def random_case(family, seed):
    return FAMILIES[family](Draw(family, seed))
