"""What the samples show of each layer: its operands' ranges, and how much work it is."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx

import laneway
from laneway._quantizer.graph import Graph, Layer, Width, Writer, attribute, with_opset_of_fp8
from laneway._quantizer.grids import (
    Floats,
    Grid,
    best_grid,
    fp8_scale,
    quantized_weights,
    range_with,
    smoothing_factors,
)
from laneway._quantizer.samples import Sample, Tensors

# An eighth of fp16's range, since requests will go further than the samples.
_LARGEST_IN_FP16 = 8192
# Fewer leave the int8 tensor cores idle.
_LEAST_INT8_CHANNELS = 16
# Within so many steps of zero, int8 is coarser than FP8's operands are together.
_STEPS_LIKE_FP8 = 8
_BINS = 2048
_MOST_COUNTED = 1 << 16  # elements of a tensor, for each sample
_KEPT_ROWS = 128

# Near an H100's, by width. Only their ratios matter.
_OPERATIONS_A_SECOND = (1500e12, 1200e12, 750e12, 375e12)
_BYTES_A_SECOND = 3e12
_BYTES = (1, 1, 2, 4)
_USUAL_BATCH = 32


@dataclass
class Profile:
    operations: float = 0
    elements: float = 0  # that it reads and writes, beside weights
    largest: float = 0
    drift: Floats | None = None  # of a convolution: what rounding its weights adds to each output channel, on average
    obstacles: dict[Width, str] = field(default_factory=dict)  # to a width, whatever the tolerance

    def seconds(self, layer: Layer, width: Width) -> float:
        weights = 0 if layer.weights is None else layer.weights.size / _USUAL_BATCH
        return max(
            self.operations / _OPERATIONS_A_SECOND[width], (self.elements + weights) * _BYTES[width] / _BYTES_A_SECOND
        )


@dataclass(frozen=True)
class Calibration:
    profiles: dict[Layer, Profile]  # of the layers that compute in float32
    grids: dict[str, Grid]  # by the name of an input of those that int8 suits, or of a shortcut
    fp8_scales: dict[str, np.float32]  # likewise


def _obstacle_to_int8(layer: Layer) -> str | None:
    if layer.weights is None:
        return "it has no weights"
    is_plain_matrix = layer.weights.ndim == 2 and not attribute(layer.node, "transA", 0)
    if layer.node.op_type != "Conv" and not is_plain_matrix:
        return "its form has no 8-bit kernel"
    return (
        "it has too few channels for 8 bits"
        if layer.weights.shape[1 - layer.output_axis] < _LEAST_INT8_CHANNELS
        else None
    )


def _with_operands(graph: Graph) -> tuple[onnx.ModelProto, dict[Layer, str]]:
    """Also names the outputs that show each convolution's drift."""
    writer, drifts = Writer(graph), {}
    for node in graph.nodes:
        writer.copy(node, node.input)
    for layer in graph.layers:
        for node in layer.nodes:
            operands = node.input[: 1 if layer.weights is not None else 2]
            writer.outputs += [*operands, node.output[0]]
        if layer.is_convolution and not _obstacle_to_int8(layer):
            rounding = writer.constant("rounding", np.multiply(*quantized_weights(layer, None)) - layer.weights)
            attributes = {one.name: onnx.helper.get_attribute_value(one) for one in layer.node.attribute}
            error = writer.node("Conv", layer.source, rounding, **attributes)
            drifts[layer] = writer.node("GlobalAveragePool", error)
    writer.outputs += drifts.values()
    return writer.finish(), drifts


def _add_work(layer: Layer, tensors: Tensors, profile: Profile, share: float) -> None:
    for node in layer.nodes:
        x, y = tensors[node.input[0]], tensors[node.output[0]]
        w = tensors[node.input[1]] if layer.weights is None else layer.weights
        depth = w[0].size if layer.is_convolution else x.shape[0 if attribute(node, "transA", 0) else -1]
        profile.operations += share * 2 * (x if node.op_type == "ConvTranspose" else y).size * depth
        profile.elements += share * (x.size + y.size)
        ends = [end for one in (x, y, w) if one.size and one is not layer.weights for end in (one.max(), -one.min())]
        profile.largest = float(np.max([profile.largest, *ends]))


class _Spread:
    """Of a tensor that layers may read in 8 bits."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = layers
        self.is_by_channel = not any(layer.is_convolution for layer in layers)
        self.low: Floats = np.zeros(1, np.float32)
        self.high: Floats = np.zeros(1, np.float32)
        self.first_range = self.low, self.high  # of the first half of the samples
        self.rows: list[Floats] = []  # of the others
        self.factors: Floats | None = None
        self.counts = np.zeros(_BINS)
        self.fp8_votes = 0  # the elements that it would round less than int8, less the others

    def add_range(self, x: Floats, kept_rows: int, draws: np.random.Generator) -> None:
        rows = x.reshape(-1, x.shape[-1] if self.is_by_channel else 1)
        self.low, self.high = np.minimum(self.low, rows.min(0)), np.maximum(self.high, rows.max(0))
        if kept_rows:
            self.rows.append(rows[draws.integers(0, len(rows), kept_rows)])
        else:
            self.first_range = self.low, self.high

    def add_counts(self, x: Floats) -> None:
        flat = (x if self.factors is None else x * self.factors).ravel()
        span = range_with(self.factors, self.low, self.high)
        stride = flat.size // _MOST_COUNTED | 1
        self.counts += stride * np.histogram(flat[::stride], _BINS, span)[0]
        self.counts += np.histogram(np.clip([flat.min(), flat.max()], *span), _BINS, span)[0]
        sizes = np.abs(flat[::stride])
        self.fp8_votes += int(np.sign(Grid.spanning(*span).scale * _STEPS_LIKE_FP8 - sizes[sizes > 0]).sum())


def _obstacle_to_fp8(graph: Graph) -> str | None:
    try:
        with_opset_of_fp8(graph.model)
    except laneway.UnsupportedError:
        return "fp8 needs opset 19, to which the model cannot be converted"
    return None


def calibrate(
    graph: Graph,
    samples: Sequence[Sample],
    load: Callable[[onnx.ModelProto], laneway.Model],
    tracked: Callable[[Sequence[Sample], str], Iterable[Sample]],
) -> Calibration:
    observed, drifts = _with_operands(graph)
    model = load(observed)
    floats = {output.name for output in model.outputs if output.dtype_name == "float32"}
    profiles = {layer: Profile() for layer in graph.layers if all(node.output[0] in floats for node in layer.nodes)}
    readers: dict[str, list[Layer]] = defaultdict(list)
    for layer, profile in profiles.items():
        profile.largest = 0 if layer.weights is None else float(np.abs(layer.weights).max())
        if obstacle := _obstacle_to_int8(layer):
            profile.obstacles[Width.INT8] = obstacle
        else:
            readers[layer.source].append(layer)
    readers |= {name: [layer] for name, layer in graph.shortcuts().items() if layer in readers.get(layer.source, ())}
    spreads = {name: _Spread(layers) for name, layers in readers.items()}

    draws = np.random.default_rng(0)
    half = len(samples) // 2
    for number, sample in enumerate(tracked(samples, "ranges")):
        tensors = model.run(sample.feeds)
        for layer, profile in profiles.items():
            _add_work(layer, tensors, profile, 1 / len(samples))
            if layer in drifts and tensors[layer.node.output[0]].size:
                drift = tensors[drifts[layer]].mean(0).ravel() / len(samples)
                profile.drift = drift if profile.drift is None else profile.drift + drift
        for name, spread in spreads.items():
            if tensors[name].size:
                spread.add_range(tensors[name], 0 if number < half else -(-_KEPT_ROWS // half), draws)

    for profile in profiles.values():
        if not profile.largest <= _LARGEST_IN_FP16:
            profile.obstacles[Width.FP16] = f"it reaches {profile.largest:.3g}, too much for fp16"
    for spread in spreads.values():
        if not (spread.rows and np.isfinite([spread.low, spread.high]).all()):
            for layer in spread.layers:
                profiles[layer].obstacles[Width.INT8] = "the samples give it no finite range"
    spreads = {
        name: spread for name, spread in spreads.items() if Width.INT8 not in profiles[spread.layers[0]].obstacles
    }
    for spread in spreads.values():
        if spread.is_by_channel and spread.first_range[0].shape == spread.low.shape:
            spread.factors = smoothing_factors(spread.layers, *spread.first_range, np.vstack(spread.rows))

    for sample in tracked(samples, "histograms"):
        tensors = model.run(sample.feeds)
        for name, spread in spreads.items():
            if tensors[name].size:
                spread.add_counts(tensors[name])
    grids = {
        name: best_grid(spread.counts, *range_with(spread.factors, spread.low, spread.high), spread.factors)
        for name, spread in spreads.items()
    }
    fp8_scales = {
        name: fp8_scale(*range_with(None, one.low, one.high)) for name, one in spreads.items() if one.fp8_votes > 0
    }
    general = _obstacle_to_fp8(graph) if fp8_scales else None
    for layer, profile in profiles.items():
        own = profile.obstacles.get(Width.INT8) or (
            None if layer.source in fp8_scales else "int8 is finer than fp8 for it"
        )
        if obstacle := own or general:
            profile.obstacles[Width.FP8] = obstacle
    return Calibration(profiles, grids, fp8_scales)
