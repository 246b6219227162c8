"""Models of sound, from transformers."""

import onnx
import transformers

from bench.models.zoo.entry import Entry
from bench.models.zoo.exporters import pytorch
from bench.models.zoo.exporters.pytorch import SMALL_ENCODER, Specimen, first_output, transformer


def whisper_encoder(size: str) -> Specimen:
    """The sizes of whisper-tiny, which are the configuration's defaults."""
    sides = {"layers": 1, "attention_heads": 4, "ffn_dim": 48}
    small = {f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in sides.items()}
    small |= {"d_model": 32, "max_source_positions": 20}
    model = transformer(transformers.WhisperModel, size, "openai/whisper-tiny", {}, small)
    return Specimen(model.encoder, lambda _: {0: "batch"}, first_output)


def wav2vec2(size: str) -> Specimen:
    small = {"conv_dim": [16] * 3, "conv_stride": [5, 2, 2], "conv_kernel": [10, 3, 2]}
    positions = {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 4}
    kind = transformers.Wav2Vec2ForCTC
    model = transformer(kind, size, "facebook/wav2vec2-base-960h", {}, small | positions | SMALL_ENCODER)
    return Specimen(model, lambda _: {0: "batch", 1: "samples"}, first_output)


def export(entry: Entry) -> onnx.ModelProto:
    return pytorch.export(entry, {build.__name__: build for build in (whisper_encoder, wav2vec2)})
