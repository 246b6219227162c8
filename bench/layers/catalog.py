"""The layers, by family."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
from torch import nn
from torch.nn import functional

from bench.layers.layer import Input, Layer, distinct, indices, typed

M = 1 << 20


def function(name: str, compute: Callable[..., Any], *inputs: Input, **more: Any) -> Layer:
    return Layer(name, lambda: compute, inputs, **more)


def module(name: str, shape: Input, kind: Callable[..., nn.Module], *arguments: Any, **keywords: Any) -> Layer:
    return Layer(name, partial(kind, *arguments, **keywords), [shape])


def after_convolution(name: str, shape: tuple[int, ...], kind: Callable[..., nn.Module], *arguments: Any) -> Layer:
    """Whose result lies channels last."""
    convolution = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[len(shape) - 3]
    return Layer(
        name, lambda: nn.Sequential(convolution(shape[1], shape[1], 1), kind(*arguments)), [shape], None, False
    )


def recurrent(name: str, shape: tuple[int, ...], kind: Callable[..., nn.Module], width: int, **more: Any) -> Layer:
    return Layer(name, partial(kind, shape[2], width, **more), [shape], one_pass=False)


def boxes(count: int, side: int) -> Input:
    def make() -> torch.Tensor:
        corners = torch.rand(count, 2, 2).sort(1).values.reshape(count, 4) * side
        return torch.cat([torch.zeros(count, 1), corners], 1)

    return make


def spectrum(name: str, shape: tuple[int, ...]) -> Layer:
    nodes = "last = Constant<value_ints = [-1]>() real = Unsqueeze(x0, last) y0 = DFT<axis = 1, onesided = 1>(real)"
    return function(name, lambda x: torch.view_as_real(torch.fft.rfft(x)), shape, onnx_nodes=nodes, one_pass=False)


def short_time_spectrum(name: str, shape: tuple[int, ...], size: int, hop: int) -> Layer:
    def compute(x: torch.Tensor, window: torch.Tensor) -> torch.Tensor:
        return torch.view_as_real(torch.stft(x, size, hop, window=window, center=False, return_complex=True).mT)

    nodes = f"""last = Constant<value_ints = [-1]>() real = Unsqueeze(x0, last) hop = Constant<value_int = {hop}>()
        y0 = STFT(real, hop, x1)"""
    return function(name, compute, shape, (size,), onnx_nodes=nodes, one_pass=False)


CONVOLUTIONS = [
    module("conv1d long, 7 taps", (1, 64, 100_000), nn.Conv1d, 64, 64, 7, padding=3),
    module("conv1d of one channel, 251 taps", (4, 1, 64_000), nn.Conv1d, 1, 80, 251, stride=5),
    module("conv1d dilated", (2, 128, 16_000), nn.Conv1d, 128, 128, 3, dilation=27, padding=27),
    module("conv1d to one channel", (1, 32, 256_000), nn.Conv1d, 32, 1, 7, padding=3),
    module("conv1d depthwise, 31 taps", (8, 256, 1000), nn.Conv1d, 256, 256, 31, padding=15, groups=256),
    module("conv1d in 16 groups, 128 taps", (1, 768, 500), nn.Conv1d, 768, 768, 128, padding=64, groups=16),
    module("conv1d transposed by 8", (1, 256, 2000), nn.ConvTranspose1d, 256, 128, 16, 8, 4),
    module("conv2d of odd channels", (4, 37, 111, 97), nn.Conv2d, 37, 53, 3, padding=1),
    module("conv2d 3 to 3 channels, large", (1, 3, 1080, 1920), nn.Conv2d, 3, 3, 5, padding=2),
    module("conv2d 11 by 11", (8, 3, 224, 224), nn.Conv2d, 3, 96, 11, 4),
    module("conv2d deep and small", (1, 1280, 8, 8), nn.Conv2d, 1280, 1280, 3, padding=1),
    module("conv2d in 32 groups", (8, 256, 56, 56), nn.Conv2d, 256, 256, 3, padding=1, groups=32),
    module("conv2d depthwise 3 by 3", (16, 144, 56, 56), nn.Conv2d, 144, 144, 3, padding=1, groups=144),
    module("conv2d depthwise 31 by 31", (4, 128, 56, 56), nn.Conv2d, 128, 128, 31, padding=15, groups=128),
    module("conv2d depthwise, 4 filters each", (8, 32, 112, 112), nn.Conv2d, 32, 128, 5, padding=2, groups=32),
    module("conv2d transposed by 2", (4, 128, 64, 64), nn.ConvTranspose2d, 128, 64, 4, 2, 1),
    module("conv2d transposed 3 by 3, to 3", (1, 64, 256, 256), nn.ConvTranspose2d, 64, 3, 3, 2, 1, 1),
    module("conv2d transposed depthwise", (2, 64, 128, 128), nn.ConvTranspose2d, 64, 64, 4, 2, 1, groups=64),
    module("conv3d, 32 channels", (1, 32, 48, 48, 48), nn.Conv3d, 32, 32, 3, padding=1),
    module("conv3d of one channel", (1, 1, 96, 96, 96), nn.Conv3d, 1, 16, 3, padding=1),
    module("conv3d strided, of video", (2, 3, 16, 112, 112), nn.Conv3d, 3, 64, (3, 7, 7), (1, 2, 2), (1, 3, 3)),
    module("conv3d deep and small", (1, 256, 6, 6, 6), nn.Conv3d, 256, 256, 3, padding=1),
    module("conv3d depthwise", (1, 64, 32, 32, 32), nn.Conv3d, 64, 64, 3, padding=1, groups=64),
    module("conv3d in 4 groups", (1, 64, 24, 24, 24), nn.Conv3d, 64, 64, 3, padding=1, groups=4),
    module("conv3d transposed by 2", (1, 64, 24, 24, 24), nn.ConvTranspose3d, 64, 32, 2, 2),
]

POOLS = [
    module("max pool 13 by 13, stride 1", (4, 256, 40, 40), nn.MaxPool2d, 13, 1, 6),
    module("max pool 3 by 3", (16, 64, 112, 112), nn.MaxPool2d, 3, 2, 1),
    module("max pool 3-D", (2, 32, 64, 64, 64), nn.MaxPool3d, 2),
    module("max pool 1-D of 101", (8, 16, 50_000), nn.MaxPool1d, 101, 1, 50),
    module("average pool 31 by 31, stride 1", (2, 8, 352, 352), nn.AvgPool2d, 31, 1, 15),
    module("average pool 64 by 64", (2, 64, 256, 256), nn.AvgPool2d, 64),
    module("global average of few planes", (1, 3, 2048, 2048), nn.AdaptiveAvgPool2d, 1),
    module("global average of small planes", (128, 2048, 7, 7), nn.AdaptiveAvgPool2d, 1),
    after_convolution("global average, channels last", (1, 32, 512, 512), nn.AdaptiveAvgPool2d, 1),
]

REDUCTIONS = [
    function("mean of all", lambda x: x.mean(), (4096, 4096)),
    function("sum of 3 long rows", lambda x: x.sum(1), (3, 4 * M + 1)),
    function("sum of rows of 3", lambda x: x.sum(1), (4 * M, 3)),
    function("sum of rows of 77", lambda x: x.sum(1), (200_000, 77)),
    function("sum down 3 columns", lambda x: x.sum(0), (4 * M, 3)),
    function("sum down 4096 columns", lambda x: x.sum(0), (4096, 4096)),
    function("sum down a short axis", lambda x: x.sum(0), (5, 3 * M)),
    function("max over a middle axis", lambda x: x.amax(1), (16, 50_000, 17)),
    function("mean over outer and inner axes", lambda x: x.mean((0, 2, 3)), (32, 24, 128, 128)),
    function("variance of one row", lambda x: x.var(), (8 * M,), one_pass=False),
    function("norm of 8 rows", lambda x: x.norm(dim=1), (8, M)),
    function("log sum exp of a row", lambda x: x.logsumexp(1), (1, 8 * M), one_pass=False),
    function("arg max of one row", lambda x: x.argmax(1), (1, 8 * M), one_pass=False),
    function("arg max of a vocabulary", lambda x: x.argmax(1), (64, 151_936)),
    function("arg max over 21 channels", lambda x: x.argmax(1), (2, 21, 512, 512)),
    function("softmax of one row", lambda x: x.softmax(1), (1, 4 * M), one_pass=False),
    function("softmax of a vocabulary", lambda x: x.softmax(1), (8, 50_257)),
    function("softmax of rows of 2", lambda x: x.softmax(1), (4 * M, 2)),
    function("softmax of rows of 1001", lambda x: x.softmax(1), (8192, 1001)),
    function("softmax over 19 channels", lambda x: x.softmax(1), (1, 19, 512, 1024)),
    function("softmax down long columns", lambda x: x.softmax(0), (100_000, 48), one_pass=False),
    function("log softmax of 32,000", lambda x: x.log_softmax(1), (512, 32_000), one_pass=False),
    function("cumulative sum of one row", lambda x: x.cumsum(1), (1, 2 * M)),
    function("cumulative sum of rows of 8", lambda x: x.cumsum(1), (M, 8)),
    function("cumulative sum of rows of 5000", lambda x: x.cumsum(1), (1000, 5000)),
    function("cumulative sum down 9 columns", lambda x: x.cumsum(0), (100_000, 9)),
    function("cumulative sum down 2048 columns", lambda x: x.cumsum(0), (2048, 2048), one_pass=False),
    function("cumulative sum of integers", lambda x: x.cumsum(1), indices(5, 4, 500_000), one_pass=False),
]

NORMS = [
    module("layer norm of rows of 7", (M, 7), nn.LayerNorm, 7),
    module("layer norm of rows of 1023", (8192, 1023), nn.LayerNorm, 1023),
    Layer("layer norm of whole images", partial(nn.LayerNorm, (64, 128, 128)), [(2, 64, 128, 128)], one_pass=False),
    Layer("group norm", partial(nn.GroupNorm, 32, 128), [(1, 128, 256, 256)], one_pass=False),
    Layer("instance norm of 3 planes", partial(nn.InstanceNorm2d, 3), [(1, 3, 1024, 1024)], one_pass=False),
    after_convolution("group norm, channels last", (1, 128, 256, 256), nn.GroupNorm, 32, 128),
    after_convolution("group norm of 320, channels last", (2, 320, 64, 64), nn.GroupNorm, 32, 320),
    after_convolution("instance norm, channels last", (1, 64, 256, 256), nn.InstanceNorm2d, 64),
    after_convolution("instance norm 3-D, channels last", (1, 16, 64, 64, 64), nn.InstanceNorm3d, 16),
    after_convolution("one group over time, channels last", (1, 512, 16_000), nn.GroupNorm, 1, 512),
    module("local response norm", (16, 96, 55, 55), nn.LocalResponseNorm, 5),
]

ORDERING = [
    function("top 5 of 1000", lambda x: x.topk(5), distinct(256, 1000), one_pass=False),
    function("top 50 of a vocabulary", lambda x: x.topk(50), distinct(4, 151_936), one_pass=False),
    function("top 1000 of one row", lambda x: x.topk(1000), distinct(1, 2 * M), one_pass=False),
    function("top 2 of rows of 8", lambda x: x.topk(2), distinct(500_000, 8), one_pass=False),
    function("top 16 down columns", lambda x: x.topk(16, 0), distinct(4096, 1024), one_pass=False),
    function("sort of one row", lambda x: x.sort(), distinct(1, M), one_pass=False),
    function("sort of rows of 300", lambda x: x.sort(), distinct(4096, 300), one_pass=False),
    function("sort of rows of 20,000", lambda x: x.sort(), distinct(64, 20_000), one_pass=False),
    function("nonzero", lambda x: (x > 1).nonzero(), (2048, 2048), one_pass=False),
    function("rows by a mask", lambda x, y: x[y > 0], (200_000, 32), (200_000,), one_pass=False),
]

GEMMS = [
    function("float64 matmul", torch.matmul, typed(torch.float64, 1024, 1024), typed(torch.float64, 1024, 1024)),
    function("small float64 matmuls", torch.matmul, *[typed(torch.float64, 512, 24, 24)] * 2),
    function("matmul with a long K", torch.matmul, (16, M // 2), (M // 2, 16)),
    function("Gram matrix of 64 channels", lambda x: x @ x.transpose(1, 2), (1, 64, 262_144)),
    function("dot product", torch.matmul, (8 * M,), (8 * M,)),
    function("points by 3 by 3", torch.matmul, (4 * M, 3), (3, 3)),
    function("a million 4 by 4 matmuls", torch.matmul, (M, 4, 4), (M, 4, 4)),
    function("outer product", torch.matmul, (4096, 1), (1, 4096)),
    function("matrix by vector", torch.matmul, (8192, 4099), (4099,)),
    function("vector by matrix", torch.matmul, (1, 8192), (8192, 4096)),
    function("matmul of odd sizes", torch.matmul, (1023, 1025), (1025, 1027)),
    function("matmul, left transposed", lambda x, y: x.T @ y, (4096, 1024), (4096, 1024)),
    module("linear to one output", (200_000, 256), nn.Linear, 256, 1),
    module("linear from 5 inputs", (200_000, 5), nn.Linear, 5, 128),
    function("distances of points", lambda x, y: (x[:, None] - y).square().sum(2), (4096, 3), (4096, 3)),
]

MOVES = [
    function("transpose", lambda x: x.T.contiguous(), (4096, 4096)),
    function("transpose of odd sizes", lambda x: x.T.contiguous(), (4099, 3001)),
    function("pixels to planes", lambda x: x.permute(0, 3, 1, 2).contiguous(), (2, 1080, 1920, 3)),
    function("planes to pixels", lambda x: x.permute(0, 2, 3, 1).contiguous(), (2, 3, 1080, 1920)),
    function("64 channels to last", lambda x: x.permute(0, 2, 3, 1).contiguous(), (8, 64, 128, 128)),
    function("five axes reversed", lambda x: x.permute(4, 3, 2, 1, 0).contiguous(), (24, 25, 26, 27, 28)),
    function("a matrix plus its transpose", lambda x: (x + x.T).contiguous(), (3000, 3000)),
    module("pixel shuffle", (1, 48, 540, 480), nn.PixelShuffle, 4),
    module("pixel unshuffle", (2, 3, 1024, 1024), nn.PixelUnshuffle, 8),
    function("concat of odd widths", lambda x, y: torch.cat([x, y, x], 1), (M, 3), (M, 1)),
    function("every third element", lambda x: x[:, ::3].contiguous(), (2048, 6001), one_pass=False),
    function("flip", lambda x: x.flip(1), (2048, 4099)),
    function("reflecting pad", lambda x: functional.pad(x, (3, 3, 3, 3), "reflect"), (4, 32, 255, 255)),
    function("add of an odd count", torch.add, (2047, 2049), (2049,)),
    function("bytes to floats", lambda x: x.float() / 255, lambda: torch.randint(256, (4095, 4097), dtype=torch.uint8)),
    module("bilinear upsampling", (2, 21, 128, 128), nn.Upsample, scale_factor=4, mode="bilinear"),
    module("bicubic resizing", (1, 3, 1080, 1920), nn.Upsample, (720, 1280), mode="bicubic"),
    module("trilinear upsampling", (1, 16, 40, 40, 40), nn.Upsample, scale_factor=2, mode="trilinear"),
]

INDEXING = [
    function("rows of 64 gathered", lambda x, i: x[i], (500_000, 64), indices(500_000, 200_000), one_pass=False),
    function("elements gathered", lambda x, i: x.gather(1, i), (2048, 2048), indices(2048, 2048, 2048)),
    function("columns gathered", lambda x, i: x[:, i], (2048, 4096), indices(4096, 3000), one_pass=False),
    function("a million values into 256 bins", lambda x, i, y: x.scatter_add(0, i, y), (256,), indices(256, M), (M,)),
    function(
        "rows of 64 added into nodes",
        lambda x, i, y: x.scatter_add(0, i[:, None].expand_as(y), y),
        (20_000, 64),
        indices(20_000, 300_000),
        (300_000, 64),
        one_pass=False,
    ),
    function(
        "maxima of rows scattered",
        lambda x, i, y: x.scatter_reduce(0, i[:, None].expand_as(y), y, "amax"),
        (20_000, 16),
        indices(20_000, 300_000),
        (300_000, 16),
        one_pass=False,
    ),
    function(
        "rows replaced",
        lambda x, i, y: x.index_put((i,), y),
        (100_000, 128),
        lambda: torch.randperm(100_000)[:30_000],
        (30_000, 128),
        one_pass=False,
    ),
    Layer("embedding bags", partial(nn.EmbeddingBag, 100_000, 64), [indices(100_000, 512, 20)], one_pass=False),
    function(
        "embedding bags of any length",
        lambda i, table, starts: functional.embedding_bag(i, table, starts, mode="sum"),
        indices(100_000, 10_000),
        (100_000, 64),
        lambda: torch.cat([torch.zeros(1).long(), torch.randint(10_000, (511,)).sort().values]),
        one_pass=False,
    ),
    function(
        "grid sample",
        lambda x, grid: functional.grid_sample(x, grid, align_corners=False),
        (4, 32, 128, 128),
        (4, 128, 128, 2),
    ),
    *(
        function(
            f"RoI align, {name}",
            partial(torchvision.ops.roi_align, output_size=7, sampling_ratio=samples, aligned=True),
            (1, 256, 100, 100),
            boxes(300, 100),
            one_pass=False,
        )
        for name, samples in (("2 samples", 2), ("adaptive", 0))
    ),
]

SEQUENCES = [
    recurrent("LSTM of 300 steps", (300, 1, 256), nn.LSTM, 256),
    recurrent("LSTM both ways, 32 sequences", (100, 32, 128), nn.LSTM, 256, bidirectional=True),
    recurrent("LSTM of 1024 cells", (100, 4, 512), nn.LSTM, 1024),
    recurrent("LSTM of 33 cells, 500 sequences", (50, 500, 17), nn.LSTM, 33),
    recurrent("GRU of 1000 steps", (1000, 1, 64), nn.GRU, 128),
    recurrent("RNN of 500 steps", (500, 8, 64), nn.RNN, 200),
    spectrum("DFT of 1024", (2048, 1024)),
    spectrum("DFT of 65,536", (8, 65_536)),
    spectrum("DFT of a prime", (64, 4099)),
    short_time_spectrum("STFT of 400", (1, 480_000), 400, 160),
    short_time_spectrum("STFT of 4096", (2, 441_000), 4096, 1024),
]

LAYERS = [*CONVOLUTIONS, *POOLS, *REDUCTIONS, *NORMS, *ORDERING, *GEMMS, *MOVES, *INDEXING, *SEQUENCES]
