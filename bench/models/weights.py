"""Seeded weights under which every layer matters, while rounding errors stay small.

A framework's own initialisation hides faults: biases are zero, norms are the identity, attention is uniform and
residual branches add almost nothing.
"""

import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Rule:
    """Values are uniform. A matrix or filter has `spread` divided by the root of its fan-in, which makes it a gain."""

    pattern: str
    spread: float
    mean: float = 0.0


# The first rule that matches a weight's name holds.
RULES = (
    # Most gates are nearly shut, so the sum of the blocks stays small beside one open gate.
    Rule(r"gate\.bias", 0.5, mean=-2.0),
    Rule(r"gate\.weight", 3.5),
    Rule(r"hidden\.weight", 3.0),
    # The gains of the convolutions keep activations near 1 through all sixteen blocks.
    Rule(r"conv3\.weight", 0.55),
    Rule(r"conv\d\.weight", math.sqrt(2)),
    Rule(r"_embeddings\.weight", 1.0),
    Rule(r"LayerNorm\.weight", 0.15, mean=1.0),
    Rule(r"LayerNorm\.bias", 0.05),
    # Scores then have a deviation of 2, so that a token attends to a few others.
    Rule(r"(query|key)\.transposed_weight", math.sqrt(2)),
    Rule(r"output\.dense\.transposed_weight", 0.5),
    # Errors are measured against the largest output, and two logits around zero would often both be tiny.
    Rule(r"out_proj\.bias", 0.2, mean=1.2),
    Rule(r"bias", 0.1),
    Rule(r"weight", 1.0),
)


def uniform(random: np.random.Generator, shape: Sequence[int], deviation: float) -> NDArray[np.float32]:
    values = random.random(shape, dtype=np.float32)
    values -= 0.5
    values *= math.sqrt(12) * deviation
    return values


def draw(name: str, shape: Sequence[int]) -> NDArray[np.float32]:
    """The values of the named weight: the same in every variant of a model and on every machine."""
    rule = next(rule for rule in RULES if re.search(rule.pattern + "$", name))
    random = np.random.default_rng(zlib.crc32(name.encode()))
    if len(shape) == 1 or name.endswith("_embeddings.weight"):
        return uniform(random, shape, rule.spread) + np.float32(rule.mean)
    fan_in = shape[0] if name.endswith("transposed_weight") else math.prod(shape[1:])
    values = uniform(random, shape, rule.spread / math.sqrt(fan_in))
    if len(shape) == 4:
        # The exporter folds each batch norm into its convolution, which leaves a scale for each filter.
        values *= 1 + uniform(random, (shape[0], 1, 1, 1), 0.2)
    return values
