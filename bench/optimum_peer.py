"""Tokens a second from an optimum export and many threads, prompts and encoders included.

optimum's `generate` runs on ONNX Runtime or through the drop-in. Threads share one model, unless it has an I/O binding.
"""

import argparse
import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

PROMPT = 128
WHISPER_START = [50258, 50259, 50359, 50363]
COLUMNS = 3000

Generate = Callable[[Any, int], list[int]]  # from a prompt or a clip, so many tokens


def by_generator(given: argparse.Namespace, is_speech: bool) -> Generate:
    import laneway

    generator = laneway.Generator(given.folder, device=given.device)

    def generate(source: Any, count: int) -> list[int]:
        prompt, inputs = (WHISPER_START, {"input_features": source}) if is_speech else (source, None)
        return list(generator.generate(prompt, inputs=inputs, max_new_tokens=count, stop_tokens=[]))

    return generate


def by_optimum(given: argparse.Namespace, is_speech: bool) -> Generate:
    if given.side == "drop-in":
        import laneway.onnxruntime

        laneway.onnxruntime.install()
    import torch
    from optimum.onnxruntime import ORTModelForCausalLM, ORTModelForSpeechSeq2Seq

    torch.set_num_threads(1)
    provider = "CUDAExecutionProvider" if given.device == "cuda" else "CPUExecutionProvider"
    kind = ORTModelForSpeechSeq2Seq if is_speech else ORTModelForCausalLM
    model = kind.from_pretrained(given.folder, provider=provider, use_io_binding=given.io_binding)

    def generate(source: Any, count: int) -> list[int]:
        tensor = torch.from_numpy(source).to(model.device)
        options = {"language": "en"} if is_speech else {"attention_mask": torch.ones_like(tensor), "pad_token_id": 0}
        tokens: list[int] = model.generate(tensor, min_new_tokens=count, max_new_tokens=count, **options)[0].tolist()
        return tokens[-count:]

    return generate


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.optimum_peer", description=__doc__)
    parser.add_argument("folder", type=Path, help="of a decoder, or of Whisper")
    parser.add_argument("side", choices=("ort", "drop-in", "generator"))
    parser.add_argument("--threads", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=64, help="a clip has a quarter to all of 30 s, and of these")
    parser.add_argument("--warm-up", type=float, default=10, metavar="SECONDS")
    parser.add_argument("--io-binding", action="store_true")
    parser.add_argument("--device", default="cuda")
    given = parser.parse_args()
    is_speech = json.loads((given.folder / "config.json").read_text())["model_type"] == "whisper"
    load = by_generator if given.side == "generator" else by_optimum
    models = [load(given, is_speech) for _ in range(given.threads if given.io_binding else 1)]

    def draw(seed: int) -> tuple[Any, int]:
        draws = np.random.default_rng(seed)
        if not is_speech:
            return draws.integers(5, 1000, (1, PROMPT)), given.tokens
        share, clip = draws.uniform(0.25, 1), draws.uniform(-1, 1, (1, 80, COLUMNS)).astype(np.float32)
        clip[..., int(share * COLUMNS) :] = -1
        return clip, int(share * given.tokens)

    work, deadline = [draw(seed) for seed in range(given.threads)], time.monotonic() + given.warm_up
    for generate in models:
        generate(work[0][0], 3)
    with ThreadPoolExecutor(given.threads) as pool:
        while True:
            start = time.monotonic()
            answers = list(pool.map(lambda i: models[i % len(models)](*work[i]), range(given.threads)))
            if start >= deadline:
                break
    rate = sum(map(len, answers)) / (time.monotonic() - start)
    print(f"{given.side}: {rate:,.0f} tokens a second. The answers start with {[answer[0] for answer in answers]}")


if __name__ == "__main__":
    main()
