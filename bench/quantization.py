"""`laneway.quantize` beside ONNX Runtime's `quantize_static`, on trained models and real inputs that neither has seen.

The figures are agreements with the float model, not accuracy on a data set.
"""

import argparse
import functools
import logging
import random
import re
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import laneway
from laneway.pipelines import IMAGENET_MEAN, IMAGENET_STD

FOLDER = Path(__file__).parents[1] / ".cache" / "models" / "quantization"
PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket", "stereo_motorcycle")
CLEAR_PROBABILITY = 0.5

Feeds = dict[str, NDArray[Any]]


def crops(count: int, seed: int) -> list[Feeds]:
    import cv2
    import skimage.data

    draws, found = random.Random(seed), []
    for i in range(count):
        photograph = getattr(skimage.data, PHOTOGRAPHS[i % len(PHOTOGRAPHS)])()
        photograph = photograph[0] if isinstance(photograph, tuple) else photograph
        side = draws.randint(min(photograph.shape[:2]) // 2, min(photograph.shape[:2]))
        top, left = (draws.randint(0, size - side) for size in photograph.shape[:2])
        crop = cv2.resize(photograph[top : top + side, left : left + side], (224, 224), interpolation=cv2.INTER_AREA)
        pixels = (crop / 255 - IMAGENET_MEAN) / IMAGENET_STD
        found.append({"pixel_values": pixels.transpose(2, 0, 1)[None].astype(np.float32, order="C")})
    return found


def sentences(name: str, count: int, seed: int) -> list[Feeds]:
    """Of Python's manual. The two seeds take different halves."""
    import transformers

    prose = re.findall(r"(?<=\. )[A-Z][\w ,'-]{30,160}\.", " ".join(" ".join(topics.values()).split()))
    chosen = random.Random(seed).sample(sorted(set(prose))[seed::2], count)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return [
        {key: tokenizer(text, return_tensors="np")[key] for key in ("input_ids", "attention_mask")} for text in chosen
    ]


def export(name: str, head: str, example: Feeds, path: Path) -> None:
    import torch
    import transformers

    model = getattr(transformers, head).from_pretrained(name, attn_implementation="eager").eval()
    run = model.forward

    def forward(*inputs: Any) -> Any:
        output = run(**dict(zip(example, inputs, strict=True)))[0]
        return output.mean(1) if output.ndim == 3 else output

    model.forward = forward
    axes = {key: {0: "batch", **({1: "tokens"} if x.ndim == 2 else {})} for key, x in example.items()}
    inputs = tuple(map(torch.from_numpy, example.values()))
    torch.onnx.export(
        model,
        inputs,
        path,
        input_names=[*example],
        output_names=["y"],
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )


def same_label(wanted: NDArray[Any], got: NDArray[Any]) -> str:
    likeliest = 1 / np.exp(wanted - wanted.max(1, keepdims=True)).sum(1)
    is_same = (wanted.argmax(1) == got.argmax(1))[likeliest >= CLEAR_PROBABILITY]
    return f"{is_same.mean():.1%} of {len(is_same)} labels"


def cosine(wanted: NDArray[Any], got: NDArray[Any]) -> str:
    cosines = (wanted * got).sum(1) / np.linalg.norm(wanted, axis=1) / np.linalg.norm(got, axis=1)
    return f"cosine {cosines.mean():.4f}, least {cosines.min():.4f}"


MINILM, SST2 = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MODELS: dict[str, tuple[str, str, Callable[[int, int], list[Feeds]], Callable[..., str]]] = {
    "resnet50": ("microsoft/resnet-50", "AutoModelForImageClassification", crops, same_label),
    "minilm": (MINILM, "AutoModel", functools.partial(sentences, MINILM), cosine),
    "sst2": (SST2, "AutoModelForSequenceClassification", functools.partial(sentences, SST2), same_label),
}


def quantize_with_ort(source: Path, samples: list[Feeds], path: Path) -> None:
    from onnxruntime import quantization

    logging.disable(logging.WARNING)
    reader = SimpleNamespace(get_next=functools.partial(next, iter(samples), None))
    # A mask's range would leave nothing of the scores that it is added to.
    kinds = ["MatMul", "Gemm"] if "input_ids" in samples[0] else None
    quantization.quantize_static(source, path, reader, per_channel=True, op_types_to_quantize=kinds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--samples", type=int, default=128)
    parser.add_argument("--unseen", type=int, default=200)
    parser.add_argument("--tolerance", type=float, default=0.1)
    parser.add_argument("--device", default="auto")
    given = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    for key in given.models:
        name, head, draw, compare = MODELS[key]
        source, ours, theirs = (FOLDER / f"{key}{suffix}.onnx" for suffix in ("", ".laneway", ".ort"))
        samples, unseen = draw(given.samples, 0), draw(given.unseen, 1)
        if not source.exists():
            export(name, head, samples[0], source)
        start = time.perf_counter()
        report = laneway.quantize(source, samples, output=ours, tolerance=given.tolerance, device=given.device)
        print(
            f"{key}, in {time.perf_counter() - start:.0f} s",
            *(f"  {k}: {v}" for k, v in report.summary.items()),
            sep="\n",
        )
        quantize_with_ort(source, samples, theirs)
        results = {}
        for path in (source, ours, theirs) if report.output else (source, theirs):
            model = laneway.load(path, device=given.device, precision="fp32" if path == source else None)
            results[path] = np.concatenate([model.run(feeds)["y"] for feeds in unseen])
            print(f"  {path.name}: {compare(results[source], results[path])}")


if __name__ == "__main__":
    main()
