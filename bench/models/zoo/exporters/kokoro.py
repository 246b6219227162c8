"""The hub's graph of Kokoro. Its large weights are seeded, so that the offline kit holds it."""

import numpy as np
import onnx

from bench.models.zoo import weightless
from bench.models.zoo.entry import Entry

BINS = 11


def trained() -> onnx.ModelProto:
    from huggingface_hub import hf_hub_download

    return onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))


def with_real_bins(model: onnx.ModelProto) -> onnx.ModelProto:
    """ONNX Runtime leaves a residue in the first and last bins, and Kokoro takes a phase from its sign."""
    (place,) = (i for i, node in enumerate(model.graph.node) if node.op_type == "STFT")
    spectrum, kept = model.graph.node[place].output[0], np.ones((BINS, 2), bool)
    kept[[0, -1], 1] = False
    model.graph.node[place].output[0] = "raw"
    model.graph.node.insert(place + 1, onnx.helper.make_node("Where", ["kept", "raw", "zero"], [spectrum]))
    for name, values in {"kept": kept, "zero": np.zeros((), np.float32)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


def export(_: Entry) -> onnx.ModelProto:
    model = with_real_bins(trained())
    floats = (tensor for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT)
    large = (tensor for tensor in floats if len(tensor.dims) > 1 and np.prod(tensor.dims) >= 2**14)
    # At their full deviation, the sound explodes and rounding changes its length.
    names = weightless.reseed(large, gain=0.5)
    # The seeded pitch is unvoiced, so these channels are the phases of empty bins, which rounding alone decides.
    for tensor in model.graph.initializer:
        if "noise_convs" in tensor.name and len(tensor.dims) == 3:
            values = onnx.numpy_helper.to_array(tensor) * (np.arange(2 * BINS) < BINS)[:, None]
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    return weightless.strip(model, names)
