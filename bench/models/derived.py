"""Models made from the catalog's, in a second or two each: with other declared shapes, or with other weights."""

from collections.abc import Callable
from pathlib import Path

import onnx

from bench.models import catalog, weights
from bench.models.files import MODELS, digest_of, refresh


def derive(name: str, variant: str, edit: Callable[[onnx.GraphProto], None]) -> Path:
    original = catalog.path(name)
    file = catalog.file_of(name, variant)

    def write() -> None:
        model = onnx.load(original, load_external_data=False)
        edit(model.graph)
        onnx.save(model, file)

    refresh(MODELS / f"{name}.{variant}.stamp", digest_of(*catalog.SOURCES, "derived"), write)
    return file


def with_batch_one(name: str) -> Path:
    """For ResNet-50, the graph that PyTorch exports without a dynamic axis."""

    def edit(graph: onnx.GraphProto) -> None:
        for tensor in (*graph.input, *graph.output):
            tensor.type.tensor_type.shape.dim[0].dim_value = 1

    return derive(name, "batch1", edit)


def with_free_width(name: str) -> Path:
    def edit(graph: onnx.GraphProto) -> None:
        graph.input[0].type.tensor_type.shape.dim[3].dim_param = "width"

    return derive(name, "any-width", edit)


def reseeded(name: str, seed: int) -> Path:
    """The same graph with its own file of weights. Seed 0 is the catalog's model."""
    stem = f"{name}.seed{seed}"

    def edit(graph: onnx.GraphProto) -> None:
        with catalog.open_weights(stem) as file:
            for tensor in (tensor for tensor in graph.initializer if tensor.external_data):
                entries = {entry.key: entry for entry in tensor.external_data}
                entries["location"].value = Path(file.name).name
                file.seek(int(entries["offset"].value))
                file.write(weights.draw(f"{seed}/{tensor.name}", tuple(tensor.dims)).data)

    return derive(name, f"seed{seed}", edit) if seed else catalog.path(name)
