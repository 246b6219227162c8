"""Models of text, from transformers."""

import onnx
import torch
import transformers

from bench.models.zoo.entry import Entry
from bench.models.zoo.exporters import pytorch
from bench.models.zoo.exporters.pytorch import SMALL_ENCODER, Specimen, first_output, transformer

SMALL_VOCABULARY = {"vocab_size": 99}


def encoder(model: torch.nn.Module) -> Specimen:
    return Specimen(model, lambda _: {0: "batch", 1: "sequence"}, first_output)


def bert(size: str) -> Specimen:
    small = SMALL_ENCODER | SMALL_VOCABULARY
    return encoder(transformer(transformers.BertModel, size, "google-bert/bert-base-uncased", {}, small))


def distilbert(size: str) -> Specimen:
    small = {"dim": 32, "n_layers": 1, "n_heads": 4, "hidden_dim": 48} | SMALL_VOCABULARY
    return encoder(transformer(transformers.DistilBertModel, size, "distilbert/distilbert-base-uncased", {}, small))


def t5_encoder(size: str) -> Specimen:
    small = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4} | SMALL_VOCABULARY
    # torch.export cannot trace this model's default attention.
    kind = transformers.T5EncoderModel
    return encoder(transformer(kind, size, "google-t5/t5-small", {}, small, attn_implementation="eager"))


def modernbert(size: str) -> Specimen:
    """Rotary positions, and a window of attention in two layers of three."""
    tokens = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 0)
    small = SMALL_ENCODER | SMALL_VOCABULARY | tokens | {"num_hidden_layers": 2, "local_attention": 6}
    return encoder(transformer(transformers.ModernBertModel, size, "", {"num_hidden_layers": 12}, small))


def deberta(size: str) -> Specimen:
    """The settings of DeBERTa-v3-small, with a smaller vocabulary."""
    relative = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_biased_input": False}
    relative |= {"share_att_key": True, "norm_rel_ebd": "layer_norm"}
    widths = {"hidden_size": 768, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 3072}
    full = relative | widths | {"vocab_size": 30000, "position_buckets": 256}
    small = relative | SMALL_ENCODER | SMALL_VOCABULARY | {"position_buckets": 8}
    return encoder(transformer(transformers.DebertaV2Model, size, "", full, small))


def gpt2_with_past(size: str) -> Specimen:
    def step(model: torch.nn.Module, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ids, mask, positions, *past = inputs
        cache = transformers.DynamicCache()
        for layer, pair in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(*pair, layer)
        logits = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    def free_axes(name: str) -> dict[int, str]:
        if name.startswith("past"):
            return {0: "batch", 2: "past"}
        return {0: "batch", 1: "total" if name == "attention_mask" else "sequence"}

    small = {"n_embd": 32, "n_layer": 1, "n_head": 4, "n_positions": 64} | SMALL_VOCABULARY
    model = transformer(transformers.GPT2LMHeadModel, size, "openai-community/gpt2", {}, small)
    present = [f"present.{layer}.{part}" for layer in range(model.config.n_layer) for part in ("key", "value")]
    return Specimen(model, free_axes, step, ["logits", *present])


def rotary_decoder(size: str) -> Specimen:
    def hidden_states(model: torch.nn.Module, *inputs: torch.Tensor) -> torch.Tensor:
        ids, mask, positions = inputs
        return model(ids, attention_mask=mask, position_ids=positions, use_cache=False)[0]

    heads = {"num_key_value_heads": 2, "max_position_embeddings": 4096}
    full = heads | {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1024, "num_hidden_layers": 6}
    small = heads | SMALL_ENCODER | SMALL_VOCABULARY
    model = transformer(transformers.LlamaModel, size, "HuggingFaceTB/SmolLM2-135M-Instruct", full, small)
    return Specimen(model, lambda _: {0: "batch", 1: "sequence"}, hidden_states)


def export(entry: Entry) -> onnx.ModelProto:
    architectures = (bert, distilbert, t5_encoder, modernbert, deberta, gpt2_with_past, rotary_decoder)
    return pytorch.export(entry, {build.__name__: build for build in architectures})
