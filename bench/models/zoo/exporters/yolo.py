"""YOLOv8n from Ultralytics' own exporter, with seeded weights. Ultralytics is AGPL: for tests only."""

import functools
import os
import tempfile
from pathlib import Path
from typing import Any

import onnx
import torch
import torchvision

from bench.models.zoo import feeds, weightless
from bench.models.zoo.comparisons import LEAST_SCORE, MOST_OVERLAP
from bench.models.zoo.entry import Entry
from bench.models.zoo.exporters import pytorch

DETECTIONS = 25
# A larger one would magnify rounding errors in the scores.
LOGIT_DEVIATION = 0.35
LETTERBOX_GREY = 114 / 255


def standardise(layer: torch.nn.Conv2d, arguments: tuple[torch.Tensor]) -> None:
    """Gives the logits of every class the same mean and deviation."""
    deviation, mean = torch.std_mean(torch.nn.functional.conv2d(arguments[0], layer.weight), (0, 2, 3))
    gain = LOGIT_DEVIATION / deviation
    layer.weight *= gain[:, None, None, None]
    layer.bias.copy_(-mean * gain)


def kept_scores(prediction: torch.Tensor) -> torch.Tensor:
    scores, classes = prediction[4:].max(0)
    best = scores.topk(min(len(scores), 40 * DETECTIONS)).indices
    boxes = torchvision.ops.box_convert(prediction[:4, best].T, "cxcywh", "xyxy")
    return scores[best][torchvision.ops.batched_nms(boxes, scores[best], classes[best], MOST_OVERLAP)]


def seeded(images: torch.Tensor, reach: int = 3) -> tuple[Any, list[str]]:
    """A model that finds about 25 objects in each of `images`, and the names of its noise.

    The sides of a box are about `reach` cells from its centre.
    """
    os.environ.setdefault("YOLO_AUTOINSTALL", "false")
    os.environ.setdefault("YOLO_OFFLINE", "true")
    os.environ.setdefault("YOLO_VERBOSE", "false")
    from ultralytics import YOLO

    model = YOLO("yolov8n.yaml")
    network, head = model.model.eval(), model.model.model[-1]
    bins = head.dfl.conv.weight.data
    names = pytorch.seed(network)
    head.dfl.conv.weight.data = bins
    classifiers = [branch[-1] for branch in head.cv3]
    with torch.no_grad():
        for norm in (layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)):
            norm.weight /= 2  # nearer still to SiLU's linear range, since no pooling averages errors out
        for regressor in (branch[-1] for branch in head.cv2):
            regressor.bias.copy_(-((torch.arange(16).repeat(4) - reach) ** 2) / (1 + reach**2))
        hooks = [classifier.register_forward_pre_hook(standardise) for classifier in classifiers]
        pytorch.calibrate(network, images)
        for hook in hooks:
            hook.remove()

        # The threshold goes into the widest gap near the wanted count, so that rounding moves no score across it.
        logits = torch.cat([kept_scores(row) for row in network(images)[0]]).logit().sort(descending=True).values
        nearby = logits[DETECTIONS * len(images) - 5 :][:11]
        gap = (nearby[:-1] - nearby[1:]).argmax()
        for classifier in classifiers:
            classifier.bias += torch.tensor(LEAST_SCORE).logit() - nearby[gap : gap + 2].mean()
    return model, names


def write(model: Any, folder: Path, **options: object) -> Path:
    model.model.pt_path = str(folder / "yolov8n.pt")  # names the exported file
    return Path(model.export(format="onnx", device="cpu", **options))


@functools.cache
def seeded_for_scenes() -> tuple[Any, list[str]]:
    images = torch.from_numpy(feeds.frames(100, batch=12)["images"])
    images[6:] = LETTERBOX_GREY
    images[6:, :, 140:500] = torch.from_numpy(feeds.frames(101, batch=6, height=360)["images"])
    return seeded(images)


def export(entry: Entry) -> onnx.ModelProto:
    model, names = seeded_for_scenes()
    # NMS is unrolled for the batch size of the export, which becomes the largest.
    options = {"dynamic": "dynamic" in entry.name, "nms": "nms" in entry.name, "batch": entry.other_sizes["batch"]}
    with tempfile.TemporaryDirectory() as folder:
        return weightless.strip(onnx.load(write(model, Path(folder), **options)), names)
