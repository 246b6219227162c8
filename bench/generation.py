"""Tokens a second from an exported decoder: alone, among callers who come and go, and beside a long prompt."""

import argparse
import itertools
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import laneway

FIRST_TOKENS = range(5, 1000)
LONG_PROMPTS = 4
CHECKED_TOKENS = 4
LEAST_AGREEMENT = 0.9


@dataclass(frozen=True)
class Run:
    prompt: list[int]
    tokens: list[int]
    times: list[float]

    @property
    def decoding_seconds(self) -> float:
        return self.times[-1] - self.times[0]


def generate(generator: laneway.Generator, length: int, count: int, seed: int) -> Run:
    run = Run(np.random.default_rng(seed).choice(FIRST_TOKENS, length).tolist(), [], [])
    for token in generator.generate(run.prompt, max_new_tokens=count, stop_tokens=[]):
        run.tokens.append(token)
        run.times.append(time.perf_counter())
    return run


def crowd(generator: laneway.Generator, given: argparse.Namespace, long_prompt: int = 0) -> tuple[list[Run], float]:
    """Gives each caller's runs, and the longest gap between two tokens while the long prompt was read."""
    lengths = np.random.default_rng(0).integers(given.prompt // 8, 2 * given.prompt + 1, given.callers * given.rounds)
    start = end = 0.0
    with ThreadPoolExecutor(given.callers) as pool:
        futures = [pool.submit(generate, generator, int(n), given.tokens, seed) for seed, n in enumerate(lengths)]
        if long_prompt:
            futures[0].result()
            start = time.perf_counter()
            end = generate(generator, long_prompt, 1, 0).times[0]
        runs = [future.result() for future in futures]
    gaps = (b - a for run in runs for a, b in itertools.pairwise(run.times) if a < end and b > start)
    return runs, max(gaps, default=0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as optimum or onnxruntime-genai exports it")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision")
    parser.add_argument("--prompt", type=int, default=128, help="a crowd's have an eighth to twice as many tokens")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--callers", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=4, help="generations for each caller")
    parser.add_argument("--long-prompt", type=int, default=2048)
    parser.add_argument("--warm-up", type=float, default=10, help="seconds, for each of the two kinds of traffic")
    parser.add_argument("--checked", type=int, default=20, help="runs that ONNX Runtime's CPU provider repeats")
    given = parser.parse_args()
    generator = laneway.Generator(given.folder, device=given.device, precision=given.precision)

    def when_warm(traffic: Callable[[], list[Run]]) -> list[Run]:
        deadline = time.monotonic() + given.warm_up
        while time.monotonic() < deadline:
            traffic()
        return traffic()

    (alone,) = when_warm(lambda: [generate(generator, given.prompt, given.tokens, 0)])
    print(f"one caller: {(given.tokens - 1) / alone.decoding_seconds:,.0f} tokens a second")
    runs = when_warm(lambda: crowd(generator, given)[0])
    rate = given.callers * len(runs) * (given.tokens - 1) / sum(run.decoding_seconds for run in runs)
    print(f"{given.callers} callers: {rate:,.0f} tokens a second, in time spent decoding")
    gaps = ", ".join(f"{crowd(generator, given, given.long_prompt)[1] * 1e3:.1f}" for _ in range(LONG_PROMPTS))
    print(f"longest gaps beside the first {LONG_PROMPTS} prompts of {given.long_prompt}: {gaps} ms")

    # Rounding can decide a near tie, after which two runs part ways.
    oracle = laneway.Generator(given.folder, device="cpu")
    count, sample = min(CHECKED_TOKENS, given.tokens), [alone, *runs[: given.checked - 1]]
    same = sum(
        list(oracle.generate(run.prompt, max_new_tokens=count, stop_tokens=[])) == run.tokens[:count] for run in sample
    )
    print(f"{same} of {len(sample)} runs start with the {count} tokens of ONNX Runtime's CPU provider")
    return int(same < LEAST_AGREEMENT * len(sample))


if __name__ == "__main__":
    sys.exit(main())
