"""Models that label every pixel or voxel."""

import itertools

import onnx
import torch
import torchvision
import transformers
from torch import nn

from bench.models.zoo.entry import Entry
from bench.models.zoo.exporters import pytorch
from bench.models.zoo.exporters.pytorch import Specimen, first_output, transformer


def volume_block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    layers = [
        (nn.Conv3d(n, outputs, 3, step, 1), nn.InstanceNorm3d(outputs, affine=True), nn.LeakyReLU())
        for n, step in ((inputs, stride), (outputs, 1))
    ]
    return nn.Sequential(*itertools.chain(*layers))


class VolumeUNet(nn.Module):
    """With the layers of nnU-Net."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(widths))
        self.enter, self.head = volume_block(1, widths[0]), nn.Conv3d(widths[0], 3, 1)
        self.down = nn.ModuleList(volume_block(narrow, wide, 2) for narrow, wide in pairs)
        self.enlarge = nn.ModuleList(nn.ConvTranspose3d(wide, narrow, 2, 2) for narrow, wide in reversed(pairs))
        self.up = nn.ModuleList(volume_block(2 * narrow, narrow) for narrow, _ in reversed(pairs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x, skips = self.enter(x), []
        for block in self.down:
            skips.append(x)
            x = block(x)
        for enlarge, block in zip(self.enlarge, self.up, strict=True):
            x = block(torch.cat([enlarge(x), skips.pop()], 1))
        return self.head(x)


def unet_3d(size: str) -> Specimen:
    model = VolumeUNet([4, 8] if size == "small" else [32, 64, 128, 256])
    return Specimen(model, lambda _: {0: "batch", 2: "depth", 3: "height", 4: "width"})


def segformer(size: str) -> Specimen:
    small = {"num_encoder_blocks": 2, "depths": [1, 1], "sr_ratios": [2, 1], "hidden_sizes": [8, 16]}
    small |= {"patch_sizes": [7, 3], "strides": [4, 2], "num_attention_heads": [1, 2], "mlp_ratios": [2, 2]}
    small |= {"decoder_hidden_size": 12, "num_labels": 5}
    model = transformer(transformers.SegformerForSemanticSegmentation, size, "", {"num_labels": 19}, small)
    return Specimen(model, lambda _: {0: "batch", 2: "height", 3: "width"}, first_output)


def raft(_: str) -> Specimen:
    def flow(model: nn.Module, before: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
        return model(before, after, num_flow_updates=6)[-1]

    return Specimen(torchvision.models.optical_flow.raft_small(), lambda _: {0: "batch"}, flow)


def mask_rcnn(_: str) -> Specimen:
    """Gives a row for each object: its box as shares of the picture, its score, its class, and its mask in outline."""

    def rows(model: nn.Module, images: torch.Tensor) -> torch.Tensor:
        (found,) = model([images[0]])
        # A mask is pasted at whole pixels, so any rounding can move it by one. In smaller cells that would dominate.
        masks = nn.functional.avg_pool2d(found["masks"], 200).flatten(1)
        return torch.cat([found["boxes"] / 800, found["scores"][:, None], found["labels"][:, None] / 91, masks], 1)

    backbone = torchvision.models.detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet50", weights=None)
    model = torchvision.models.detection.MaskRCNN(backbone, 91, box_score_thresh=0.0, box_detections_per_img=40)
    return Specimen(model, lambda _: {}, rows, fixed_batch=1)


def export(entry: Entry) -> onnx.ModelProto:
    return pytorch.export(entry, {build.__name__: build for build in (unet_3d, segformer, raft, mask_rcnn)})
