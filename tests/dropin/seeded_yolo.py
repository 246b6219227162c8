"""Exports YOLOv8n with seeded weights, calibrated so that it finds about 25 objects in Ultralytics' sample photograph.

usage: seeded_yolo.py FOLDER
"""

import sys
from pathlib import Path

import cv2
import torch
from libraries import YOLO_SIZE
from ultralytics import ASSETS, YOLO
from ultralytics.data.augment import LetterBox

DETECTIONS = 25
THRESHOLD = 0.25  # Ultralytics' default


def photograph(name):
    pixels = LetterBox((YOLO_SIZE, YOLO_SIZE))(image=cv2.imread(str(ASSETS / name)))
    return torch.from_numpy(pixels[..., ::-1].copy()).permute(2, 0, 1) / 255


@torch.no_grad()
def calibrate(network):
    """As initialised, the signal dies out in the first layers, and every score is the same."""
    images = torch.stack([photograph("bus.jpg"), photograph("zidane.jpg")])
    norms = [layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1
        # Near its linear range, SiLU does not magnify rounding errors from layer to layer.
        norm.weight.fill_(0.25)
        norm.bias.fill_(0.5)
    network.train()(images)
    network.eval()

    classifiers = [branch[-1] for branch in network.model[-1].cv3]
    for classifier in classifiers:
        classifier.weight *= 3
        classifier.weight -= classifier.weight.mean(1, keepdim=True)
        classifier.bias.zero_()
    for regressor in (branch[-1] for branch in network.model[-1].cv2):
        # Small boxes seldom overlap, so none is suppressed by a hair.
        regressor.bias.copy_(-2.0 * torch.arange(16).repeat(4))

    # The threshold goes into the widest gap near the wanted count, so that rounding moves no score across it.
    logits = network(images[:1])[0][0, 4:].amax(0).logit().sort(descending=True).values
    nearby = logits[DETECTIONS - 5 : DETECTIONS + 6]
    gap = (nearby[:-1] - nearby[1:]).argmax()
    for classifier in classifiers:
        classifier.bias += torch.tensor(THRESHOLD).logit() - nearby[gap : gap + 2].mean()


if __name__ == "__main__":
    torch.manual_seed(0)
    model = YOLO("yolov8n.yaml")
    calibrate(model.model)
    model.model.pt_path = str(Path(sys.argv[1]) / "yolov8n.pt")  # names the exported file
    model.export(format="onnx", imgsz=YOLO_SIZE, simplify=False, device="cpu")
