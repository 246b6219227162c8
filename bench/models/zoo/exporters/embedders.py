"""Models that embed text, each with another kind of attention: windowed, grouped and causal, or biased."""

import onnx
import torch
import transformers

from bench.models.zoo.entry import Entry
from bench.models.zoo.exporters import pytorch
from bench.models.zoo.exporters.pytorch import SMALL_ENCODER, Specimen, transformer
from bench.models.zoo.exporters.text import SMALL_VOCABULARY, encoder


def modernbert_long(size: str) -> Specimen:
    """With eager attention, which spells its masks otherwise. It has few layers, since the oracle stores all scores."""
    tokens = {f"{token}_token_id": 0 for token in ("pad", "bos", "eos", "cls", "sep")}
    small = SMALL_ENCODER | SMALL_VOCABULARY | tokens | {"num_hidden_layers": 2, "local_attention": 8}
    full = {"num_hidden_layers": 6}
    return encoder(transformer(transformers.ModernBertModel, size, "", full, small, attn_implementation="eager"))


def qwen3_embedding(size: str) -> Specimen:
    """The widths of Qwen3-Embedding-0.6B, with fewer layers and a smaller vocabulary."""

    def embed(model: torch.nn.Module, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = model(ids, attention_mask=mask, use_cache=False)[0]
        last = states[torch.arange(states.shape[0], device=ids.device), mask.sum(1) - 1]
        return torch.nn.functional.normalize(last, dim=1)

    heads = {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128}
    full = heads | {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 6, "vocab_size": 30000}
    small = SMALL_ENCODER | SMALL_VOCABULARY | {"num_key_value_heads": 2, "head_dim": 16}
    model = transformer(transformers.Qwen3Model, size, "", full, small)
    return Specimen(model, lambda _: {0: "batch", 1: "sequence"}, embed)


def mpnet(size: str) -> Specimen:
    """Every layer adds one bias to its scores, gathered by buckets of relative position."""
    return encoder(transformer(transformers.MPNetModel, size, "", {}, SMALL_ENCODER | SMALL_VOCABULARY))


def export(entry: Entry) -> onnx.ModelProto:
    return pytorch.export(entry, {build.__name__: build for build in (modernbert_long, qwen3_embedding, mpnet)})
