"""A model's layers, and a way to write a changed copy of it."""

import enum
import graphlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx.version_converter
from numpy.typing import NDArray
from onnx import helper, numpy_helper

import laneway

_OPSET_WITH_CHANNEL_SCALES = 13
_LEAST_IR_VERSION = 7
_OPSET_WITH_FP8, _IR_VERSION_WITH_FP8 = 19, 9
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


class Width(enum.IntEnum):
    INT8 = 0
    FP8 = 1
    FP16 = 2
    FLOAT32 = 3

    def __str__(self) -> str:
        return self.name.lower()


@dataclass(frozen=True, eq=False)
class Layer:
    """One product with weights, or products of computed tensors, which attention needs in one type."""

    name: str
    nodes: tuple[onnx.NodeProto, ...]
    weights: NDArray[np.float32] | None

    @property
    def node(self) -> onnx.NodeProto:
        return self.nodes[0]

    @property
    def source(self) -> str:
        return str(self.node.input[0])

    @property
    def bias(self) -> str:
        """Empty if it has none."""
        return str(self.node.input[2]) if len(self.node.input) > 2 else ""

    @property
    def is_convolution(self) -> bool:
        return bool(self.node.op_type.startswith("Conv"))

    @property
    def output_axis(self) -> int:
        """Of its weights."""
        return 0 if self.node.op_type == "Conv" or attribute(self.node, "transB", 0) else 1


def attribute(node: onnx.NodeProto, name: str, otherwise: Any) -> Any:
    return next((helper.get_attribute_value(one) for one in node.attribute if one.name == name), otherwise)


def is_standard(node: onnx.NodeProto, *kinds: str) -> bool:
    return node.domain in ("", "ai.onnx") and node.op_type in kinds


def names_read_by(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for one in node.attribute:
        for graph in [*one.graphs, *([one.g] if one.HasField("g") else [])]:
            yield from (output.name for output in graph.output)
            for inner in graph.node:
                yield from names_read_by(inner)


def _in_order(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    producers = {name: i for i, node in enumerate(graph.node) for name in node.output if name}
    needs = {
        i: {producers[name] for name in names_read_by(node) if name in producers} for i, node in enumerate(graph.node)
    }
    is_sorted = all(earlier < i for i in needs for earlier in needs[i])
    return [graph.node[i] for i in (needs if is_sorted else graphlib.TopologicalSorter(needs).static_order())]


def _with_opset(model: onnx.ModelProto, least: int) -> onnx.ModelProto:
    opset = next((one.version for one in model.opset_import if one.domain in ("", "ai.onnx")), least)
    try:
        return onnx.version_converter.convert_version(model, least) if opset < least else model
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise laneway.UnsupportedError(
            f"opset {opset} cannot be converted to {least}; export it again: {error}"
        ) from None


def with_opset_of_fp8(model: onnx.ModelProto) -> onnx.ModelProto:
    converted = onnx.ModelProto()
    converted.CopyFrom(_with_opset(model, _OPSET_WITH_FP8))
    converted.ir_version = max(model.ir_version, _IR_VERSION_WITH_FP8)
    return converted


class Graph:
    def __init__(self, model: onnx.ModelProto, fed: set[str]) -> None:
        """An initializer that is an input too counts as a constant, unless it is `fed`."""
        self.model = model = _with_opset(model, _OPSET_WITH_CHANNEL_SCALES)
        self.nodes = _in_order(model.graph)
        self.outputs = {output.name for output in model.graph.output}
        self.stored = {tensor.name: tensor for tensor in model.graph.initializer if tensor.name not in fed}
        self.producers = {name: node for node in self.nodes for name in node.output}
        self.readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(names_read_by(node)):
                self.readers[name].append(node)
        self.layers = self._find_layers()

    def constant(self, name: str) -> NDArray[Any] | None:
        node = self.producers.get(name)
        if node is None:
            return numpy_helper.to_array(self.stored[name]) if name in self.stored else None
        if is_standard(node, "Constant") and node.attribute[0].name == "value":
            return numpy_helper.to_array(node.attribute[0].t)
        source = self.constant(node.input[0]) if is_standard(node, "Identity", "Transpose") else None
        return (
            source if source is None or node.op_type == "Identity" else source.transpose(attribute(node, "perm", None))
        )

    def shortcuts(self) -> dict[str, Layer]:
        """The results of convolutions that wait in memory, to be added to a later one's."""
        places = {layer.node.output[0]: i for i, layer in enumerate(self.layers) if layer.is_convolution}
        sums = (node for node in self.nodes if is_standard(node, "Add") and set(node.input) <= places.keys())
        earlier = (min(node.input, key=places.__getitem__) for node in sums)
        return {name: self.layers[places[name]] for name in earlier if len(self.readers[name]) == 1}

    def _find_layers(self) -> list[Layer]:
        layers: list[Layer] = []
        unpaired: dict[str, int] = {}  # for what follows from a product of computed tensors, and from no later product
        for node in self.nodes:
            earlier = next((unpaired[name] for name in node.input if name in unpaired), None)
            if not is_standard(node, *_PRODUCTS):
                if earlier is not None and not is_standard(node, "Shape"):
                    unpaired |= dict.fromkeys(node.output, earlier)
                continue
            name, weights = node.name or node.output[0], self.constant(node.input[1])
            if weights is not None:
                if weights.dtype == np.float32 and weights.size and np.isfinite(weights).all():
                    layers.append(Layer(name, (node,), weights))
            elif (first := unpaired.get(node.input[0])) is not None and len(layers[first].nodes) == 1:
                layers[first] = Layer(layers[first].name, (*layers[first].nodes, node), None)
            else:
                unpaired[node.output[0]] = len(layers)
                layers.append(Layer(name, (node,), None))
        return layers


class Writer:
    """Collects the nodes of a changed copy, in order."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._taken = {*graph.producers, *graph.readers, *graph.stored}
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[str] = []

    def fresh(self, stem: str) -> str:
        name = next(
            name for i in range(len(self._taken) + 1) if (name := f"{stem}_{i}" if i else stem) not in self._taken
        )
        self._taken.add(name)
        return name

    def constant(self, stem: str, value: Any) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value), self.fresh(stem)))
        return str(self._constants[-1].name)

    def node(self, kind: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        output = output or self.fresh(f"{inputs[0]}/{kind}")
        self._nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def copy(self, node: onnx.NodeProto, inputs: Sequence[str], output: str | None = None) -> str:
        made = onnx.NodeProto()
        made.CopyFrom(node)
        made.input[:] = inputs
        made.output[0] = output or node.output[0]
        self._nodes.append(made)
        return str(made.output[0])

    def finish(self) -> onnx.ModelProto:
        original = self._graph.model
        needed, live = {*self._graph.outputs, *self.outputs}, []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                live.append(node)
                needed.update(filter(None, names_read_by(node)))
        model = onnx.ModelProto()
        model.CopyFrom(original)
        model.ir_version = max(model.ir_version, _LEAST_IR_VERSION)
        graph, stored = model.graph, self._graph.stored
        for field in ("node", "initializer", "input"):
            graph.ClearField(field)
        graph.node.extend(reversed(live))
        tensors = (*original.graph.initializer, *self._constants)
        fed = {one.name for one in original.graph.input if one.name not in stored}
        graph.initializer.extend(tensor for tensor in tensors if tensor.name in needed or tensor.name in fed)
        graph.input.extend([*(one for one in original.graph.input if one.name in fed), *self.inputs])
        more = (name for name in dict.fromkeys(self.outputs) if name not in self._graph.outputs)
        graph.output.extend(map(helper.make_empty_tensor_value_info, more))
        return model
