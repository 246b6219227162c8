"""`laneway generate`, which is in Python because the tokenizer and the chat template are."""

import argparse
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import laneway


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "laneway generate", description="Continue a prompt, and print the text as it comes"
    )
    add = parser.add_argument
    add("folder", metavar="FOLDER", type=Path, help="As optimum or onnxruntime-genai exports it, with tokenizer.json")
    add("prompt", metavar="PROMPT")
    add("--raw", action="store_true", help="Leave out the folder's chat template")
    add("--max-new-tokens", metavar="N", type=int, default=256)
    add("--temperature", metavar="T", type=float, help="0 takes the likeliest token (default)")
    add("--top-k", metavar="N", type=int)
    add("--top-p", metavar="P", type=float)
    add("--repetition-penalty", metavar="R", type=float)
    add("--beams", metavar="N", type=int, default=1)
    add("--seed", metavar="N", type=int)
    add("--device", metavar="D", help="auto (default), cuda, cuda:N, cpu, ort:PROVIDER or reference")
    add("--precision", metavar="P", help="default (the model's types, TF32 allowed), fp32, fp16 or bf16")
    add("--memory-budget", metavar="SIZE", help="The most device memory, such as 2GiB")
    return parser


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig")


def _chat_prompt(folder: Path, message: str) -> str | None:
    """The message is only ever a value of the template."""
    from jinja2.ext import loopcontrols
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    settings, apart = folder / "tokenizer_config.json", folder / "chat_template.jinja"
    config = json.loads(_read(settings)) if settings.is_file() else {}
    template = _read(apart) if apart.is_file() else config.get("chat_template")
    if isinstance(template, list):
        template = next((named["template"] for named in template if named["name"] == "default"), None)
    if not template:
        return None

    def refuse(reason: str) -> NoReturn:
        raise laneway.InvalidInputError(f"the chat template refuses the prompt: {reason}")

    special = {
        key: token["content"] if isinstance(token, dict) else token
        for key, token in config.items()
        if key.endswith("_token")
    }
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols])
    return environment.from_string(template).render(
        special,
        messages=[{"role": "user", "content": message}],
        add_generation_prompt=True,
        raise_exception=refuse,
        strftime_now=lambda form: datetime.now().strftime(form),
    )


def _pieces(tokenizer: Any, tokens: Iterable[int]) -> Iterator[str]:
    from tokenizers.decoders import DecodeStream

    stream = DecodeStream(skip_special_tokens=True)
    for token in tokens:
        yield stream.step(tokenizer, token) or ""


def _generate(given: argparse.Namespace) -> None:
    from tokenizers import Tokenizer

    runtime = laneway.Runtime(given.device, memory_budget=given.memory_budget)
    generator = laneway.Generator(given.folder, runtime=runtime, precision=given.precision)
    tokenizer = Tokenizer.from_str(_read(given.folder / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    chat = None if given.raw else _chat_prompt(given.folder, given.prompt)
    prompt = tokenizer.encode(given.prompt if chat is None else chat, add_special_tokens=chat is None).ids
    options = ("max_new_tokens", "temperature", "top_k", "top_p", "repetition_penalty", "beams", "seed")
    for piece in _pieces(tokenizer, generator.generate(prompt, **{name: getattr(given, name) for name in options})):
        print(piece, end="", flush=True)
    print()


def main(arguments: Sequence[str]) -> int:
    given = _parser().parse_args(arguments)
    try:
        _generate(given)
    except ImportError as error:
        print(f"laneway: generate needs {error.name}: pip install 'laneway[text]'", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except Exception as error:  # tokenizers raises Exception itself
        print(f"laneway: {error}", file=sys.stderr)
        return 1
    return 0
