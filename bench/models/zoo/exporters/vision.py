"""Models of images, from torchvision and transformers, and a U-Net."""

import itertools

import onnx
import torch
import torchvision
import transformers
from torch import nn

from bench.models.zoo.entry import Entry
from bench.models.zoo.exporters import pytorch
from bench.models.zoo.exporters.pytorch import SMALL_ENCODER, Specimen, first_output, transformer


def any_size(_: str) -> dict[int, str]:
    return {0: "batch", 2: "height", 3: "width"}


def mobilenet_v3(size: str) -> Specimen:
    if size == "small":
        return Specimen(torchvision.models.mobilenet_v3_small(width_mult=0.25, num_classes=10), any_size)
    return Specimen(torchvision.models.mobilenet_v3_large(), any_size)


def efficientnet(size: str) -> Specimen:
    if size == "small":
        block = torchvision.models.efficientnet.MBConvConfig
        blocks = [block(1, 3, 1, 16, 8, 1), block(4, 3, 2, 8, 16, 2), block(4, 5, 2, 16, 24, 1)]
        return Specimen(torchvision.models.EfficientNet(blocks, 0.2, num_classes=10), any_size)
    return Specimen(torchvision.models.efficientnet_b0(), any_size)


def convnext(size: str) -> Specimen:
    kind, small = transformers.ConvNextForImageClassification, {"depths": [1] * 4, "hidden_sizes": [8, 8, 16, 16]}
    model = transformer(kind, size, "facebook/convnext-tiny-224", {"num_labels": 1000}, small | {"num_labels": 10})
    return Specimen(model, any_size, first_output)


def vit(size: str) -> Specimen:
    small = SMALL_ENCODER | {"image_size": 32, "patch_size": 8, "num_labels": 10}
    kind = transformers.ViTForImageClassification
    model = transformer(kind, size, "google/vit-base-patch16-224", {"num_labels": 1000}, small)
    return Specimen(model, lambda _: {0: "batch"}, first_output)


def swin(size: str) -> Specimen:
    if size == "small":
        model = torchvision.models.SwinTransformer([4, 4], 8, [2, 1], [2, 2], [4, 4], num_classes=10)
        return Specimen(model, lambda _: {0: "batch"})
    return Specimen(torchvision.models.swin_t(), lambda _: {0: "batch"})


def resnet50(size: str) -> Specimen:
    model = transformer(transformers.ResNetForImageClassification, size, "microsoft/resnet-50", {}, {})
    return Specimen(model, any_size, first_output)


def detr(size: str) -> Specimen:
    full = {"backbone_config": transformers.ResNetConfig(out_features=["stage4"]), "num_labels": 91}
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], out_indices=[2])
    layers = {"layers": 1, "attention_heads": 4, "ffn_dim": 48}
    small = {f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in layers.items()}
    small |= {"backbone_config": backbone, "d_model": 32, "num_queries": 6}
    model = transformer(transformers.DetrForObjectDetection, size, "facebook/detr-resnet-50", full, small)
    return Specimen(model, any_size, lambda model, images: model(images)[:2], ["logits", "boxes"])


def double_convolution(inputs: int, outputs: int) -> nn.Module:
    layers = [(nn.Conv2d(n, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()) for n in (inputs, outputs)]
    return nn.Sequential(*itertools.chain(*layers))


class UNet(nn.Module):
    """Enlarges in both of the usual ways: the lowest level by interpolation, the others by transposed convolution."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.down = nn.ModuleList(itertools.starmap(double_convolution, itertools.pairwise([3, *widths, widths[-1]])))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(double_convolution(2 * width, width) for width in widths[::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        skip = skips.pop()
        x = nn.functional.interpolate(self.down[-1](x), size=skip.shape[2:], mode="bilinear", align_corners=True)
        x = self.up[0](torch.cat([skip, x], 1))
        for enlarge, block, skip in zip(self.enlarge, self.up[1:], skips[::-1], strict=True):
            x = enlarge(x)
            x = nn.functional.pad(x, [0, skip.shape[3] - x.shape[3], 0, skip.shape[2] - x.shape[2]])
            x = block(torch.cat([skip, x], 1))
        return self.head(x)


def unet(size: str) -> Specimen:
    return Specimen(UNet([8, 16] if size == "small" else [32, 64, 128, 256]), any_size)


def export(entry: Entry) -> onnx.ModelProto:
    builders = (mobilenet_v3, efficientnet, convnext, vit, swin, resnet50, detr, unet)
    return pytorch.export(entry, {build.__name__: build for build in builders})
