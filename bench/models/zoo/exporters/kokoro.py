"""The hub's graph of Kokoro. Its large weights are seeded at their trained spread, so that the offline kit holds it."""

import numpy as np
import onnx

from bench.models.zoo import weightless
from bench.models.zoo.entry import Entry


def trained() -> onnx.ModelProto:
    from huggingface_hub import hf_hub_download

    return onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))


def with_real_bins(model: onnx.ModelProto) -> onnx.ModelProto:
    """ONNX Runtime leaves a residue in the first and last bins, and Kokoro takes a phase from its sign."""
    (place,) = (i for i, node in enumerate(model.graph.node) if node.op_type == "STFT")
    spectrum, kept = model.graph.node[place].output[0], np.ones((11, 2), bool)
    kept[[0, -1], 1] = False
    model.graph.node[place].output[0] = "raw"
    model.graph.node.insert(place + 1, onnx.helper.make_node("Where", ["kept", "raw", "zero"], [spectrum]))
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (kept, np.float32(0)), ("kept", "zero")))
    return model


def export(_: Entry) -> onnx.ModelProto:
    model = with_real_bins(trained())
    floats = (tensor for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT)
    large = (tensor for tensor in floats if len(tensor.dims) > 1 and np.prod(tensor.dims) >= 2**14)
    return weightless.strip(model, weightless.reseed(large))
