"""Models on several machines, through Ray Serve, which places, scales and restarts the replicas.

handle = serve.run(laneway.ray.application("model.onnx"), route_prefix=None)
outputs = laneway.ray.Client(handle).run({"images": images})
"""

import asyncio
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import laneway
from laneway._runtime import Source

try:
    import ray
    from ray import serve
    from ray.exceptions import RayActorError
except ImportError as error:
    raise ImportError('laneway.ray needs Ray Serve: pip install "ray[serve]"') from error

__all__ = ["Client", "application"]

# Ray's own would leave a GPU with 5 requests to batch, and log each.
_DEFAULTS: dict[str, Any] = {
    "name": "laneway",
    "max_ongoing_requests": 128,
    "logging_config": {"enable_access_log": False},
}

# The replica or its GPU has failed, and another can answer: inference changes nothing.
_WORTH_RETRYING = (RayActorError, laneway.DeviceError)
_FIRST_PAUSE_SECONDS = 0.05


class _Replica:
    """One runtime, and all the models on it."""

    def __init__(
        self, models: dict[str, Source], device: str, runtime_options: dict[str, Any], model_options: dict[str, Any]
    ) -> None:
        self._runtime = laneway.Runtime(device, **runtime_options)
        self._models = {name: self._runtime.load(source, **model_options) for name, source in models.items()}
        self._suspects_device = False

    async def run(self, inputs: Mapping[str, Any], model: str | None = None) -> dict[str, Any]:
        if model is None and len(self._models) == 1:
            (model,) = self._models
        if model not in self._models:
            raise laneway.InvalidArgumentError(f"model: expected one of {list(self._models)}, got {model!r}")
        try:
            return await self._models[model].run_async(inputs)
        except laneway.DeviceError:
            self._suspects_device = True
            raise

    async def check_health(self) -> None:
        """After a fatal error every call to the GPU fails, and Ray then replaces the replica."""
        if self._suspects_device:
            await asyncio.to_thread(self._runtime.synchronize)
            self._suspects_device = False


def application(
    models: Source | Mapping[str, Source],
    *,
    device: str = "cuda",
    runtime_options: Mapping[str, Any] | None = None,
    model_options: Mapping[str, Any] | None = None,
    **deployment_options: Any,
) -> Any:
    """A bound deployment, for `serve.run` or as an argument of another. On "cuda", each replica has a GPU to itself.

    `models` is one model or several by name: paths that every node can read, or bytes. The first two sets of options
    are those of `Runtime` and `Runtime.load`, and the rest are those of `serve.deployment`. Unless they say otherwise,
    there is a replica for each GPU of the cluster that this process has joined.
    """
    if device.startswith("cuda:"):
        raise laneway.InvalidArgumentError(f'Ray chooses the GPUs, so the device is "cuda", not {device!r}')
    if not isinstance(models, Mapping):
        models = {Path(models).stem if isinstance(models, str | os.PathLike) else "model": models}
    sources = {name: _portable(source) for name, source in models.items()}

    options = _DEFAULTS | deployment_options
    actor = {"num_gpus": 1 if device == "cuda" else 0, **options.get("ray_actor_options", {})}
    options["ray_actor_options"] = actor
    if actor["num_gpus"] and ray.is_initialized() and "autoscaling_config" not in options:
        options.setdefault("num_replicas", max(1, int(ray.cluster_resources().get("GPU", 0) / actor["num_gpus"])))
    deployment = serve.deployment(**options)(_Replica)
    return deployment.bind(sources, device, dict(runtime_options or {}), dict(model_options or {}))


def _portable(source: Source) -> Source:
    """A replica has another working folder, and a view of memory cannot be sent."""
    return Path(source).absolute() if isinstance(source, str | os.PathLike) else bytes(source)


class Client:
    """Calls an application through its handle. A request whose replica dies is sent again, up to `retries` times."""

    def __init__(self, handle: Any, *, retries: int = 5) -> None:
        self._handle = handle
        self._pauses = [_FIRST_PAUSE_SECONDS * 2**attempt for attempt in range(retries)]

    def run(self, inputs: Mapping[str, Any], *, model: str | None = None) -> dict[str, Any]:
        """Gives every output by name. `model` may be left out where there is only one."""
        for pause in self._pauses:
            try:
                return dict(self._handle.run.remote(inputs, model).result())
            except _WORTH_RETRYING:
                time.sleep(pause)
        return dict(self._handle.run.remote(inputs, model).result())

    async def run_async(self, inputs: Mapping[str, Any], *, model: str | None = None) -> dict[str, Any]:
        """As `run`, for asyncio and for other deployments."""
        for pause in self._pauses:
            try:
                return dict(await self._handle.run.remote(inputs, model))
            except _WORTH_RETRYING:
                await asyncio.sleep(pause)
        return dict(await self._handle.run.remote(inputs, model))
