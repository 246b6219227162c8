"""`laneway generate`, which is in Python because the tokenizer and the chat template are."""

import argparse
import sys
from collections.abc import Sequence

import laneway
from laneway import _hub, _text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "laneway generate", description="Continue a prompt, and print the text as it comes"
    )
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="As optimum or onnxruntime-genai exports it, or hf://OWNER/NAME")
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


def _generate(given: argparse.Namespace) -> None:
    folder = _hub.folder_of(given.folder)
    runtime = laneway.Runtime(given.device, memory_budget=given.memory_budget)
    generator = laneway.Generator(folder, runtime=runtime, precision=given.precision)
    text = _text.TextModel(_text.read_folder(folder))
    if given.raw or text.chat_template is None:
        prompt = text.encode_prompt(given.prompt)
    else:
        prompt = text.encode_chat([{"role": "user", "content": given.prompt}])
    options = ("max_new_tokens", "temperature", "top_k", "top_p", "repetition_penalty", "beams", "seed")
    window: list[int] = []
    read = 0
    for token in generator.generate(prompt, **{name: getattr(given, name) for name in options}):
        pieces, window, read = text.decode(window, read, [token])
        print(*pieces, end="", flush=True)
    print(*text.decode(window, read, [], is_last=True)[0])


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
