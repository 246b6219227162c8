"""Sixteen threads call one session, with no lock. Calls that meet are batched."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import laneway.onnxruntime as ort
from examples.from_ort.models import WIDTH, encoder

session = ort.InferenceSession(encoder())
requests = np.random.default_rng(0).normal(size=(256, 1, 16, WIDTH)).astype(np.float32)


def encode(tokens: Any) -> Any:
    return session.run(None, {"tokens": tokens})[0]


with ThreadPoolExecutor(16) as pool:
    together = list(pool.map(encode, requests))

assert session.laneway_model is not None
stats = session.laneway_model.runtime.stats()
alone = [encode(tokens) for tokens in requests]
print(f"device: {session.laneway_model.device}")
print(f"requests: {stats['succeeded']}")
print(f"batches: {stats['batches']}")
print(f"largest difference from lone runs: {np.abs(np.subtract(together, alone)).max():.2g}")
