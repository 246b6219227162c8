"""Exports the architectures with PyTorch, as graphs whose weights have a name and a shape but no values.

This is the only slow step and the only one that needs PyTorch. Its files are small enough to copy to another machine.
"""

import io
import logging
import warnings
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import onnx
import torch
from onnxruntime.transformers import optimizer
from onnxruntime.transformers.onnx_model import OnnxModel

SMALL_ROBERTA = {
    "vocab_size": 211,
    "hidden_size": 48,
    "num_attention_heads": 3,
    "intermediate_size": 88,
    "num_hidden_layers": 2,
}


class GatedBlock(torch.nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden = torch.nn.Linear(width, width)
        self.gate = torch.nn.Linear(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + torch.sigmoid(self.gate(torch.relu(self.hidden(x)))) * 0.1


@dataclass
class Architecture:
    module: torch.nn.Module
    example: dict[str, torch.Tensor]
    free_axes: dict[int, str]


def mlp(small: bool) -> Architecture:
    width, depth = (40, 3) if small else (512, 12)
    blocks = torch.nn.Sequential()
    for index in range(depth):
        blocks.add_module(f"block{index}", GatedBlock(width))
    return Architecture(blocks, {"x": torch.zeros(2, width)}, {0: "batch"})


def resnet50(small: bool) -> Architecture:
    from torchvision.models import resnet

    if small:
        network = resnet.ResNet(resnet.Bottleneck, [2, 1, 1, 1], num_classes=37, width_per_group=8)
        return Architecture(network, {"x": torch.zeros(2, 3, 29, 35)}, {0: "batch"})
    return Architecture(resnet.resnet50(), {"x": torch.zeros(2, 3, 224, 224)}, {0: "batch"})


def roberta(small: bool, attention: str) -> Architecture:
    import transformers

    settings = {"max_position_embeddings": 514, "type_vocab_size": 1, "attn_implementation": attention}
    config = transformers.RobertaConfig.from_dict(settings | (SMALL_ROBERTA if small else {}))
    example = {"input_ids": torch.full((2, 16), 5), "attention_mask": torch.ones(2, 16, dtype=torch.long)}
    return Architecture(transformers.RobertaForSequenceClassification(config), example, {0: "batch", 1: "sequence"})


def architecture(name: str) -> Architecture:
    small = name.endswith("_small")
    if name.startswith("roberta"):
        return roberta(small, "eager" if "eager" in name else "sdpa")
    return mlp(small) if name.startswith("mlp") else resnet50(small)


def trace(model: Architecture) -> onnx.ModelProto:
    # The exporter merges equal weights, and every bias starts as zeros.
    for parameter in model.module.parameters():
        if parameter.dim() == 1:
            torch.nn.init.normal_(parameter)
    file = io.BytesIO()
    torch.onnx.export(
        model.module.eval(),
        tuple(model.example.values()),
        file,
        input_names=list(model.example),
        output_names=["y"],
        dynamic_axes=dict.fromkeys(model.example, model.free_axes) | {"y": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    return onnx.load_from_string(file.getvalue())


def name_folded_weights(graph: onnx.GraphProto) -> None:
    """The exporter numbers the weights that it transposes or folds a batch norm into; this names them by their node."""
    numbered = {weight.name: weight for weight in graph.initializer if weight.name.startswith("onnx::")}
    for node in graph.node:
        for position, name in enumerate(node.input):
            if name in numbered and node.op_type in ("Conv", "MatMul"):
                role = "transposed_weight" if node.op_type == "MatMul" else "weight" if position == 1 else "bias"
                node.input[position] = numbered[name].name = ".".join([*node.name.split("/")[1:-1], role])


def save_without_values(model: onnx.ModelProto, path: Path) -> None:
    for weight in model.graph.initializer:
        if weight.data_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16):
            weight.ClearField("raw_data")
    onnx.save(model, path)


def in_fp16(model: OnnxModel) -> onnx.ModelProto:
    model.convert_float_to_float16(keep_io_types=True)
    model.topological_sort()
    converted: onnx.ModelProto = model.model
    return converted


def export(name: str, folder: Path) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    model = trace(architecture(name))
    name_folded_weights(model.graph)
    save_without_values(in_fp16(OnnxModel(deepcopy(model))), folder / f"{name}.fp16.onnx")
    if name.startswith("roberta"):
        fused = optimizer.optimize_model(deepcopy(model), "bert", opt_level=0)
        save_without_values(in_fp16(fused), folder / f"{name}.fp16-fused.onnx")
    save_without_values(model, folder / f"{name}.onnx")
