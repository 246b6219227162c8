"""GEMMs with their epilogues, beside cuBLASLt."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch.nn import functional

from bench.capture import Call
from bench.kernels.workload import Axis, Tensors, Workload, seeded


@dataclass(frozen=True)
class _Linear(Workload):
    m: int
    k: int
    n: int

    def axes(self) -> dict[str, list[Axis]]:
        return {"x": [("batch", 1), ("tokens", self.m), self.k]}

    def small(self) -> Self:
        return replace(self, m=self.m // 128, k=self.k // 32, n=self.n // 16)


class GeluGemm(_Linear):
    """With a bias and the exact GELU. The peer does the bare GEMM."""

    def weights(self) -> Tensors:
        scalars = {"root_two": torch.tensor(math.sqrt(2)), "one": torch.tensor(1.0), "half": torch.tensor(0.5)}
        return scalars | {"w": seeded(self.k, self.n, fan_in=self.k), "bias": seeded(self.n)}

    def nodes(self) -> str:
        return """product = MatMul(x, w) biased = Add(product, bias) scaled = Div(biased, root_two) erf = Erf(scaled)
            gate = Add(erf, one) gated = Mul(biased, gate) y = Mul(gated, half)"""

    def flops(self) -> float:
        return 2 * self.m * self.k * self.n

    def expected(self, given: Tensors) -> torch.Tensor:
        return functional.gelu(given["x"] @ given["w"] + given["bias"])

    def expected_of_peers(self, given: Tensors) -> torch.Tensor:
        return given["x"] @ given["w"]

    def peers(self, given: Tensors) -> dict[str, Call]:
        x, by_rows = given["x"], given["w"]
        by_columns = by_rows.T.contiguous().T
        return {"bare, NN": lambda: x @ by_rows, "bare, TN": lambda: x @ by_columns}


class GatedFeedForward(_Linear):
    """Llama's, from `k` features through `n` and back. The peer does its gate and up projections as one GEMM."""

    def weights(self) -> Tensors:
        gate, up = seeded(2, self.k, self.n, fan_in=self.k)
        return {"gate": gate, "up": up, "down": seeded(self.n, self.k, fan_in=self.n)}

    def nodes(self) -> str:
        return """g = MatMul(x, gate) sigmoid = Sigmoid(g) silu = Mul(g, sigmoid) u = MatMul(x, up)
            hidden = Mul(silu, u) y = MatMul(hidden, down)"""

    def flops(self) -> float:
        return 6 * self.m * self.k * self.n

    def expected(self, given: Tensors) -> torch.Tensor:
        return (functional.silu(given["x"] @ given["gate"]) * (given["x"] @ given["up"])) @ given["down"]

    def peers(self, given: Tensors) -> dict[str, Call]:
        both, down = torch.cat([given["gate"].T, given["up"].T]).contiguous(), given["down"].T.contiguous()

        def joined() -> torch.Tensor:
            gate, up = functional.linear(given["x"], both).chunk(2, -1)
            return functional.linear(functional.silu(gate) * up, down)

        return {"eager": lambda: self.expected(given), "eager, joined": joined}
