"""Tiny seeded instances of common architectures, as their usual exporters write them."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
import torchvision
import transformers
from operator_cases import integers, normal
from torch import nn

WIDTH, HEADS, VOCABULARY = 32, 4, 99
ENCODER = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": HEADS, "intermediate_size": 48}


@dataclass
class Specimen:
    module: nn.Module
    feeds: Callable[[int, int], dict]  # for a batch size and a growth of the other free sizes
    free: dict  # for each input, the names of its free axes
    outputs: list = field(default_factory=lambda: ["y"])


class Wrapped(nn.Module):
    """Calls `model` with positional tensors."""

    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *tensors):
        return self.call(self.model, *tensors)


def tokens(batch, length, past=0):
    mask = np.arange(past + length) < past + length - np.arange(batch)[:, None]
    return {"input_ids": integers(3, VOCABULARY, batch, length), "attention_mask": mask.astype(np.int64)}


def text(model):
    module = Wrapped(model, lambda m, ids, mask: m(input_ids=ids, attention_mask=mask)[0])
    free = {name: {0: "batch", 1: "tokens"} for name in tokens(1, 1)}
    return Specimen(module, lambda batch, growth: tokens(batch, 7 + 3 * growth), free)


def vision(module, step=0, size=64, **options):
    """With a `step`, the image's sizes are free and grow by it."""

    def feeds(batch, growth):
        return {"images": normal(batch, 3, size + step * growth, size + 2 * step * growth)}

    free = {0: "batch", 2: "height", 3: "width"} if step else {0: "batch"}
    return Specimen(module, feeds, {"images": free}, **options)


def first_output(model):
    return Wrapped(model, lambda m, x: m(x)[0])


def bert():
    return text(transformers.BertModel(transformers.BertConfig(vocab_size=VOCABULARY, **ENCODER)))


def distilbert():
    config = transformers.DistilBertConfig(vocab_size=VOCABULARY, dim=WIDTH, n_layers=1, n_heads=HEADS, hidden_dim=48)
    return text(transformers.DistilBertModel(config))


def t5_encoder():
    config = transformers.T5Config(vocab_size=VOCABULARY, d_model=WIDTH, d_kv=8, d_ff=48, num_layers=1, num_heads=HEADS)
    # torch.export cannot trace this model's default attention.
    return text(transformers.T5EncoderModel._from_config(config, attn_implementation="eager"))


def gpt2_with_past():
    def step(model, ids, mask, keys, values):
        cache = transformers.DynamicCache()
        cache.update(keys, values, 0)
        logits = model(input_ids=ids, attention_mask=mask, past_key_values=cache, use_cache=True).logits
        return logits, cache.layers[0].keys, cache.layers[0].values

    def feeds(batch, growth):
        past = 5 + 4 * growth
        cache = {name: normal(batch, HEADS, past, 8, seed=name) for name in ["keys", "values"]}
        return tokens(batch, 3 - 2 * growth, past) | cache

    config = transformers.GPT2Config(vocab_size=VOCABULARY, n_embd=WIDTH, n_layer=1, n_head=HEADS, n_positions=64)
    free = {"input_ids": {0: "batch", 1: "tokens"}, "attention_mask": {0: "batch", 1: "total"}}
    free |= {name: {0: "batch", 2: "past"} for name in ["keys", "values"]}
    return Specimen(
        Wrapped(transformers.GPT2LMHeadModel(config), step), feeds, free, ["logits", "new_keys", "new_values"]
    )


def whisper_encoder():
    config = transformers.WhisperConfig(
        d_model=WIDTH, encoder_layers=1, encoder_attention_heads=HEADS, encoder_ffn_dim=48, max_source_positions=20
    )
    module = first_output(transformers.models.whisper.modeling_whisper.WhisperEncoder(config))
    return Specimen(module, lambda batch, _: {"features": normal(batch, 80, 40)}, {"features": {0: "batch"}})


def wav2vec2():
    config = transformers.Wav2Vec2Config(
        conv_dim=[16] * 3, conv_stride=[5, 2, 2], conv_kernel=[10, 3, 2], num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=4, **ENCODER,
    )  # fmt: skip
    module = first_output(transformers.Wav2Vec2ForCTC(config))
    free = {"sound": {0: "batch", 1: "samples"}}
    return Specimen(module, lambda batch, growth: {"sound": normal(batch, 400 + 133 * growth)}, free)


def mobilenet_v3():
    return vision(torchvision.models.mobilenet_v3_small(width_mult=0.25, num_classes=10), step=9)


def efficientnet():
    block = torchvision.models.efficientnet.MBConvConfig
    blocks = [block(1, 3, 1, 16, 8, 1), block(4, 3, 2, 8, 16, 2), block(4, 5, 2, 16, 24, 1)]
    return vision(torchvision.models.EfficientNet(blocks, 0.2, num_classes=10), step=9, size=32)


def convnext():
    config = transformers.ConvNextConfig(depths=[1] * 4, hidden_sizes=[8, 8, 16, 16], layer_scale_init_value=1.0)
    return vision(first_output(transformers.ConvNextForImageClassification(config)), step=9)


def vit():
    config = transformers.ViTConfig(image_size=32, patch_size=8, **ENCODER)
    return vision(first_output(transformers.ViTForImageClassification(config)), size=32)


def detr():
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], out_features=["stage2"]
    )
    layers = {"layers": 1, "attention_heads": HEADS, "ffn_dim": 48}
    sides = {f"{side}_{name}": value for side in ["encoder", "decoder"] for name, value in layers.items()}
    config = transformers.DetrConfig(backbone_config=backbone, d_model=WIDTH, num_queries=6, init_std=0.2, **sides)
    module = Wrapped(transformers.DetrForObjectDetection(config), lambda m, x: m(x)[:2])
    return vision(module, step=9, size=40, outputs=["logits", "boxes"])


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top, self.middle, self.bottom = self.block(3, 8), self.block(8, 16), self.block(16, 16)
        self.lower_up, self.upper_up = self.block(32, 16), self.block(16, 8)
        self.enlarge, self.head = nn.ConvTranspose2d(16, 8, 2, 2), nn.Conv2d(8, 2, 1)

    @staticmethod
    def block(inputs, outputs):
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU())

    def forward(self, x):
        top = self.top(x)
        middle = self.middle(nn.functional.max_pool2d(top, 2))
        y = self.bottom(nn.functional.max_pool2d(middle, 2))
        y = nn.functional.interpolate(y, size=middle.shape[2:], mode="bilinear", align_corners=True)
        y = self.enlarge(self.lower_up(torch.cat([middle, y], 1)))
        y = nn.functional.pad(y, [0, top.shape[3] - y.shape[3], 0, top.shape[2] - y.shape[2]])
        return self.head(self.upper_up(torch.cat([top, y], 1)))


def unet():
    return vision(UNet(), step=5, size=16)


def create(name):
    torch.manual_seed(0)
    specimen = globals()[name]()
    norms = [module for module in specimen.module.modules() if isinstance(module, nn.BatchNorm2d)]
    # As initialised, batch norm lets the signal die out, and the result would not depend on the input.
    for norm in norms:
        norm.momentum = 1.0
    with torch.no_grad():
        specimen.module.train(bool(norms))(*map(torch.from_numpy, specimen.feeds(4, 0).values()))
    specimen.module.eval()
    return specimen


def export(specimen, path, dynamo):
    feeds = specimen.feeds(2, 0)
    options = {"dynamic_axes": specimen.free, "opset_version": 17}
    if dynamo:
        shapes = tuple(dict.fromkeys(specimen.free[name], torch.export.Dim.DYNAMIC) for name in feeds)
        shapes = (shapes,) if isinstance(specimen.module, Wrapped) else shapes
        options = {"dynamic_shapes": shapes, "external_data": False, "verbose": False}
    example = tuple(map(torch.from_numpy, feeds.values()))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            specimen.module,
            example,
            path,
            input_names=list(feeds),
            output_names=specimen.outputs,
            dynamo=dynamo,
            **options,
        )
