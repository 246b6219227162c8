"""Text to tokens and back, as a model's folder prescribes. The server runs this without the rest of the package."""

import json
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

_CONFIGS = (
    "config.json",
    "config_sentence_transformers.json",
    "genai_config.json",
    "modules.json",
    "sentence_bert_config.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
)
_DECODERS = ("decoder_model_merged.onnx", "decoder_model.onnx")
_GENERATING = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "MarianMTModel")
# In the order in which sentence-transformers joins them.
_POOLING_FLAGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
# Their positions start after the padding's index.
_OFFSET_POSITIONS = ("camembert", "mpnet", "roberta", "xlm-roberta")
_TOKENS_WITHOUT_A_LIMIT = 4096
_NO_LIMIT = 10**9

Encoded = tuple[list[int], list[int]]


@dataclass(frozen=True)
class Settings:
    task: str
    most_tokens: int
    has_encoder: bool
    pooling: list[str]
    unpooled_tokens: int
    normalises: bool
    other_module: str


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8") from None


def _read_json(path: Path) -> Any:
    try:
        return json.loads(_read(path))
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None


def _kind_of(module: Mapping[str, str]) -> str:
    return module["type"].rpartition(".")[2]


def read_folder(folder: Path) -> dict[str, Any]:
    """All that a TextModel needs, as JSON can hold it."""
    files = {name: _read_json(folder / name) for name in _CONFIGS if (folder / name).is_file()}
    files["tokenizer.json"] = _read(folder / "tokenizer.json")
    if (folder / "chat_template.jinja").is_file():
        files["chat_template.jinja"] = _read(folder / "chat_template.jinja")
    for module in files.get("modules.json", ()):
        if _kind_of(module) == "Pooling":
            files["pooling"] = _read_json(folder / module["path"] / "config.json")
    files["has_decoder"] = any((folder / place / name).is_file() for place in (".", "onnx") for name in _DECODERS)
    return files


class TextModel:
    def __init__(self, files: Mapping[str, Any]) -> None:
        from tokenizers import Tokenizer

        self._files = files
        try:
            self._tokenizer = Tokenizer.from_str(files["tokenizer.json"])
        except Exception as error:
            raise ValueError(f"tokenizer.json cannot be read: {error}") from None
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer_config = files.get("special_tokens_map.json", {}) | files.get("tokenizer_config.json", {})
        self._sentence_config = files.get("sentence_bert_config.json", {})
        prompts = files.get("config_sentence_transformers.json", {})
        self._prefix = (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")) or ""
        self.settings = self._find_settings()

    def _find_settings(self) -> Settings:
        config, pooling = self._files.get("config.json", {}), self._files.get("pooling")
        modules = [_kind_of(module) for module in self._files.get("modules.json", ())]
        architecture = (config.get("architectures") or [""])[0]
        if pooling is None and architecture.endswith("ForSequenceClassification"):
            task = "reranking"
        elif pooling is None and (
            self._files["has_decoder"] or "genai_config.json" in self._files or architecture.endswith(_GENERATING)
        ):
            task = "generation"
        else:
            task = "embedding"
        pooling = pooling or {}
        modes = pooling.get("pooling_mode") or [
            mode for flag, mode in _POOLING_FLAGS.items() if pooling.get(f"pooling_mode_{flag}")
        ]
        skips_prefix = self._prefix and not pooling.get("include_prompt", True)
        others = [kind for kind in modules if kind not in ("Transformer", "Pooling", "Normalize")]
        return Settings(
            task=task,
            most_tokens=self._most_tokens(config, task),
            has_encoder=bool(config.get("is_encoder_decoder")),
            pooling=[modes] if isinstance(modes, str) else modes or ["mean"],
            unpooled_tokens=len(self._tokenizer.encode(self._prefix).ids) - 1 if skips_prefix else 0,
            normalises="Normalize" in modules,
            other_module=others[0] if others and task == "embedding" else "",
        )

    def _most_tokens(self, config: Mapping[str, Any], task: str) -> int:
        positions = (
            self._files.get("genai_config.json", {}).get("model", {}).get("context_length")
            or config.get("max_position_embeddings")
            or config.get("n_positions")
        )
        if positions and config.get("model_type") in _OFFSET_POSITIONS:
            positions -= 2
        if positions and task == "generation":
            return int(positions)
        stated = self._sentence_config.get("max_seq_length") or self._tokenizer_config.get("model_max_length")
        limits = [int(limit) for limit in (positions, stated) if limit and 0 < limit < _NO_LIMIT]
        return min(limits, default=_TOKENS_WITHOUT_A_LIMIT)

    def _encode_cut(self, inputs: Sequence[tuple[str, ...]], side: str | None) -> list[Encoded]:
        if side:
            self._tokenizer.enable_truncation(self.settings.most_tokens, direction=side)
        try:
            return [(one.ids, one.type_ids) for one in (self._tokenizer.encode(*texts) for texts in inputs)]
        finally:
            self._tokenizer.no_truncation()

    def encode_sentences(self, sentences: Sequence[str]) -> list[Encoded]:
        texts = [(self._prefix + sentence).strip() for sentence in sentences]
        lowers = self._sentence_config.get("do_lower_case")
        side = self._tokenizer_config.get("truncation_side", "right")
        return self._encode_cut([(text.lower() if lowers else text,) for text in texts], side)

    def encode_pairs(self, query: str, texts: Sequence[str], cut: str | None) -> list[Encoded]:
        return self._encode_cut([(query.strip(), text.strip()) for text in texts], cut)

    def encode_prompt(self, prompt: str) -> list[int]:
        return list(self._tokenizer.encode(prompt).ids)

    @cached_property
    def chat_template(self) -> Any:
        """None where the folder has none."""
        from jinja2.ext import loopcontrols
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        source = self._files.get("chat_template.jinja") or self._tokenizer_config.get("chat_template")
        if isinstance(source, list):
            source = next((named["template"] for named in source if named["name"] == "default"), None)
        if not source:
            return None

        def refuse(reason: str) -> NoReturn:
            raise ValueError(f"the chat template refuses the messages: {reason}")

        environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols])
        # Jinja's own escapes HTML.
        environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
        names = {
            key: token["content"] if isinstance(token, dict) else token
            for key, token in self._tokenizer_config.items()
            if key.endswith("_token") and token is not None
        }
        names |= {"raise_exception": refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
        # These mark the answers for training.
        return environment.from_string(re.sub(r"(\{%-?)\s*(end)?generation\s*(-?%\})", _as_block, source), names)

    @cached_property
    def _special_tokens(self) -> dict[str, int]:
        added = self._tokenizer.get_added_tokens_decoder()
        return {token.content: number for number, token in added.items() if token.special}

    @cached_property
    def _special_pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self._special_tokens, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def encode_chat(self, messages: Sequence[Mapping[str, str]]) -> list[int]:
        """A message is only ever a value of the template, and a special token that it spells stays text."""
        if self.chat_template is None:
            raise ValueError("the model's folder has no chat template; send a prompt to /v1/completions")
        mark = f"\ue000{secrets.randbits(64)}"
        spelt: list[str] = []

        def hide(found: re.Match[str]) -> str:
            spelt.append(found[0])
            return f"{mark}.{len(spelt) - 1}\ue001"

        hidden = [{key: self._special_pattern.sub(hide, text) for key, text in one.items()} for one in messages]
        prompt = self.chat_template.render(messages=hidden, add_generation_prompt=True)
        if not spelt:
            return list(self._tokenizer.encode(prompt, add_special_tokens=False).ids)
        ids = []
        self._tokenizer.encode_special_tokens = True
        try:
            for index, part in enumerate(self._special_pattern.split(prompt)):
                if index % 2:
                    ids.append(self._special_tokens[part])
                else:
                    text = re.sub(rf"{mark}\.(\d+)\ue001", lambda found: spelt[int(found[1])], part)
                    ids += self._tokenizer.encode(text, add_special_tokens=False).ids
        finally:
            self._tokenizer.encode_special_tokens = False
        return ids

    def decode(
        self, window: list[int], read: int, tokens: Sequence[int], is_last: bool = False
    ) -> tuple[list[str], list[int], int]:
        """The text that each token completes, then the next call's `window` and `read`. The last call adds the rest.

        A token's text depends on its neighbours, and a character may take several tokens.
        """
        pieces = []
        for token in [*tokens, *([None] if is_last else [])]:
            window = window if token is None else [*window, token]
            before, text = self._tokenizer.decode(window[:read]), self._tokenizer.decode(window)
            is_whole = len(text) > len(before) and (token is None or not text.endswith("\ufffd"))
            pieces.append(text[len(before) :] if is_whole else "")
            if is_whole:
                window, read = window[read:], len(window) - read
        return pieces, window, read


def _as_block(found: re.Match[str]) -> str:
    return f"{found[1]} {'endif' if found[2] else 'if true'} {found[3]}"
