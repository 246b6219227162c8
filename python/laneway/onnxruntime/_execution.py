"""Runs that involve more than NumPy arrays: memory on the GPU, the caller's buffers, the caller's stream."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

import laneway
from laneway.onnxruntime import _ordering

# Where each output goes: into a tensor, or into new memory on the device of this name.
Targets = Mapping[str, laneway.Tensor | str]

# The targets' results and, if it has not been waited for, the run.
Delivery = tuple[dict[str, Any], laneway.StreamOutputs | None]


def execute(
    model: laneway.Model,
    feed: Mapping[str, Any],
    targets: Targets,
    stream: int | None,
    *,
    may_enqueue: bool,
    waits: bool,
) -> Delivery:
    out = {name: target for name, target in targets.items() if isinstance(target, laneway.Tensor)}
    gpus = gpus_of([*feed.values(), *out.values()])
    new_on = {target for target in targets.values() if isinstance(target, str)}

    # A run that is all in host memory needs no order, so it stays off the stream and can join a batch.
    if may_enqueue and stream is not None and (gpus or new_on - {"cpu"}):
        # A model in segments cannot be put on a stream, so it waits for the stream instead.
        with contextlib.suppress(laneway.UnsupportedError):
            pending = model.run(feed, out=out, stream=stream, output_memory="host" if new_on == {"cpu"} else "device")
            if waits:
                pending.wait()
            return delivered(pending, targets), None if waits else pending

    wait_for_producers([*feed.values(), *out.values()], stream)
    if gpus <= {model.device}:
        on_gpu = model.device.startswith("cuda") and new_on != {"cpu"} and bool(gpus or new_on)
        results = model.run(feed, out=out, output_memory="device" if on_gpu else "host")
    else:
        results = model.run(on_host(feed))
    return delivered(results, targets), None


def wait_for_producers(values: Iterable[Any], stream: int | None) -> None:
    for gpu in gpus_of(values):
        _ordering.wait_for_producers(gpu, stream)


def on_host(feed: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value.numpy() if isinstance(value, laneway.Tensor) else value for name, value in feed.items()}


def delivered(results: Mapping[str, Any], targets: Targets) -> dict[str, Any]:
    return {name: _moved(results[name], target) for name, target in targets.items()}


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
