"""A model as an ONNX file and as a PyTorch module, with requests that both take."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.optimization import fuse

from bench.models import catalog, zoo
from bench.models.requests import FIRST_WORD_TOKEN, Tensors, request
from bench.models.zoo import comparisons
from bench.models.zoo.exporters import pytorch
from bench.models.zoo.sources import Exported
from bench.models.zoo.table import YOLO

ENTRIES = zoo.MODELS | zoo.SMALL

# Where ONNX Runtime's CPU provider is the oracle, a batch repeats this many rows, so that all of it is checked cheaply.
DISTINCT_ROWS = 7


@dataclass(frozen=True)
class Subject:
    path: Path
    module: torch.nn.Module
    call: Callable[..., Any]  # of the module and the file's inputs; gives the file's outputs
    draw: Callable[[int, int], Tensors]  # a request, from a seed and a batch
    error: Callable[[Tensors, Tensors], float]
    has_weights_of_file: bool

    def request(self, seed: int, batch: int) -> Tensors:
        """Without padding, so that both sides do all of the work."""
        tensors = self.draw(seed, batch if self.has_weights_of_file else min(batch, DISTINCT_ROWS))
        if (mask := tensors.get("attention_mask")) is not None:
            tensors["input_ids"][mask[:, -tensors["input_ids"].shape[1] :] == 0] = FIRST_WORD_TOKEN
            mask[...] = 1
        return tensors if self.has_weights_of_file else with_rows(tensors, batch)


def with_rows(tensors: Tensors, batch: int) -> Tensors:
    """The first rows, over and over."""
    return {name: values[np.arange(batch) % len(values)] for name, values in tensors.items()}


def _of_catalog(name: str, sequence: int) -> Subject:
    """PyTorch gets no mask."""
    from bench.models.export import architecture

    def call(module: torch.nn.Module, *inputs: torch.Tensor) -> torch.Tensor:
        return module(input_ids=inputs[0]).logits if name.startswith("roberta") else module(*inputs)

    def error(actual: Tensors, expected: Tensors) -> float:
        return comparisons.error("values", actual["y"], expected["y"])

    module = architecture(name).module.eval()
    module = fuse(module) if name.startswith("resnet50") else module
    return Subject(
        catalog.path(name), module, call, lambda seed, batch: request(name, seed, batch, sequence), error, False
    )


def _specimen(entry: zoo.Entry) -> pytorch.Specimen:
    """With the weights that its exporter gives it."""
    assert isinstance(entry.source, Exported)
    exporter = importlib.import_module(f"bench.models.zoo.exporters.{entry.source.module}")
    if entry.source is YOLO:
        return pytorch.Specimen(exporter.seeded_for_scenes()[0].model.fuse(), lambda _: {}, pytorch.first_output)
    architecture, _, size = entry.name.partition(".")
    specimen: pytorch.Specimen = getattr(exporter, architecture)(size or "full")
    pytorch.seed(specimen.model)
    example = entry.feeds(100, **{**entry.other_sizes, "batch": specimen.fixed_batch or 4})
    pytorch.calibrate(pytorch.Wrapped(specimen).eval(), *map(torch.from_numpy, example.values()))
    return specimen


def _of_zoo(entry: zoo.Entry) -> Subject:
    specimen = _specimen(entry)
    # How a model was exported should not hold PyTorch back.
    if getattr(specimen.model, "_supports_sdpa", False) and specimen.model.config._attn_implementation == "eager":
        specimen.model.set_attn_implementation("sdpa")
    # The weights of an LSTM are drawn again after the export.
    is_recurrent = any(isinstance(layer, torch.nn.LSTM) for layer in specimen.model.modules())

    def draw(seed: int, batch: int) -> Tensors:
        return entry.feeds(seed, batch=batch)

    return Subject(entry.path(), specimen.model.eval(), specimen.call, draw, entry.error, not is_recurrent)


def subject_named(name: str, sequence: int) -> Subject:
    """The zoo's models have their own lengths. Raises ModuleNotFoundError where a model's package is missing."""
    return _of_zoo(ENTRIES[name]) if name in ENTRIES else _of_catalog(name, sequence)
