"""Attention over [batch, heads, tokens, head size], beside the back ends of PyTorch's SDPA."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.capture import Call
from bench.kernels.workload import Axis, Tensors, Workload

BACK_ENDS = {
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}
HEADS_AT_ONCE = 8  # the oracle stores their scores


@dataclass(frozen=True)
class Attention(Workload):
    batch: int
    heads: int
    tokens: int
    head_size: int
    causal: bool = False
    window: int | None = None  # it ends at the query if causal, and otherwise lies around it
    padded: bool = False
    group: int = 1  # heads of queries for each head of keys
    one_query: bool = False

    def axes(self) -> dict[str, list[Axis]]:
        batch, tokens = ("batch", self.batch), ("tokens", self.tokens)
        keys: list[Axis] = [batch, self.heads // self.group, tokens, self.head_size]
        queries: list[Axis] = [batch, self.heads, ("queries", 1) if self.one_query else tokens, self.head_size]
        axes = {"q": queries, "k": keys, "v": keys}
        if self.padded:
            axes["mask"] = [batch, tokens]
        return axes

    def input_type(self, name: str) -> torch.dtype:
        return torch.int64 if name == "mask" else self.dtype

    def inputs(self, place: str) -> Tensors:
        inputs = super().inputs(place)
        if self.padded:
            inputs["mask"] = (torch.arange(self.tokens) < self._lengths()[:, None]).to(place, torch.int64)
        return inputs

    def _lengths(self) -> torch.Tensor:
        return torch.linspace(self.tokens, self.tokens // 2 if self.padded else self.tokens, self.batch).long()

    def weights(self) -> Tensors:
        scale = {"scale": torch.tensor(self.head_size**-0.5)}
        return scale | ({"hidden": torch.tensor(-math.inf)} if self.padded or self._distances() else {})

    def _distances(self) -> tuple[int, int | None] | None:
        """The least and the most by which a query may follow its key."""
        if self.causal:
            return 0, self.window and self.window - 1
        return (-self.window // 2, self.window // 2) if self.window else None

    def nodes(self) -> str:
        keys, values, scores = "k", "v", "scaled"
        nodes = []
        if self.group > 1:
            keys, values = "k_repeated", "v_repeated"
            nodes.append(f"""third = Constant<value_ints = [2]>()
                repeats = Constant<value_ints = [1, 1, {self.group}, 1, 1]>()
                all_heads = Constant<value_ints = [0, {self.heads}, -1, {self.head_size}]>()""")
            nodes += [
                f"""{x}_single = Unsqueeze({x}, third) {x}_groups = Expand({x}_single, repeats)
                {x}_repeated = Reshape({x}_groups, all_heads)"""
                for x in "kv"
            ]
        nodes.append(f"kt = Transpose<perm = [0, 1, 3, 2]>({keys}) scores = MatMul(q, kt) scaled = Mul(scores, scale)")
        if distances := self._distances():
            nodes.append(f"""zero = Constant<value_int = 0>() one = Constant<value_int = 1>()
                two = Constant<value_int = 2>() shape = Shape(q) count = Gather(shape, two)
                columns = Range(zero, count, one) last = Constant<value_ints = [1]>() rows = Unsqueeze(columns, last)
                distance = Sub(rows, columns) least = Constant<value_int = {distances[0]}>()
                not_ahead = GreaterOrEqual(distance, least)""")
            if self.window:
                nodes.append(f"""most = Constant<value_int = {distances[1]}>() not_behind = LessOrEqual(distance, most)
                    in_window = And(not_ahead, not_behind)""")
            nodes.append(f"banded = Where({'in_window' if self.window else 'not_ahead'}, {scores}, hidden)")
            scores = "banded"
        if self.padded:
            nodes.append(f"""is_token = Cast<to = 9>(mask) middle = Constant<value_ints = [1, 2]>()
                is_key = Unsqueeze(is_token, middle) unpadded = Where(is_key, {scores}, hidden)""")
            scores = "unpadded"
        return "\n".join([*nodes, f"weights = Softmax<axis = -1>({scores}) y = MatMul(weights, {values})"])

    def flops(self) -> float:
        """Of the scores that the mask leaves."""
        keys = self.window or float(self._lengths().float().mean()) / (2 if self.causal else 1)
        return 4 * self.batch * self.heads * (1 if self.one_query else self.tokens) * keys * self.head_size

    def small(self) -> Self:
        return replace(self, batch=2, heads=min(self.heads, 2 * self.group), tokens=40, window=self.window and 8)

    def _visible(self, given: Tensors) -> torch.Tensor | None:
        """[batch or 1, 1, queries or 1, keys]."""
        visible = given["mask"].bool()[:, None, None] if self.padded else None
        if distances := self._distances():
            positions = torch.arange(self.tokens, device=given["q"].device)
            distance = (positions[:, None] - positions)[None, None]
            band = distance == distance.clamp(*distances)
            visible = band if visible is None else visible & band
        return visible

    def expected(self, given: Tensors) -> torch.Tensor:
        keys, values = (given[name].repeat_interleave(self.group, 1) for name in "kv")
        visible, y = self._visible(given), torch.empty_like(given["q"])
        for row in range(self.batch):
            for first in range(0, self.heads, HEADS_AT_ONCE):
                at = row, slice(first, first + HEADS_AT_ONCE)
                scores = given["q"][at] @ keys[at].mT * self.head_size**-0.5
                if visible is not None:
                    scores.masked_fill_(~visible[row % len(visible)], -math.inf)
                y[at] = scores.softmax(-1) @ values[at]
        return y

    def peers(self, given: Tensors) -> dict[str, Call]:
        mask = self._visible(given) if self.padded or self.window else None
        options = {"is_causal": self.causal and mask is None, "enable_gqa": self.group > 1}

        def attend(back_end: SDPBackend) -> torch.Tensor:
            with sdpa_kernel(back_end):
                return functional.scaled_dot_product_attention(given["q"], given["k"], given["v"], mask, **options)

        return {name: partial(attend, back_end) for name, back_end in BACK_ENDS.items()}
