"""A latent diffusion model's two networks, with the layers of Stable Diffusion and fewer channels."""

import math

import onnx
import torch
from torch import nn
from torch.nn import functional

from bench.models.zoo.entry import Entry
from bench.models.zoo.exporters import pytorch
from bench.models.zoo.exporters.pytorch import Specimen


def group_norm(width: int) -> nn.Module:
    return nn.GroupNorm(min(32, width // 2), width)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, time_width: int = 0) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(group_norm(n), nn.SiLU(), nn.Conv2d(n, outputs, 3, padding=1)) for n in (inputs, outputs)
        )
        self.shift = nn.Linear(time_width, outputs) if time_width else nn.Identity()
        self.skip = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: torch.Tensor, time: torch.Tensor | None = None) -> torch.Tensor:
        y = self.first(x)
        if time is not None:
            y = y + self.shift(functional.silu(time))[:, :, None, None]
        return self.skip(x) + self.second(y)


class Attention(nn.Module):
    def __init__(self, width: int, context_width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q, self.k, self.v, self.o = (nn.Linear(n, width) for n in (width, context_width, context_width, width))

    def forward(self, x: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        def split(tokens: torch.Tensor) -> torch.Tensor:
            return tokens.view(tokens.shape[0], -1, self.heads, self.o.in_features // self.heads).transpose(1, 2)

        mixed = functional.scaled_dot_product_attention(*map(split, (self.q(x), self.k(context), self.v(context))))
        return self.o(mixed.transpose(1, 2).flatten(2))


class Transformer(nn.Module):
    """Pixels attend to each other and to the prompt."""

    def __init__(self, width: int, prompt_width: int, heads: int) -> None:
        super().__init__()
        self.enter, self.leave = (
            nn.Sequential(group_norm(width), nn.Conv2d(width, width, 1)),
            nn.Conv2d(width, width, 1),
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.own, self.cross = Attention(width, width, heads), Attention(width, prompt_width, heads)
        self.wi, self.wo = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor, prompt: torch.Tensor) -> torch.Tensor:
        y = self.enter(x).flatten(2).transpose(1, 2)
        normal = self.norms[0](y)
        y = y + self.own(normal, normal)
        y = y + self.cross(self.norms[1](y), prompt)
        values, gates = self.wi(self.norms[2](y)).chunk(2, -1)
        y = y + self.wo(values * functional.gelu(gates))
        return x + self.leave(y.transpose(1, 2).reshape(x.shape))


def enlargement(width: int) -> nn.Module:
    return nn.Sequential(nn.Upsample(scale_factor=2.0), nn.Conv2d(width, width, 3, padding=1))


class Denoiser(nn.Module):
    def __init__(self, widths: list[int], prompt_width: int, heads: int) -> None:
        super().__init__()
        self.width, time = widths[0], 4 * widths[0]
        self.time = nn.Sequential(nn.Linear(self.width, time), nn.SiLU(), nn.Linear(time, time))
        self.enter = nn.Conv2d(4, self.width, 3, padding=1)

        def level(inputs: int, width: int, resize: nn.Module) -> nn.Module:
            return nn.ModuleList([Residual(inputs, width, time), Transformer(width, prompt_width, heads), resize])

        pairs = list(zip([self.width, *widths], widths, strict=False))
        self.down = nn.ModuleList(level(a, b, nn.Conv2d(b, b, 3, 2, 1)) for a, b in pairs)
        self.middle = Residual(widths[-1], widths[-1], time)
        self.up = nn.ModuleList(level(2 * b, a, enlargement(b)) for a, b in reversed(pairs))
        self.leave = nn.Sequential(group_norm(self.width), nn.SiLU(), nn.Conv2d(self.width, 4, 3, padding=1))

    def forward(self, latents: torch.Tensor, step: torch.Tensor, prompt: torch.Tensor) -> torch.Tensor:
        bands = torch.arange(self.width // 2, device=step.device)
        angles = step[:, None] * torch.exp(-math.log(10000) * bands / (self.width // 2))
        time, x, skips = self.time(torch.cat([angles.cos(), angles.sin()], 1)), self.enter(latents), []
        for residual, transformer, shrink in self.down:
            skips.append(transformer(residual(x, time), prompt))
            x = shrink(skips[-1])
        x = self.middle(x, time)
        for residual, transformer, enlarge in self.up:
            x = transformer(residual(torch.cat([enlarge(x), skips.pop()], 1), time), prompt)
        return self.leave(x)


class Decoder(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        width = widths[0]
        self.enter = nn.Sequential(nn.Conv2d(4, 4, 1), nn.Conv2d(4, width, 3, padding=1), Residual(width, width))
        self.norm, self.attention = group_norm(width), Attention(width, width, 1)
        self.rest = nn.Sequential(Residual(width, width))
        for narrower in widths[1:]:
            self.rest.extend([enlargement(width), Residual(width, narrower), Residual(narrower, narrower)])
            width = narrower
        self.rest.extend([group_norm(width), nn.SiLU(), nn.Conv2d(width, 3, 3, padding=1)])

    def forward(self, latents: torch.Tensor) -> torch.Tensor:
        x = self.enter(latents)
        pixels = self.norm(x).flatten(2).transpose(1, 2)
        return self.rest(x + self.attention(pixels, pixels).transpose(1, 2).reshape(x.shape))


def free_axes(name: str) -> dict[int, str]:
    return {0: "batch", 2: "height", 3: "width"} if name == "latents" else {0: "batch"}


def diffusion_unet(size: str) -> Specimen:
    return Specimen(Denoiser([8, 16], 12, 2) if size == "small" else Denoiser([160, 320, 640], 768, 4), free_axes)


def vae_decoder(size: str) -> Specimen:
    return Specimen(Decoder([16, 8] if size == "small" else [512, 512, 256, 128]), free_axes)


def export(entry: Entry) -> onnx.ModelProto:
    return pytorch.export(entry, {build.__name__: build for build in (diffusion_unet, vae_decoder)})
