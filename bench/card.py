"""The card's limits, as PyTorch reaches them: a large matrix product in TF32 and in fp16, and a copy on the device."""

import time
from collections.abc import Callable
from typing import Any

import torch

from bench.companion import Measure, serve


def prepare(device: str) -> Measure:
    on_gpu = device.startswith("cuda")
    place, side = (device, 8192) if on_gpu else ("cpu", 64)
    torch.backends.cuda.matmul.allow_tf32 = True

    def best_per_second(action: Callable[[], object], repeats: int = 10) -> float:
        rates = []
        for _ in range(4):
            start = time.perf_counter()
            for _ in range(repeats):
                action()
            if on_gpu:
                torch.cuda.synchronize(place)
            rates.append(repeats / (time.perf_counter() - start))
        return max(rates)

    def flops(dtype: Any) -> float:
        left, right, product = torch.randn(3, side, side, device=place).to(dtype)
        return 2 * side**3 * best_per_second(lambda: torch.mm(left, right.T, out=product))

    def measure() -> dict[str, Any]:
        source, target = torch.randn(2, 4 * side * side, device=place)
        return {
            "device": device,
            "gpu": {"name": torch.cuda.get_device_name(place)} if on_gpu else None,
            "bytes_per_second": 2 * source.nbytes * best_per_second(lambda: target.copy_(source)),
            "flops_per_second": {"default": flops(torch.float32), "fp16": flops(torch.float16)},
        }

    return measure


if __name__ == "__main__":
    serve(prepare)
