"""Runs that involve more than NumPy arrays: memory on the GPU, the caller's buffers, the caller's stream."""

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import laneway
from laneway import _core
from laneway._streams import handle_of
from laneway._tensor import gpu_named

# Where each output goes: into a tensor, or into new memory on the device of this name.
Targets = Mapping[str, laneway.Tensor | str]

# Of the outputs that go to new memory, the tensors that serve in its place if they have the results' shapes.
Reusable = Mapping[str, laneway.Tensor]

# The targets' results and, if it has not been waited for, the run.
Delivery = tuple[dict[str, Any], _core.Receipt | None]


def execute(
    model: laneway.Model,
    feed: Mapping[str, Any],
    targets: Targets,
    reusable: Reusable,
    stream: int | None,
    is_terminated: Callable[[], bool] | None,
    *,
    may_enqueue: bool,
    waits: bool,
) -> Delivery:
    out = {name: target for name, target in targets.items() if isinstance(target, laneway.Tensor)} | dict(reusable)
    gpus = gpus_of([*feed.values(), *out.values()])
    new_on = {target for target in targets.values() if isinstance(target, str)}
    # A run that is all in host memory needs no order, so it stays off the stream and can join a batch.
    uses_gpu = model.device.startswith("cuda") and bool(gpus or new_on - {"cpu"})
    on_stream = handle_of(stream) if may_enqueue and uses_gpu and stream is not None else None
    if on_stream is None:
        wait_for_producers([*feed.values(), *out.values()], stream)
        if not gpus <= {model.device}:
            feed, out, uses_gpu = on_host(feed), {}, False

    memory = "device" if uses_gpu and new_on != {"cpu"} else "host"
    results, pending = model._native.run(feed, out, on_stream, memory, None, is_terminated, bool(reusable))
    if waits and pending is not None:
        pending.wait()
    return delivered(results, targets, reusable), None if waits else pending


def wait_for_producers(values: Iterable[Any], user_stream: int | None) -> None:
    """A raw pointer, unlike a DLPack tensor, cannot say where the work that writes it is."""
    for device in gpus_of(values):
        gpu = gpu_named(device) or 0
        _core.wait_for_streams(gpu, list(_current_streams(gpu) if user_stream is None else {user_stream}))


def _current_streams(gpu: int) -> set[int]:
    """Libraries such as Ultralytics count on these without saying so."""
    streams = {0}
    if (torch := sys.modules.get("torch")) is not None and torch.cuda.is_initialized():
        streams.add(torch.cuda.current_stream(gpu).cuda_stream)
    if (cupy := sys.modules.get("cupy")) is not None:
        streams.add(cupy.cuda.get_current_stream(gpu).ptr)
    return streams


def on_host(feed: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value.numpy() if isinstance(value, laneway.Tensor) else value for name, value in feed.items()}


def delivered(results: Mapping[str, Any], targets: Targets, reusable: Reusable) -> dict[str, Any]:
    fitting = {name: held for name, held in reusable.items() if held.shape == getattr(results[name], "shape", None)}
    return {name: _moved(results[name], fitting.get(name, target)) for name, target in targets.items()}


def gpus_of(values: Iterable[Any]) -> set[str]:
    return {value.device for value in values if isinstance(value, laneway.Tensor)} - {"cpu"}


def _moved(result: Any, target: laneway.Tensor | str) -> Any:
    is_tensor = isinstance(result, laneway.Tensor)
    if isinstance(target, str):
        if target == (result.device if is_tensor else "cpu"):
            return result
        if target == "cpu":
            return result.numpy()
        dtype = result.dtype_name if is_tensor else result.dtype
        target = laneway.default_runtime(target).device_empty(result.shape, dtype)
    if result is not target:
        target.copy_from(result)
    return target
