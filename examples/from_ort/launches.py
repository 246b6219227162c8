"""A session for each thread, as ONNX Runtime advises. They are all one model, whose batches replay CUDA graphs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import laneway.onnxruntime as ort
from examples.from_ort.models import WIDTH, encoder

sessions = [ort.InferenceSession(encoder()) for _ in range(16)]
tokens = np.ones((1, 16, WIDTH), np.float32)

# Optional: a shape that recurs gets its graph anyway.
model = sessions[0].laneway_model
assert model is not None
model.warm({"tokens": tokens.shape}, callers=len(sessions))


def serve(session: ort.InferenceSession) -> None:
    for _ in range(20):
        session.run(None, {"tokens": tokens})


with ThreadPoolExecutor(len(sessions)) as pool:
    list(pool.map(serve, sessions))

stats = model.runtime.stats()
print(f"device: {model.device}")
print(f"copies of the weights: {stats['models']}")
print(f"requests: {stats['succeeded']}")
print(f"batches: {stats['batches']}")
print(f"graphs: {stats['graphs']}")
