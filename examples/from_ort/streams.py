"""One copy of the weights serves two streams, so that one run's copies overlap the other's compute."""

import numpy as np

import laneway
from examples.from_ort.models import WIDTH, encoder

model = laneway.load(encoder())
streams = [0, 0]  # a device without a GPU ignores them
if model.device.startswith("cuda"):
    import torch

    streams = [torch.cuda.Stream().cuda_stream for _ in range(2)]

shape = (4, 64, WIDTH)
inputs = [laneway.pinned_empty(shape) for _ in streams]
outputs = [laneway.pinned_empty(shape) for _ in streams]
for index, tokens in enumerate(inputs):
    tokens[:] = np.random.default_rng(index).normal(size=shape)

# Neither call waits for the GPU.
runs = [
    model.run({"tokens": tokens}, out={"encoded": encoded}, stream=stream)
    for tokens, encoded, stream in zip(inputs, outputs, streams, strict=True)
]
for run in runs:
    run.wait()

plain = [model.run({"tokens": tokens})["encoded"] for tokens in inputs]
print(f"device: {model.device}")
print(f"copies of the weights: {model.runtime.stats()['models']}")
print(f"largest difference from a plain run: {np.abs(np.subtract(outputs, plain)).max():.2g}")
