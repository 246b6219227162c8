"""TensorFlow's models, exported in an environment of their own, since transformers 5 has no TensorFlow."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from bench.models.files import ROOT
from bench.models.zoo import feeds, seeding, weightless
from bench.models.zoo.entry import Entry

PYTHON = ROOT / ".cache" / "tensorflow" / "bin" / "python"


def seed(model: Any) -> list[str]:
    """Gives the names of the noise that it used."""
    names = []
    for weight in model.trainable_weights:
        name, shape = weight.name.removesuffix(":0"), list(weight.shape)
        kind = "Embedding" if "/embeddings/" in name else "BatchNorm" if "bn" in name.lower() else ""
        weight.assign(seeding.seeded("Norm" if "LayerNorm" in name else kind, name, shape, int(np.prod(shape[:-1]))))
        names.append(name)
    return names


def export_here(name: str) -> onnx.ModelProto:
    import tensorflow as tf
    import tf2onnx
    import tf_keras

    if name == "tf_roberta":
        import transformers
        from transformers import activations_tf

        # Recent TensorFlow computes GELU with Erfc, which tf2onnx cannot convert. This is the earlier form, with Erf.
        activations_tf.ACT2FN["gelu"] = activations_tf._gelu
        config = transformers.RobertaConfig(max_position_embeddings=514, type_vocab_size=1, num_labels=16)
        model = transformers.TFRobertaForSequenceClassification(config)
        model.build_in_name_scope()
        names = seed(model)
        inputs = [tf.TensorSpec([None, None], tf.int32, name) for name in ("input_ids", "attention_mask")]
    else:
        model = tf_keras.applications.MobileNetV2(weights=None, classifier_activation=None)
        names = seed(model)
        for layer in model.layers:
            layer.momentum = 0.0  # so that one step gives each batch norm the statistics of its input
        model(feeds.nhwc_images(100, batch=4)["images"], training=True)
        inputs = [tf.TensorSpec([None, 224, 224, 3], tf.float32, "images")]
    graph, _ = tf2onnx.convert.from_keras(model, inputs, opset=15)
    return weightless.strip(graph, names)


def export(entry: Entry) -> onnx.ModelProto:
    if not PYTHON.is_file():
        raise ModuleNotFoundError(name="tensorflow")
    environment = os.environ | {"TF_USE_LEGACY_KERAS": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "graph.onnx"
        subprocess.run([PYTHON, "-m", __name__, entry.name, path], cwd=ROOT, env=environment, check=True)
        return onnx.load(path)


if __name__ == "__main__":
    onnx.save(export_here(sys.argv[1]), sys.argv[2])
