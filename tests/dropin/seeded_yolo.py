"""Exports YOLOv8n with seeded weights, calibrated so that it finds about 25 objects in Ultralytics' sample photograph.

usage: seeded_yolo.py FOLDER
"""

import sys
from pathlib import Path

import cv2
import torch
from libraries import YOLO_SIZE
from ultralytics import ASSETS
from ultralytics.data.augment import LetterBox

from bench.models.zoo.exporters import yolo

if __name__ == "__main__":
    pixels = LetterBox((YOLO_SIZE, YOLO_SIZE))(image=cv2.imread(str(ASSETS / "bus.jpg")))
    image = torch.from_numpy(pixels[..., ::-1].copy()).permute(2, 0, 1) / 255
    # Small boxes seldom overlap, so none is suppressed by a hair.
    model, _ = yolo.seeded(image[None], reach=0)
    yolo.write(model, Path(sys.argv[1]), imgsz=YOLO_SIZE, simplify=False)
