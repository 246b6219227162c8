"""The project's models, each made on first use."""

import math
import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from copy import deepcopy
from pathlib import Path
from typing import BinaryIO, Literal

import onnx

from bench.models import variants, weights
from bench.models.files import MODELS, OFFLINE_KIT, digest_of, is_fresh, refresh

FULL = ("mlp", "resnet50", "roberta", "roberta_eager")
SMALL = tuple(f"{name}_small" for name in FULL)

# hidden: every layer's result is also an output.
# fp16: converted by ONNX Runtime's tools, with inputs and outputs left in fp32.
# fp16-fused: first put through its transformer optimiser, which brings in its own operators. RoBERTa only.
Variant = Literal["", "hidden", "fp16", "fp16-hidden", "fp16-fused"]

GRAPHS = MODELS / "graphs"
KIT_GRAPHS = OFFLINE_KIT / "graphs"
SOURCES = ("export", "weights", "variants", "catalog")
WEIGHT_ALIGNMENT = 64
FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)


def file_of(name: str, variant: str, folder: Path = MODELS) -> Path:
    return folder / (f"{name}.{variant}.onnx" if variant else f"{name}.onnx")


def make_graphs(name: str) -> None:
    digest = digest_of("export")

    def copy_or_export() -> None:
        if is_fresh(KIT_GRAPHS / f"{name}.stamp", digest):
            for graph in KIT_GRAPHS.glob(f"{name}.*onnx"):
                shutil.copyfile(graph, GRAPHS / graph.name)
        else:
            from bench.models.export import export

            export(name, GRAPHS)

    refresh(GRAPHS / f"{name}.stamp", digest, copy_or_export)


def open_weights(stem: str) -> BinaryIO:
    """A new file, since a running process may have mapped the old one."""
    file = MODELS / f"{stem}.weights"
    file.unlink(missing_ok=True)
    return file.open("wb")


def write_weights(name: str, graph: onnx.GraphProto) -> dict[str, int]:
    """Writes the weights in fp32 and in fp16, and gives the index of each one's first element in both files."""
    tensors = [tensor for tensor in graph.initializer if tensor.data_type in FLOAT_TYPES]
    starts, end = {}, 0
    for tensor in tensors:
        starts[tensor.name] = end
        end += math.ceil(math.prod(tensor.dims) / WEIGHT_ALIGNMENT) * WEIGHT_ALIGNMENT

    def draw(tensor: onnx.TensorProto) -> tuple[memoryview, memoryview]:
        values = weights.draw(tensor.name, tuple(tensor.dims))
        return values.data, values.astype("float16").data

    with (
        ThreadPoolExecutor(4) as pool,
        open_weights(f"{name}.float32") as singles,
        open_weights(f"{name}.float16") as halves,
    ):
        for tensor, both in zip(tensors, pool.map(draw, tensors), strict=True):
            for file, values in zip((singles, halves), both, strict=True):
                file.seek(starts[tensor.name] * values.itemsize)
                file.write(values)
    return starts


def link_weights(name: str, graph: onnx.GraphProto, starts: dict[str, int]) -> None:
    for tensor in graph.initializer:
        if tensor.data_type in FLOAT_TYPES:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=f"{name}.{dtype.name}.weights")
            tensor.external_data.add(key="offset", value=str(starts[tensor.name] * dtype.itemsize))
            tensor.external_data.add(key="length", value=str(math.prod(tensor.dims) * dtype.itemsize))


def write_variants(name: str) -> None:
    make_graphs(name)
    starts = write_weights(name, onnx.load(file_of(name, "", GRAPHS)).graph)
    for graph in GRAPHS.glob(f"{name}.*onnx"):
        model = onnx.load(graph)
        link_weights(name, model.graph, starts)
        onnx.save(model, MODELS / graph.name)
    for plain, hidden, element_type in zip(("", "fp16"), ("hidden", "fp16-hidden"), FLOAT_TYPES, strict=True):
        model = onnx.load(file_of(name, plain), load_external_data=False)
        variants.add_hidden_outputs(model.graph, element_type)
        onnx.save(model, file_of(name, hidden))


def path(name: str, variant: Variant = "") -> Path:
    """The model's file, made now if it is missing or stale."""
    refresh(MODELS / f"{name}.stamp", digest_of(*SOURCES), lambda: write_variants(name))
    return file_of(name, variant)


def make(names: Sequence[str]) -> None:
    with ProcessPoolExecutor(max(1, min(len(names), len(os.sched_getaffinity(0))))) as pool:
        list(pool.map(path, names))


def mutants(name: str) -> list[Path]:
    """For each residual branch of the model, a file that skips it."""
    original = onnx.load(path(name), load_external_data=False)
    files = [file_of(name, f"skip{index}") for index, _ in enumerate(variants.residual_sums(original.graph))]

    def write() -> None:
        for index, file in enumerate(files):
            mutant = deepcopy(original)
            variants.skip_branch(variants.residual_sums(mutant.graph)[index])
            onnx.save(mutant, file)

    refresh(MODELS / f"{name}.skip.stamp", digest_of(*SOURCES), write)
    return files


def pack() -> None:
    """Puts the graphs in the offline kit, so that a machine with the kit makes every model in seconds."""
    for name in FULL + SMALL:
        make_graphs(name)
    shutil.copytree(GRAPHS, KIT_GRAPHS, dirs_exist_ok=True)
