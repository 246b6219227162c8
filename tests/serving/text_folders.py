"""Small models in folders as the Hugging Face Hub has them. Each character is a token."""

import json
import string

import decoders
import numpy as np
import onnx
import served
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, processors
from tokenizers import decoders as detokenizers

SPECIAL = ["<s>", "</s>", "<unk>", "<turn>"]
BYTES = ["<0xC3>", "<0xA9>"]  # of é
WORDS = [*SPECIAL, *BYTES, *(string.ascii_lowercase + " {}<>/.*0123456789")][: decoders.VOCABULARY]
TABLE = np.random.default_rng(0).normal(size=(len(WORDS), 6)).astype(np.float32)
TEMPLATE = "{% for m in messages %}{{ m.role[0] }}{{ m.content }}<turn>{% endfor %}{{ bos_token }}"


def ids_of(text):
    return [WORDS.index(letter) for letter in text]


def tokenizer(wraps):
    made = Tokenizer(models.BPE({word: i for i, word in enumerate(WORDS)}, [], unk_token="<unk>", byte_fallback=True))
    made.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
    made.decoder = detokenizers.Sequence([detokenizers.ByteFallback(), detokenizers.Fuse()])
    made.add_special_tokens(SPECIAL)
    if wraps:
        made.post_processor = processors.TemplateProcessing(
            "<s> $A </s>", "<s> $A </s> $B:1", [("<s>", 0), ("</s>", 1)]
        )
        made.enable_padding(length=40)
    return made


def write(folder, wraps, **files):
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer(wraps).save(str(folder / "tokenizer.json"))
    for name, contents in files.items():
        (folder / f"{name}.json").write_text(json.dumps(contents), encoding="utf-8-sig")


def save_encoder(path, output, last_node):
    served.save(
        path,
        f"""g (int64[b, n] input_ids, int32[b, n] attention_mask, int64[b, n] token_type_ids) => ({output})
        <int64[1] last = {{2}}, int64[2] axes = {{1, 2}}, int64[1] one = {{1}}> {{
            rows = Gather(table, input_ids)
            mask = Cast <to = 7> (attention_mask)
            weight = Add(mask, token_type_ids)
            column = Unsqueeze(weight, last)
            factor = Cast <to = 1> (column)
            hidden = Mul(rows, factor)
            {last_node}
        }}""",
    )
    model = onnx.load(path)
    model.graph.initializer.append(onnx.numpy_helper.from_array(TABLE, "table"))
    onnx.save(model, path)


def save_embedder(folder, pooling=None, after=("Normalize",), **files):
    if pooling:
        kinds = ["Transformer", "Pooling", *after]
        files["modules"] = [{"type": f"sentence_transformers.models.{kind}", "path": kind} for kind in kinds]
        (folder / "Pooling").mkdir(parents=True)
        (folder / "Pooling/config.json").write_text(json.dumps(pooling))
    write(folder, True, config={"max_position_embeddings": 32}, **files)
    save_encoder(folder / "onnx/model.onnx", "float[b, n, 6] last_hidden_state", "last_hidden_state = Identity(hidden)")


def save_reranker(folder):
    write(folder, True, config={"architectures": ["BertForSequenceClassification"], "max_position_embeddings": 16})
    mean = "all = ReduceMean <keepdims = 0> (hidden, axes) logits = Unsqueeze(all, one)"
    save_encoder(folder / "model.onnx", "float[b, 1] logits", mean)


def save_chat(folder, template=TEMPLATE, **settings):
    config = {"architectures": ["LlamaForCausalLM"], "max_position_embeddings": decoders.LONGEST}
    write(folder, False, config=config, tokenizer_config={"bos_token": {"content": "<s>"}, "chat_template": template})
    decoders.export(folder, settings)
