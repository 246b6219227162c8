"""A model's PyTorch module: in float32 as an oracle, and compiled in fp16 as the peer."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.nn.utils import parametrize
from torch.utils import _pytree

from bench.capture import Call
from bench.torch_peer.replays import Replays
from bench.torch_peer.subject import Subject

# These compute coordinates or angles in float32 and pass them to layers, so they need autocast.
WITH_AUTOCAST = ("diffusion_unet", "raft", "mask_rcnn")
# These make tensors on the host and copy them to the GPU, which could not be captured.
WITH_HOST_TENSORS = ("raft", "mpnet", "deberta")

Inputs = list[torch.Tensor]


class TorchSide:
    def __init__(self, name: str, subject: Subject, place: str) -> None:
        self._architecture = name.partition(".")[0]
        self._call, self._module, self._place = subject.call, subject.module.to(place), place
        self._on_gpu = place.startswith("cuda")
        if self._architecture == "recommender":
            self._module.pairs = torch.tensor(self._module.pairs, device=place)
        for layer in list(self._module.modules()):
            if parametrize.is_parametrized(layer, "weight"):
                parametrize.remove_parametrizations(layer, "weight")

    def _inductor_without_host_tensors(self, module: torch.fx.GraphModule, inputs: Inputs) -> Any:
        """Dynamo ignores PyTorch's default device, so the traced calls are given one."""
        for node in module.graph.nodes:
            if node.target in (torch.arange, torch.linspace, torch.tensor):
                node.update_kwarg("device", self._place)
        module.recompile()
        return torch._dynamo.lookup_backend("inductor")(module, inputs)

    def in_float32(self, inputs: Inputs) -> list[torch.Tensor]:
        """Only before `compiled`, which rounds the weights."""
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        return list(_pytree.tree_leaves(self._call(self._module, *inputs)))

    def _to_fp16(self, requests: list[Inputs]) -> list[Inputs]:
        """PyTorch gets every advantage: its inputs are fp16 already, and channels last where it convolves them."""
        layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
        convolves = any(isinstance(layer, torch.nn.Conv2d | torch.nn.Conv3d) for layer in self._module.modules())

        def converted(x: torch.Tensor) -> torch.Tensor:
            layout = layouts.get(x.ndim) if convolves else None
            return x.to(torch.float16, memory_format=layout or torch.preserve_format) if x.is_floating_point() else x

        for name, weight in (*self._module.named_parameters(), *self._module.named_buffers()):
            # Rotary frequencies stay in float32, as they do when transformers loads a model in fp16.
            if "inv_freq" not in name:
                weight.data = converted(weight.data)
        for layer in self._module.modules():
            if isinstance(layer, torch.nn.RNNBase):
                layer.flatten_parameters()
        return [list(map(converted, inputs)) for inputs in requests]

    def compiled(self, requests: list[Inputs]) -> Replays:
        """Without a GPU nothing is compiled or captured, which only shows that the rest works."""
        torch.backends.cudnn.benchmark = True
        backend = self._inductor_without_host_tensors if self._architecture in WITH_HOST_TENSORS else "inductor"
        forward = torch.compile(
            lambda *x: self._call(self._module, *x), backend=backend, dynamic=False, disable=not self._on_gpu
        )
        kind, needs_autocast = torch.device(self._place).type, self._architecture in WITH_AUTOCAST

        def call(inputs: Inputs) -> Any:
            with torch.autocast(kind, torch.float16, needs_autocast, cache_enabled=False):
                return forward(*inputs)

        calls: list[Call] = [partial(call, inputs) for inputs in self._to_fp16(requests)]
        return Replays(calls, self._on_gpu, self._on_gpu and not _waits_for_gpu(calls[0]), runs_before_capture=2)


@contextlib.contextmanager
def _waits_forbidden() -> Iterator[None]:
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def _waits_for_gpu(call: Call) -> bool:
    """Once it is compiled and tuned. A capture that fails would leave PyTorch's allocator unusable."""
    call()
    try:
        with _waits_forbidden():
            call()
    except RuntimeError:
        return True
    return False
