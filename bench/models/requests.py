"""Seeded requests for the project's models."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]

PADDING_TOKEN = 1
FIRST_WORD_TOKEN = 3


def vocabulary_size(name: str) -> int:
    if name == "minilm":
        return 30522
    return 211 if name.endswith("_small") else 50265


def images(random: np.random.Generator, batch: int, height: int, width: int) -> NDArray[np.float32]:
    """Noise over coloured stripes. Images of noise alone all look the same to a network after its pooling."""
    rows, columns = np.ogrid[:height, :width]
    down, across, tint, contrast = random.uniform(-1, 1, (4, batch, 3, 1, 1))
    stripes = tint + 1.5 * contrast * np.sin(down * rows + across * columns)
    pixels: NDArray[np.float32] = (stripes + 0.3 * random.standard_normal(stripes.shape)).astype(np.float32)
    return pixels


def tokens(random: np.random.Generator, name: str, lengths: list[int], sequence: int) -> Tensors:
    mask = np.arange(sequence) < np.array(lengths)[:, None]
    words = random.integers(FIRST_WORD_TOKEN, vocabulary_size(name), mask.shape)
    return {"input_ids": np.where(mask, words, PADDING_TOKEN), "attention_mask": mask.astype(np.int64)}


def request(name: str, seed: int, batch: int, sequence: int = 0, masked_row: bool = False) -> Tensors:
    """For a model of text, rows after the first are padded, and `masked_row` leaves no token in the last."""
    random = np.random.default_rng(seed)
    small = name.endswith("_small")
    if name.startswith("mlp"):
        # A block adds at most 0.1, which larger inputs would drown.
        return {"x": 0.15 * random.standard_normal((batch, 40 if small else 512), dtype=np.float32)}
    if name.startswith("resnet50"):
        return {"x": images(random, batch, *((29, 35) if small else (224, 224)))}
    lengths = [sequence, *random.integers(1, sequence, batch - 1, endpoint=True).tolist()]
    if masked_row:
        lengths[-1] = 0
    inputs = tokens(random, name, lengths, sequence)
    return inputs | {"token_type_ids": np.zeros_like(inputs["input_ids"])} if name == "minilm" else inputs
