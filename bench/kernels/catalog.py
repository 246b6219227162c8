"""The cases and their goals."""

from dataclasses import dataclass, replace

import torch

from bench.kernels.attention import Attention
from bench.kernels.convolution import Convolution
from bench.kernels.gemm import GatedFeedForward, GeluGemm
from bench.kernels.workload import Workload

TYPE_NAMES = {torch.float16: "fp16", torch.bfloat16: "bf16", torch.float32: "TF32"}


@dataclass(frozen=True)
class Case:
    title: str
    workload: Workload
    least_speedup: float | None = None  # over the peer
    least_tflops: float | None = None
    baseline: "Case | None" = None  # an earlier case, whose time on Laneway stands in for the peer's

    @property
    def name(self) -> str:
        return f"{TYPE_NAMES[self.workload.dtype]} {self.title}"


def attention(head_size: int, causal: bool, dtype: torch.dtype = torch.float16) -> Case:
    """16,384 tokens in all and a width of 2,048, as in the FlashAttention papers."""
    workload = Attention(4, 2048 // head_size, 4096, head_size, causal, dtype=dtype)
    return Case(f"attention, heads of {head_size}{', causal' if causal else ''}", workload)


LONG = Attention(2, 32, 8192, 64)
FULL = Case("attention, 8,192 tokens", LONG)

ATTENTION = [
    *(replace(attention(size, causal), least_speedup=0.9) for size in (64, 128, 256) for causal in (False, True)),
    *(
        replace(attention(size, causal, torch.float32), least_tflops=200)
        for size in (64, 128)
        for causal in (False, True)
    ),
    FULL,
    Case("attention, window of 128", replace(LONG, window=128), least_speedup=8, baseline=FULL),
    Case("attention, window of 128, causal", replace(LONG, window=128, causal=True), least_speedup=8, baseline=FULL),
    attention(128, False, torch.bfloat16),
    Case("attention, grouped queries, causal", Attention(2, 32, 4096, 128, causal=True, group=4)),
    Case("attention, one query, 8,192 keys", Attention(1, 32, 8192, 128, one_query=True)),
    Case("attention, padded keys", Attention(4, 32, 4096, 64, padded=True)),
    Case("attention, one head of 512", Attention(4, 1, 4096, 512)),
    Case("attention, 128 tokens, batch 64", Attention(64, 12, 128, 64)),
]

# K and N of the joined query, key and value projections, of attention's output, and of the feed-forward layer.
BERT_BASE = [(768, 2304), (768, 768), (768, 3072), (3072, 768)]
LLAMA_1B = [(2048, 3072), (2048, 2048), (2048, 8192), (8192, 2048)]

GEMMS = [
    *(
        Case(f"GEMM, {model}, {m} x {k} x {n}", GeluGemm(m, k, n), least_speedup=1 / 1.1)
        for model, shapes in (("BERT", BERT_BASE), ("Llama", LLAMA_1B))
        for k, n in shapes
        for m in (512, 2048, 8192)
    ),
    Case("GEMM, BERT, 8192 x 768 x 3072", GeluGemm(8192, 768, 3072, dtype=torch.float32)),
    Case("gated feed-forward, 2048 rows", GatedFeedForward(2048, 2048, 8192)),
]

RESNET_STAGES = [(56, 64), (28, 128), (14, 256), (7, 512)]

CONVOLUTIONS = [
    *(Case(f"conv 3x3, {width} at {side}", Convolution(side, width, width)) for side, width in RESNET_STAGES),
    Case("conv 3x3, 128 at 56, stride 2", Convolution(56, 128, 128, stride=2)),
    *(
        Case(f"conv 1x1, {width} at {side}, residual", Convolution(side, width, 4 * width, taps=1, residual=True))
        for side, width in RESNET_STAGES[::2]
    ),
    *(
        Case(f"conv 3x3, {2 * width} at {side}, 32 groups", Convolution(side, 2 * width, 2 * width, groups=32))
        for side, width in RESNET_STAGES[::2]
    ),
]

CASES = [*ATTENTION, *GEMMS, *CONVOLUTIONS]
