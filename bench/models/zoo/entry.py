"""A model of the zoo: its file, its inputs, and how its outputs are compared."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import onnx

from bench.models.files import MODELS, digest_of, refresh
from bench.models.requests import Tensors
from bench.models.zoo import comparisons
from bench.models.zoo.comparisons import Array, Comparison

FOLDER = MODELS / "zoo"

# bf16 rounds 8 times as coarsely as fp16, which would justify 0.24. It is held to twice fp16's tolerance instead: with
# every layer's result rounded to bf16, the seeded models stay within 2e-2, and a skipped layer must still show.
TOLERANCES = {"fp32": 1e-4, "default": 1e-2, "fp16": 3e-2, "bf16": 6e-2}


class UnavailableError(Exception):
    """Neither the offline kit nor the installed packages can supply a model."""


class Source(Protocol):
    def digest(self, entry: "Entry") -> str:
        """Changes when the file would."""

    def write(self, entry: "Entry", path: Path) -> None: ...


@dataclass(frozen=True)
class Entry:
    name: str
    title: str
    origin: str
    source: Source
    draw: Callable[..., Tensors]
    sizes: Mapping[str, int]  # of a typical request
    other_sizes: Mapping[str, int]  # cheap, and different wherever the model allows
    comparison: Comparison = "values"
    least_cosine: float = 0.999
    parts: Callable[[Array], list[Array]] = comparisons.whole  # what is compared of an output, each by itself

    def digest(self) -> str:
        return self.source.digest(self)

    def path(self) -> Path:
        """The model's file, made now if it is missing or stale."""
        path = FOLDER / f"{self.name}.onnx"
        refresh(path.with_suffix(".stamp"), self.digest(), lambda: self.source.write(self, path))
        return path

    def fp16_path(self) -> Path:
        """A copy converted by ONNX Runtime's tools, with inputs and outputs left in fp32."""
        from bench.models.zoo.conversions import to_fp16

        path = FOLDER / f"{self.name}.fp16.onnx"
        refresh(path.with_suffix(".stamp"), self.digest() + digest_of("zoo/conversions"), lambda: to_fp16(self, path))
        return path

    def feeds(self, seed: int = 0, **sizes: int) -> Tensors:
        return self.draw(seed, **{**self.sizes, **sizes})

    def dims(self) -> dict[str, int]:
        """The free dimensions of a typical request, named as `laneway bench --dim` takes them."""
        feeds = self.feeds()
        return {
            dim.dim_param if dim.dim_param.strip("?") else f"{tensor.name}.shape[{axis}]": feeds[tensor.name].shape[
                axis
            ]
            for tensor in onnx.load(self.path()).graph.input
            for axis, dim in enumerate(tensor.type.tensor_type.shape.dim)
            if dim.dim_value <= 0
        }

    def error(self, actual: Tensors, expected: Tensors) -> float:
        """Of the worst output."""
        return max(
            comparisons.error(self.comparison, found, wanted)
            for name in expected
            for found, wanted in zip(self.parts(actual[name]), self.parts(expected[name]), strict=True)
        )

    def tolerance(self, precision: str) -> float:
        return 1 - self.least_cosine if self.comparison == "cosine" else TOLERANCES[precision]
