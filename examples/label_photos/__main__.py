"""Finds the objects in a folder of photographs with DETR, names each with ResNet-50, and draws the results."""

import argparse
import colorsys
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from tqdm import tqdm

import laneway
from examples.label_photos import models

# Fewer than `map` allows by default, since photographs are large.
IN_FLIGHT = 8


def read(paths: list[Path]) -> Iterator[tuple[Path, Image.Image]]:
    for path in paths:
        try:
            with Image.open(path) as file:
                photo = ImageOps.exif_transpose(file).convert("RGB")
        except OSError as error:
            tqdm.write(f"skipping {path.name}: {error}")
        else:
            yield path, photo


def draw(photo: Image.Image, found: dict[str, Any], kinds: dict[int, str], labels: dict[int, str]) -> None:
    canvas, line = ImageDraw.Draw(photo), max(round(max(photo.size) / 320), 1)
    font = ImageFont.load_default(max(8 * line, 11))
    colours = [
        tuple(round(255 * part) for part in colorsys.hsv_to_rgb(kind * 0.618 % 1, 0.6, 1)) for kind in found["classes"]
    ]
    for box, colour in zip(found["boxes"], colours, strict=True):
        canvas.rectangle(box.tolist(), outline=colour, width=line)
    taken: list[tuple[float, float, float]] = []  # the left, right and top of each caption
    for row in range(found["count"]):
        text = f"{kinds[found['classes'][row]]}: {labels[found['labels'][row, 0]]} {found['label_scores'][row, 0]:.0%}"
        width, height = (extent + 2 * line for extent in canvas.textbbox((0, 0), text, font)[2:])
        left, top = max(min(found["boxes"][row, 0], photo.width - width), 0), max(found["boxes"][row, 1] - height, 0)
        while any(left < end and start < left + width and abs(top - other) < height for start, end, other in taken):
            top += line
        taken.append((left, left + width, top))
        canvas.rectangle((left, top, left + width, top + height), colours[row])
        canvas.text((left + line, top), text, "black", font)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.label_photos", description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder")
    parser.add_argument("results", type=Path, help="another folder, for the pictures with boxes and labels")
    parser.add_argument("--device")
    parser.add_argument("--models", type=Path, default=Path(".cache/models/trained"), help="where exports are kept")
    arguments = parser.parse_args()
    # Pillow reads more kinds of file than it writes.
    suffixes = {
        suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN and kind in Image.SAVE
    }
    paths = sorted(path for path in arguments.photos.glob("*") if path.suffix.lower() in suffixes)
    if not paths:
        sys.exit(f"there are no photographs in {arguments.photos}")
    if arguments.results.resolve() == arguments.photos.resolve():
        sys.exit("the results would overwrite the photographs; name another folder")
    arguments.results.mkdir(parents=True, exist_ok=True)

    detr, resnet = (models.fetch(name, arguments.models) for name in (models.DETECTOR, models.CLASSIFIER))
    runtime = laneway.Runtime(arguments.device)
    pipeline = laneway.pipelines.detect_and_classify(runtime.load(detr.path), runtime.load(resnet.path), kind="detr")

    photos, waiting = itertools.tee(read(paths))
    requests = ({"frame": np.asarray(photo)} for _, photo in photos)
    results = zip(pipeline.map(requests, window=IN_FLIGHT), waiting, strict=True)
    for found, (path, photo) in tqdm(results, total=len(paths), unit="photo"):
        draw(photo, found, detr.labels, resnet.labels)
        photo.save(arguments.results / path.name, quality=90)
        tqdm.write(f"{path.name}: {', '.join(detr.labels[kind] for kind in found['classes']) or 'nothing'}")


if __name__ == "__main__":
    main()
