"""Convolutions from NHWC to NHWC, beside cuDNN."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch.nn import functional

from bench.capture import Call
from bench.kernels.workload import Axis, Tensors, Workload, seeded


@dataclass(frozen=True)
class Convolution(Workload):
    """With a bias and ReLU. The peer does the bare convolution, unless there is a residual to read."""

    side: int
    channels: int
    filters: int
    taps: int = 3
    stride: int = 1
    groups: int = 1
    residual: bool = False
    batch: int = 64

    def axes(self) -> dict[str, list[Axis]]:
        batch, side = ("batch", self.batch), self.side // self.stride
        axes: dict[str, list[Axis]] = {"x": [batch, self.side, self.side, self.channels]}
        return axes | ({"residual": [batch, side, side, self.filters]} if self.residual else {})

    def weights(self) -> Tensors:
        depth = self.channels // self.groups
        w = seeded(self.filters, depth, self.taps, self.taps, fan_in=depth * self.taps**2)
        return {"w": w, "bias": seeded(self.filters)}

    def nodes(self) -> str:
        options = f"pads = {[self.taps // 2] * 4}, strides = {[self.stride] * 2}, group = {self.groups}"
        add = "skip = Transpose<perm = [0, 3, 1, 2]>(residual) sum = Add(convolved, skip)" if self.residual else ""
        return f"""planes = Transpose<perm = [0, 3, 1, 2]>(x) convolved = Conv<{options}>(planes, w, bias) {add}
            rectified = Relu({"sum" if self.residual else "convolved"}) y = Transpose<perm = [0, 2, 3, 1]>(rectified)"""

    def flops(self) -> float:
        pixels = self.batch * (self.side // self.stride) ** 2
        return 2 * pixels * self.filters * self.channels // self.groups * self.taps**2

    def small(self) -> Self:
        return replace(self, batch=2, side=4, channels=64, filters=64)

    def _bare(self, x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        y = functional.conv2d(x.permute(0, 3, 1, 2), w, None, self.stride, self.taps // 2, groups=self.groups)
        return y.permute(0, 2, 3, 1)

    def expected(self, given: Tensors) -> torch.Tensor:
        y = self._bare(given["x"], given["w"]) + given["bias"]
        return (y + given["residual"] if self.residual else y).relu()

    def expected_of_peers(self, given: Tensors) -> torch.Tensor | None:
        return None if self.residual else self._bare(given["x"], given["w"])

    def peers(self, given: Tensors) -> dict[str, Call]:
        x, w = given["x"], given["w"].to(memory_format=torch.channels_last)
        if not self.residual:
            return {"cuDNN, bare": lambda: self._bare(x, w)}

        def fused() -> torch.Tensor:
            planes, skip = x.permute(0, 3, 1, 2), given["residual"].permute(0, 3, 1, 2)
            geometry = [self.stride] * 2, [self.taps // 2] * 2, [1, 1], self.groups
            return torch.cudnn_convolution_add_relu(planes, w, skip, 1, given["bias"], *geometry).permute(0, 2, 3, 1)

        return {"cuDNN, fused": fused, "cuDNN, eager": lambda: self.expected(given | {"w": w})}
