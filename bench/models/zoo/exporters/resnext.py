"""ResNeXt, whose 3 by 3 convolutions are in groups."""

import onnx
from torchvision.models import resnet

from bench.models.zoo.entry import Entry
from bench.models.zoo.exporters import pytorch
from bench.models.zoo.exporters.pytorch import Specimen


def resnext(size: str) -> Specimen:
    if size == "small":
        model = resnet.ResNet(resnet.Bottleneck, [1] * 4, num_classes=10, groups=4, width_per_group=2)
    else:
        model = resnet.resnext50_32x4d()
    return Specimen(model, lambda _: {0: "batch", 2: "height", 3: "width"})


def export(entry: Entry) -> onnx.ModelProto:
    return pytorch.export(entry, {"resnext": resnext})
