"""Takes seeded weights out of a graph, and puts them back on a machine without the exporter.

A seeded weight is `noise` times a constant. Exporters transpose it and fold batch norms into it, so it is found again
by its signs, and replaced by the noise's name, an order of axes, and a scale along at most one of them.
"""

import itertools
import json
import zlib
from collections.abc import Iterable, Sequence

import numpy as np
import onnx
from numpy.typing import NDArray

from bench.models.weights import uniform

Floats = NDArray[np.float32]

SIGNS = 64
LEAST_SIZE = 1024
MARK = "seeded: "


def noise(name: str, shape: Sequence[int]) -> Floats:
    """With a deviation of 1, and the same on every machine."""
    return uniform(np.random.default_rng(zlib.crc32(name.encode())), shape, 1.0)


def signs(values: Floats) -> bytes:
    return np.signbit(values.flat[:SIGNS]).tobytes()


def scale_between(base: Floats, values: Floats) -> Floats | None:
    """What `base` must be multiplied by to give `values`, if that varies along one axis at most."""
    kept = [slice(1)] * base.ndim
    for axis in range(base.ndim):
        line = (*kept[:axis], slice(None), *kept[axis + 1 :])
        scale: Floats = values[line] / base[line]
        if not np.allclose(scale, scale.flat[0], atol=0):
            break
    else:
        scale = scale[tuple(kept)]
    return scale if np.abs(base * scale - values).max() < 1e-4 * scale.max() else None


def strip_tensor(tensor: onnx.TensorProto, names: dict[bytes, str]) -> None:
    values = onnx.numpy_helper.to_array(tensor)
    for axes in itertools.permutations(range(values.ndim)):
        view = values.transpose(axes)
        name = names.get(signs(view))
        if name and (scale := scale_between(noise(name, view.shape), view)) is not None:
            tensor.doc_string = MARK + json.dumps([name, axes, scale.shape])
            tensor.ClearField("float_data")
            tensor.raw_data = scale.tobytes()
            return


def reseed(tensors: Iterable[onnx.TensorProto], gain: float = 1) -> list[str]:
    """Replaces weights by noise of `gain` times their own deviation, and gives its names."""
    names = []
    for tensor in tensors:
        values = noise(tensor.name, tensor.dims) * onnx.numpy_helper.to_array(tensor).std() * np.float32(gain)
        tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
        names.append(tensor.name)
    return names


def strip(model: onnx.ModelProto, noise_names: Iterable[str]) -> onnx.ModelProto:
    """Leaves vectors, small weights and any that it does not recognise as they are."""
    names = {signs(noise(name, [SIGNS])): name for name in noise_names}
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.dims) > 1 and np.prod(tensor.dims) >= LEAST_SIZE:
            strip_tensor(tensor, names)
    return model


def restore(model: onnx.ModelProto) -> onnx.ModelProto:
    for tensor in model.graph.initializer:
        if tensor.doc_string.startswith(MARK):
            name, axes, scale_shape = json.loads(tensor.doc_string.removeprefix(MARK))
            values = noise(name, [tensor.dims[axis] for axis in axes])
            values *= np.frombuffer(tensor.raw_data, np.float32).reshape(scale_shape)
            tensor.raw_data = np.ascontiguousarray(values.transpose(np.argsort(axes))).tobytes()
            tensor.ClearField("doc_string")
    return model
