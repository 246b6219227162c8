"""Models of sound, from transformers, and a recurrent one."""

import onnx
import torch
import transformers
from torch import nn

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


class DeepSpeech(nn.Module):
    """With the layers of Deep Speech 2."""

    def __init__(self, channels: int, width: int, layers: int) -> None:
        super().__init__()
        self.front = nn.Sequential()
        for inputs, window, strides in ((1, (41, 11), (2, 2)), (channels, (21, 11), (2, 1))):
            convolution = nn.Conv2d(inputs, channels, window, strides, (window[0] // 2, window[1] // 2))
            self.front.extend([convolution, nn.BatchNorm2d(channels), nn.Hardtanh(0, 20)])
        self.recurrent = nn.LSTM(20 * channels, width, layers, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * width, 29)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        frames = self.front(features[:, None]).flatten(1, 2).transpose(1, 2)
        return self.head(self.recurrent(frames)[0])


def any_columns(_: str) -> dict[int, str]:
    return {0: "batch", 2: "columns"}


def deep_speech(size: str) -> Specimen:
    return Specimen(DeepSpeech(2, 10, 2) if size == "small" else DeepSpeech(32, 512, 3), any_columns)


def hifigan(size: str) -> Specimen:
    small = {"upsample_initial_channel": 16, "upsample_rates": [4, 2], "upsample_kernel_sizes": [8, 4]}
    small |= {"resblock_kernel_sizes": [3, 5], "resblock_dilation_sizes": [[1, 3], [2]]}
    plain = {"normalize_before": False}
    model = transformer(transformers.SpeechT5HifiGan, size, "", plain, plain | small)
    return Specimen(model, any_columns, lambda model, features: model(features.transpose(1, 2)))


def export(entry: Entry) -> onnx.ModelProto:
    return pytorch.export(entry, {build.__name__: build for build in (whisper_encoder, wav2vec2, deep_speech, hifigan)})
