"""Seeds and exports PyTorch's modules.

An entry's name is an architecture, then `.small` or `.trained` unless it is the full and seeded one.
"""

import io
import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import torch

from bench.models.zoo import seeding, weightless
from bench.models.zoo.entry import Entry

SMALL_ENCODER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 48}


@dataclass
class Specimen:
    model: torch.nn.Module
    free_axes: Callable[[str], dict[int, str]]  # for the name of an input
    call: Callable[..., Any] = lambda model, *inputs: model(*inputs)
    outputs: Sequence[str] = ("y",)
    fixed_batch: int | None = None


class Wrapped(torch.nn.Module):
    def __init__(self, specimen: Specimen) -> None:
        super().__init__()
        self.model, self.call = specimen.model, specimen.call

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(self.model, *inputs)


def first_output(model: torch.nn.Module, *inputs: torch.Tensor) -> torch.Tensor:
    return model(*inputs)[0]


def transformer(
    kind: Any, size: str, repository: str, full: Mapping[str, Any], small: Mapping[str, Any], **options: Any
) -> Any:
    """`full` and `small` are settings of the configuration of the class `kind`."""
    from transformers.initialization import no_init_weights

    if size == "trained":
        return kind.from_pretrained(repository, **options)
    with no_init_weights():
        model = kind._from_config(kind.config_class(**(small if size == "small" else full)), **options)
    model.tie_weights()
    return model


def seed(model: torch.nn.Module) -> list[str]:
    """Gives the names of the noise that it used."""
    parameters = dict(model.named_parameters())
    for name, layer in model.named_modules():
        if "FrozenBatchNorm" in type(layer).__name__:
            parameters |= {f"{name}.weight": layer.weight, f"{name}.bias": layer.bias}
    for name, parameter in parameters.items():
        kind = type(model.get_submodule(name.rpartition(".")[0])).__name__
        # These keep their inputs on the first axis.
        fan_in = len(parameter) if kind.startswith(("Conv1D", "ConvTranspose")) else parameter[0].numel()
        parameter.data = torch.from_numpy(seeding.seeded(kind, name, parameter.shape, fan_in))
    return list(parameters)


def calibrate(model: torch.nn.Module, *inputs: torch.Tensor) -> None:
    """Gives each batch norm the statistics of its input. Without that, the signal dies out in the first layers."""

    def measure(norm: torch.nn.Module, arguments: tuple[torch.Tensor]) -> None:
        variance, mean = torch.var_mean(arguments[0], (0, *range(2, arguments[0].ndim)))
        norm.running_mean.copy_(mean)
        # A nearly constant channel would magnify rounding errors.
        norm.running_var.copy_(variance + 0.1 * variance.mean())

    norms = [layer for layer in model.modules() if getattr(layer, "running_var", None) is not None]
    hooks = [norm.register_forward_pre_hook(measure) for norm in norms]
    if hooks:
        with torch.no_grad():
            model(*inputs)
    for hook in hooks:
        hook.remove()


def trace(specimen: Specimen, example: Mapping[str, torch.Tensor], dynamo: bool) -> onnx.ModelProto:
    arguments = (Wrapped(specimen).eval(), tuple(example.values()))
    names = {"input_names": list(example), "output_names": list(specimen.outputs)}
    axes = {name: specimen.free_axes(name) for name in example}
    if dynamo:
        program = torch.onnx.export(*arguments, **names, dynamic_shapes=(tuple(axes.values()),), verbose=False)
        graph: onnx.ModelProto = program.model_proto
        return graph
    file = io.BytesIO()
    torch.onnx.export(*arguments, file, **names, dynamic_axes=axes, opset_version=17, dynamo=False)
    return onnx.load_from_string(file.getvalue())


def export(entry: Entry, architectures: Mapping[str, Callable[[str], Specimen]]) -> onnx.ModelProto:
    def inputs(**sizes: int) -> dict[str, torch.Tensor]:
        feeds = entry.feeds(100, **{**entry.other_sizes, **sizes})
        return {name: torch.from_numpy(array) for name, array in feeds.items()}

    architecture, size, *_ = *entry.name.split("."), "full"
    logging.disable(logging.WARNING)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        specimen = architectures[architecture](size)
        names = []
        if size != "trained":
            names = seed(specimen.model)
            calibrate(Wrapped(specimen).eval(), *inputs(batch=specimen.fixed_batch or 4).values())
        graph = trace(specimen, inputs(batch=specimen.fixed_batch or 2), dynamo="dynamo" in entry.origin)
    logging.disable(logging.NOTSET)
    if size != "trained":
        # The exporter joins and reorders the gates of these, so they cannot be found again.
        recurrent = {name for node in graph.graph.node if node.op_type == "LSTM" for name in node.input[1:3]}
        names += weightless.reseed(tensor for tensor in graph.graph.initializer if tensor.name in recurrent)
    return weightless.strip(graph, names)
