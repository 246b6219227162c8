"""Three models serve random shapes from eight threads, within the sum of their sessions' limits."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import laneway.onnxruntime as ort
from examples.from_ort.models import WIDTH, encoder

MIB = 1 << 20

providers = [("CUDAExecutionProvider", {"gpu_mem_limit": 64 * MIB})]
sessions = [ort.InferenceSession(encoder(seed), providers=providers) for seed in range(3)]


def serve(seed: int) -> None:
    random = np.random.default_rng(seed)
    tokens = np.ones((random.integers(1, 9), random.integers(8, 129), WIDTH), np.float32)
    sessions[seed % len(sessions)].run(None, {"tokens": tokens})


with ThreadPoolExecutor(8) as pool:
    list(pool.map(serve, range(60)))

model = sessions[0].laneway_model
assert model is not None
stats = model.runtime.stats()
print(f"device: {model.device}")
print(f"requests: {stats['succeeded']}")
print(f"budget in MiB: {stats['memory_budget'] // MIB}")
print(f"peak in MiB: {stats['peak_device_bytes'] // MIB}")
