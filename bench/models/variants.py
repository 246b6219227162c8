"""Edits to an exported graph. A variant shares its original's file of weights."""

import re

import onnx

# Each pattern matches the names of nodes in all four architectures.
RESIDUAL_SUM = re.compile(r"(/block\d+|/layer\d/layer\d\.\d+|.*/layer\.\d+(/attention)?/output)/Add")
LAYER_RESULT = re.compile(
    r"/block\d+/Add|.*/relu_2/Relu|.*/(embeddings|layer\.\d+/output)/LayerNorm/LayerNormalization"
)


def add_hidden_outputs(graph: onnx.GraphProto, element_type: int) -> None:
    """Makes the result of every layer an output, named hidden_0 and so on."""
    layers = [node for node in graph.node if LAYER_RESULT.fullmatch(node.name)]
    for index, layer in enumerate(layers):
        graph.node.append(onnx.helper.make_node("Identity", [layer.output[0]], [f"hidden_{index}"]))
        graph.output.append(onnx.helper.make_tensor_value_info(f"hidden_{index}", element_type, None))


def residual_sums(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """One for each block of mlp and resnet50, and two for each layer of RoBERTa: attention and feed-forward."""
    return [node for node in graph.node if RESIDUAL_SUM.fullmatch(node.name)]


def skip_branch(residual_sum: onnx.NodeProto) -> None:
    """Leaves only the shortcut."""
    branch = 1 if residual_sum.name.startswith("/block") else 0
    del residual_sum.input[branch]
    residual_sum.op_type = "Identity"
