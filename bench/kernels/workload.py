"""A computation as an ONNX graph of plain operators, as a float32 oracle, and as calls of PyTorch's libraries."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import onnx.parser
import torch

from bench.capture import Call

Tensors = dict[str, torch.Tensor]
# A free axis is its name and its size in the request.
Axis = int | tuple[str, int]

ONNX_TYPES = {torch.float16: "float16", torch.bfloat16: "bfloat16", torch.float32: "float", torch.int64: "int64"}


def seeded(*shape: int, fan_in: int = 1) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(math.prod(shape))) / math.sqrt(fan_in)


@dataclass(frozen=True, kw_only=True)
class Workload(ABC):
    dtype: torch.dtype = torch.float16

    @abstractmethod
    def axes(self) -> dict[str, list[Axis]]:
        """Of each input."""

    @abstractmethod
    def weights(self) -> Tensors:
        """In float32, with the graph's scalars."""

    @abstractmethod
    def nodes(self) -> str:
        """In ONNX's text format. The last gives `y`."""

    @abstractmethod
    def flops(self) -> float: ...

    @abstractmethod
    def small(self) -> Self:
        """The same graph at sizes that `reference` can run."""

    @abstractmethod
    def expected(self, given: Tensors) -> torch.Tensor:
        """From the inputs and the weights, in float32."""

    @abstractmethod
    def peers(self, given: Tensors) -> dict[str, Call]:
        """PyTorch's ways to do it, of which some may refuse."""

    def expected_of_peers(self, given: Tensors) -> torch.Tensor | None:
        """Where they leave out the epilogue."""
        return None

    def input_type(self, name: str) -> torch.dtype:
        return self.dtype

    def shapes(self) -> dict[str, list[int]]:
        return {name: [x if isinstance(x, int) else x[1] for x in axes] for name, axes in self.axes().items()}

    def inputs(self, place: str) -> Tensors:
        random = torch.Generator(place).manual_seed(0)
        drawn = {name: torch.randn(shape, generator=random, device=place) for name, shape in self.shapes().items()}
        return {name: x.to(self.input_type(name)) for name, x in drawn.items()}

    def onnx(self) -> bytes:
        def declare(name: str, axes: list[Axis]) -> str:
            sizes = ", ".join(str(x) if isinstance(x, int) else x[0] for x in axes)
            return f"{ONNX_TYPES[self.input_type(name)]}[{sizes}] {name}"

        inputs = ", ".join(declare(name, axes) for name, axes in self.axes().items())
        header = '<ir_version: 9, opset_import: ["": 18]>'
        model = onnx.parser.parse_model(f"{header} workload ({inputs}) => (y) {{ {self.nodes()} }}")
        code = onnx.TensorProto.DataType.Value(ONNX_TYPES[self.dtype].upper())
        for name, weight in self.weights().items():
            data = weight.to(self.dtype).flatten().view(torch.uint8).numpy().tobytes()
            model.graph.initializer.add(name=name, data_type=code, dims=weight.shape, raw_data=data)
        return bytes(model.SerializeToString())
