"""A model in a mix of widths: as the file to write, and as one float32 model that imitates any mix."""

from collections.abc import Mapping

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper

from laneway._quantizer.calibration import Calibration
from laneway._quantizer.graph import Graph, Layer, Width, Writer, is_standard, with_opset_of_fp8
from laneway._quantizer.grids import LARGEST_FP8, Floats, Grid, channel_scales, quantized_weights
from laneway._quantizer.samples import Tensors

Mix = Mapping[Layer, Width]

# Beside convolutions, these are bound by memory. So they read the bytes that the convolutions read.
_SHARING_BYTES = ("Add", "AveragePool", "GlobalAveragePool", "MaxPool", "Resize")
_FP8 = helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN)


def _through_codes(writer: Writer, x: str, scale: ArrayLike, zero: ArrayLike) -> str:
    parameters = writer.constant(f"{x}/scale", scale), writer.constant(f"{x}/zero", zero)
    return writer.node("DequantizeLinear", writer.node("QuantizeLinear", x, *parameters), *parameters)


def _fenced(writer: Writer, x: str) -> str:
    """The same tensor. ONNX Runtime's optimiser would fuse FP8's nodes with their neighbours as if they were int8."""
    return writer.node("Sum", x)


def _fp8_scales(layer: Layer) -> Floats:
    assert layer.weights is not None
    return channel_scales(layer.weights, layer.output_axis, LARGEST_FP8)


def _round_trip(writer: Writer, x: str, grid: Grid) -> str:
    if grid.factors is not None:
        x = writer.node("Mul", x, writer.constant(f"{x}/smoothing", grid.factors))
    return _through_codes(writer, x, grid.scale, grid.zero)


def _imitated_fp8(writer: Writer, x: str, scale: ArrayLike) -> str:
    """In operators that every opset has."""

    def with_number(kind: str, operand: str, number: ArrayLike) -> str:
        return writer.node(kind, operand, writer.constant(f"{operand}/{kind}/by", np.asarray(number, np.float32)))

    steps = with_number("Max", with_number("Min", with_number("Div", x, scale), LARGEST_FP8), -LARGEST_FP8)
    logarithm = writer.node("Log", with_number("Max", writer.node("Abs", steps), 2.0**-6))
    exponent = with_number("Sub", writer.node("Floor", with_number("Div", logarithm, np.log(2))), 3)
    unit = writer.node("Exp", with_number("Mul", exponent, np.log(2)))
    return with_number("Mul", writer.node("Mul", writer.node("Round", writer.node("Div", steps, unit)), unit), scale)


def _corrected_biases(graph: Graph, calibration: Calibration) -> dict[Layer, Floats]:
    """For int8, less the drift. A bias that the model computes stays as it is."""
    corrected = {}
    for layer, profile in calibration.profiles.items():
        if profile.drift is not None:
            bias = graph.constant(layer.bias) if layer.bias else np.float32(0)
            if bias is not None:
                corrected[layer] = bias - profile.drift
    return corrected


def _layers_by_output(calibration: Calibration) -> dict[str, Layer]:
    return {node.output[0]: layer for layer in calibration.profiles for node in layer.nodes}


def _shared_tensors(graph: Graph, calibration: Calibration) -> dict[str, list[Layer]]:
    """Those that are kept only in 8 bits, once all of their layers are."""
    layers = _layers_by_output(calibration)
    shared = {}
    for name in calibration.grids:
        readers = [layers[node.output[0]] for node in graph.readers[name] if node.output[0] in layers]
        if all(layer.is_convolution and layer.source == name for layer in readers):
            shared[name] = readers or [layers[name]]
    return shared


class _Lowering:
    def __init__(self, graph: Graph, calibration: Calibration, mix: Mix) -> None:
        self._graph, self._mix, self._writer = graph, mix, Writer(graph)
        self._layers = _layers_by_output(calibration)
        self._calibration, self._biases = calibration, _corrected_biases(graph, calibration)
        shared = _shared_tensors(graph, calibration)
        self._in_bytes = {name for name, layers in shared.items() if all(mix[layer] == Width.INT8 for layer in layers)}
        self._made: dict[tuple[str, Width], str] = {}

    def _operand(self, name: str, width: Width) -> str:
        if name and (name, width) not in self._made:
            if width == Width.INT8:
                self._made[name, width] = _round_trip(self._writer, name, self._calibration.grids[name])
            elif width == Width.FP8:
                scale, zero = self._calibration.fp8_scales[name], np.zeros((), _FP8)
                self._made[name, width] = _fenced(
                    self._writer, _through_codes(self._writer, _fenced(self._writer, name), scale, zero)
                )
            elif (constant := self._graph.constant(name)) is not None:
                self._made[name, width] = self._writer.constant(f"{name}/fp16", constant.astype(np.float16))
            else:
                self._made[name, width] = self._writer.node("Cast", name, to=TensorProto.FLOAT16)
        return self._made.get((name, width), "")

    def _add_in_bytes(self, layer: Layer, width: Width) -> None:
        writer, node = self._writer, layer.node
        bias = list(node.input[2:])
        if width == Width.FP8:
            scales = _fp8_scales(layer)
            steps = (np.asarray(layer.weights) / scales).astype(_FP8)
        else:
            steps, scales = quantized_weights(layer, self._calibration.grids[layer.source].factors)
            bias = [writer.constant(f"{node.output[0]}/bias", self._biases[layer])] if layer in self._biases else bias
        parts = {str(width): steps, "scale": scales.ravel(), "zero": np.zeros(scales.size, steps.dtype)}
        stored = [writer.constant(f"{node.input[1]}/{part}", value) for part, value in parts.items()]
        weights = writer.node("DequantizeLinear", *stored, axis=layer.output_axis)
        weights = _fenced(writer, weights) if width == Width.FP8 else weights
        writer.copy(node, [self._operand(layer.source, width), weights, *bias])

    def run(self) -> onnx.ModelProto:
        writer = self._writer
        for node in self._graph.nodes:
            layer = self._layers.get(node.output[0])
            if layer is None or self._mix[layer] == Width.FLOAT32:
                shares = is_standard(node, *_SHARING_BYTES)
                writer.copy(
                    node, [self._operand(x, Width.INT8) if shares and x in self._in_bytes else x for x in node.input]
                )
            elif self._mix[layer] < Width.FP16:
                self._add_in_bytes(layer, self._mix[layer])
            else:
                inputs = [self._operand(x, Width.FP16) for x in node.input]
                half = writer.copy(node, inputs, writer.fresh(f"{node.output[0]}/fp16"))
                writer.node("Cast", half, output=node.output[0], to=TensorProto.FLOAT)
        return with_opset_of_fp8(writer.finish()) if Width.FP8 in self._mix.values() else writer.finish()


def lowered(graph: Graph, calibration: Calibration, mix: Mix) -> onnx.ModelProto:
    return _Lowering(graph, calibration, mix).run()


class Imitation:
    """An input of its own switches each rounding on, so the search compiles nothing again."""

    def __init__(self, graph: Graph, calibration: Calibration) -> None:
        self._writer = writer = Writer(graph)
        self._grids, self._biases = calibration.grids, _corrected_biases(graph, calibration)
        self._switches: dict[tuple[tuple[Layer, ...], Width], int] = {}
        self._input = writer.fresh("switches")
        layers, shared = _layers_by_output(calibration), _shared_tensors(graph, calibration)
        for node in graph.nodes:
            if layer := layers.get(node.output[0]):
                self._add_product(layer, node, calibration)
            elif is_standard(node, *_SHARING_BYTES):
                writer.copy(node, [self._in_bytes(x, x, *shared[x]) if x in shared else x for x in node.input])
            else:
                writer.copy(node, node.input)
        # Where no output is real, these show how much a layer matters.
        self.last_products = [layer.nodes[-1].output[0] for layer in list(calibration.profiles)[-1:]]
        writer.outputs += self.last_products
        writer.inputs.append(helper.make_tensor_value_info(self._input, TensorProto.BOOL, [len(self._switches)]))
        self.model = writer.finish()

    def _chosen(self, layers: tuple[Layer, ...], width: Width, narrow: str, otherwise: str) -> str:
        index = self._writer.constant(
            f"{otherwise}/switch", np.int64(self._switches.setdefault((layers, width), len(self._switches)))
        )
        is_on = self._writer.node("Gather", self._input, index, output=self._writer.fresh(f"{otherwise}/on"))
        return self._writer.node("Where", is_on, narrow, otherwise, output=self._writer.fresh(f"{otherwise}/chosen"))

    def _in_bytes(self, x: str, otherwise: str, *layers: Layer) -> str:
        return self._chosen(layers, Width.INT8, _round_trip(self._writer, x, self._grids[x]), otherwise)

    def _in_halves(self, x: str, layer: Layer) -> str:
        half = self._writer.node("Cast", x, to=TensorProto.FLOAT16)
        return self._chosen((layer,), Width.FP16, self._writer.node("Cast", half, to=TensorProto.FLOAT), x)

    def _add_product(self, layer: Layer, node: onnx.NodeProto, calibration: Calibration) -> None:
        writer, obstacles = self._writer, calibration.profiles[layer].obstacles
        inputs = [x and self._in_halves(x, layer) for x in node.input]
        if Width.FP8 not in obstacles:
            scales: list[ArrayLike] = [calibration.fp8_scales[layer.source], _fp8_scales(layer)]
            for i, scale in enumerate(scales):
                inputs[i] = self._chosen((layer,), Width.FP8, _imitated_fp8(writer, node.input[i], scale), inputs[i])
        if Width.INT8 not in obstacles:
            rounded = np.multiply(*quantized_weights(layer, self._grids[layer.source].factors))
            inputs[0] = self._in_bytes(layer.source, inputs[0], layer)
            inputs[1] = self._chosen((layer,), Width.INT8, writer.constant(f"{node.input[1]}/int8", rounded), inputs[1])
            if layer in self._biases:
                narrow = writer.constant(f"{node.output[0]}/bias", self._biases[layer])
                wide = inputs[2] if layer.bias else writer.constant("no_bias", np.float32(0))
                inputs[2:] = [self._chosen((layer,), Width.INT8, narrow, wide)]
        exact = writer.copy(node, inputs, writer.fresh(f"{node.output[0]}/exact"))
        writer.node("Identity", self._in_halves(exact, layer), output=node.output[0])

    def switches_for(self, mix: Mix) -> Tensors:
        return {
            self._input: np.array([all(mix[layer] == width for layer in layers) for layers, width in self._switches])
        }
