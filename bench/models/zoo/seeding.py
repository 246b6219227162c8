"""Seeded weights for any framework's layers, under which every layer matters while rounding errors stay small."""

import math
import re
from collections.abc import Sequence

import numpy as np

from bench.models.weights import Rule
from bench.models.zoo.weightless import Floats, noise

# The first rule that matches "KIND:NAME" holds, where KIND is the class of the layer.
RULES = (
    # Where activations bend little, errors do not grow from layer to layer.
    Rule(r"BatchNorm.*(weight|gamma)", 0.07, mean=0.5),
    Rule(r"BatchNorm.*(bias|beta)", 0.1, mean=0.5),
    Rule(r"Norm.*(weight|gamma)", 0.15, mean=1.0),
    Rule(r"layer_scale\w*", 0.1, mean=0.5),
    # GPT-2 also computes its logits with this table. Were it larger, the input token's logit would dwarf the others.
    Rule(r"wte\.weight", 0.2),
    Rule(r"Embedding.*(weight|embeddings|token)", 1.0),
    Rule(r"bias|beta|bias_[ih]h_\w+", 0.1),
    # The lengths of wav2vec2's normalised filters.
    Rule(r"original0", 0.2, mean=2.0),
    # Scores then have a deviation of 2, so that a token attends to a few others. T5 does not divide its scores.
    Rule(r"SelfAttention\.q\.weight", math.sqrt(2) / 8),
    Rule(r"\W(query|key|[qk](_lin|_proj)?|c_attn)\W(weight|kernel)", math.sqrt(2)),
    # With stronger residual branches, all tokens would soon be alike.
    Rule(r"\W(output\Wdense|out_lin|lin2|c_proj|o|wo|out_proj|o_proj|output_dense|mlp\.fc2)\W(weight|kernel)", 0.5),
    Rule(r"feature_extractor.*conv\.weight", 1.6),
    Rule(r"", 1.0),
)


def seeded(kind: str, name: str, shape: Sequence[int], fan_in: int) -> Floats:
    rule = next(rule for rule in RULES if re.search(f"({rule.pattern})$", f"{kind}:{name}"))
    is_gain = len(shape) > 1 and "Embedding" not in kind and not rule.mean
    values = noise(name, shape)
    values *= rule.spread / math.sqrt(fan_in if is_gain else 1)
    values += np.float32(rule.mean)
    return values
