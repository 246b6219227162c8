"""Fetches MiniLM, tokenises the sentences and hands both to the C++ program.

usage: python -m examples.demo.run PROGRAM DEVICE
"""

import subprocess
import sys
from pathlib import Path

from tokenizers import Tokenizer

from bench.models import minilm

SENTENCES = Path(__file__).with_name("sentences.txt").read_text().splitlines()


def tokenise(tokenizer_file: Path) -> list[list[int]]:
    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    tokenizer.no_padding()
    return [tokenizer.encode(sentence).ids for sentence in SENTENCES]


def main(program: str, device: str) -> int:
    print(f"model       {minilm.REPOSITORY}", flush=True)
    try:
        model, tokenizer = minilm.fetch(minilm.MODEL), minilm.fetch(minilm.TOKENIZER)
    except OSError as error:
        sys.exit(f"cannot download {minilm.REPOSITORY}: {error}")
    lines = (
        f"{sentence}\t{' '.join(map(str, ids))}\n" for sentence, ids in zip(SENTENCES, tokenise(tokenizer), strict=True)
    )
    return subprocess.run([program, model, device], input="".join(lines), text=True, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
