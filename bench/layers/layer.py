"""One layer, as a function of torch tensors and as an ONNX file."""

import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx.parser
import torch

# A shape stands for normal float32 numbers.
Input = tuple[int, ...] | Callable[[], torch.Tensor]


def typed(dtype: torch.dtype, *shape: int) -> Input:
    return lambda: torch.randn(shape).to(dtype)


def indices(below: int, *shape: int) -> Input:
    return lambda: torch.randint(below, shape)


def distinct(*shape: int) -> Input:
    """Without ties, whose order PyTorch leaves open."""
    return lambda: torch.randperm(torch.Size(shape).numel()).reshape(shape).float()


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.function(*inputs)


@dataclass(frozen=True)
class Layer:
    name: str
    make: Callable[[], Callable[..., Any]]  # called late, since it draws weights
    inputs: Sequence[Input]
    onnx_nodes: str | None = None  # from x0, x1, ... to y0, for what PyTorch does not export
    one_pass: bool = True  # whether it could read each input once, as a sort cannot

    def build(self) -> tuple[torch.nn.Module, list[torch.Tensor]]:
        torch.manual_seed(0)
        made = self.make()
        module = made if isinstance(made, torch.nn.Module) else _Function(made)
        return module.eval(), [given() if callable(given) else torch.randn(given) for given in self.inputs]

    def export(self, free_sizes: bool) -> bytes:
        module, inputs = self.build()
        names = [f"x{position}" for position in range(len(inputs))]
        axes = {name: {axis: f"{name}_{axis}" for axis in range(x.ndim)} for name, x in zip(names, inputs, strict=True)}
        if self.onnx_nodes:
            shapes = [
                axes[name].values() if free_sizes else map(str, x.shape) for name, x in zip(names, inputs, strict=True)
            ]
            declared = ", ".join(f"float[{', '.join(shape)}] {name}" for name, shape in zip(names, shapes, strict=True))
            text = f'<ir_version: 9, opset_import: ["": 18]> layer ({declared}) => (y0) {{ {self.onnx_nodes} }}'
            return bytes(onnx.parser.parse_model(text).SerializeToString())
        file = io.BytesIO()
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                module,
                tuple(inputs),
                file,
                input_names=names,
                dynamic_axes=axes if free_sizes else None,
                opset_version=18,
                dynamo=False,
            )
        return file.getvalue()
