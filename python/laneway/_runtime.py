"""A device, with its lanes and its memory budget."""

import os
import threading
from collections.abc import Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from laneway import _core, _hub
from laneway._model import Model
from laneway._tensor import Tensor, as_shape, dtype_code

Source = str | os.PathLike[str] | bytes | bytearray | memoryview
Size = int | float | str
Precision = Literal["default", "fp32", "fp16", "bf16"]
Priority = Literal["low", "normal", "high"]

_DEFAULT_MAX_QUEUE = 1024

# laneway_memory
_PINNED = 1
_DEVICE = 2


class Runtime:
    """A device and one memory budget, shared by the models that it loads. Safe from any thread.

    `device` is "auto", "cuda", "cuda:N", "cuda:0,1", "cuda:all", "cpu", "ort:PROVIDER" or "reference"; by default
    LANEWAY_DEVICE, else "auto". A size is a number of bytes, or a string such as "2GiB". `trace` names a file that
    gets a timeline for Perfetto, once the runtime and its models are gone or the process exits. `tf32` makes
    "reference" round where a GPU does. `shared` gives the runtime that ONNX Runtime's plugin and the drop-in use on the
    device, to whose budget this object adds `memory_share`.
    """

    def __init__(
        self,
        device: str | None = None,
        *,
        memory_budget: Size | None = None,
        pinned_budget: Size | None = None,
        max_lanes: int | None = None,
        max_queue: int | None = None,
        graphs: Literal["on", "load", "off"] | None = None,
        ort_library: str | os.PathLike[str] | None = None,
        provider_options: Mapping[str, object] | None = None,
        trace: str | os.PathLike[str] | None = None,
        tf32: bool | None = None,
        shared: bool | None = None,
        memory_share: Size | None = None,
    ) -> None:
        device = _chosen(device)
        options = _options(
            device=device,
            memory_budget=memory_budget,
            pinned_budget=pinned_budget,
            max_lanes=max_lanes,
            max_queue=max_queue,
            graphs=graphs,
            ort_library=_importable_ort() if ort_library is None else os.fspath(ort_library),
            trace=None if trace is None else os.fspath(trace),
            tf32=tf32,
            shared=shared,
            memory_share=memory_share,
            **{f"provider.{key}": value for key, value in (provider_options or {}).items()},
        )
        self._native = _core.Runtime(options)
        self._max_queue = int(max_queue or _DEFAULT_MAX_QUEUE)

    @property
    def device(self) -> str:
        """The device in use, such as "cuda:0"; never "auto"."""
        return self._native.device

    def load(
        self,
        model: Source,
        *,
        precision: Precision | None = None,
        priority: Priority | None = None,
        max_batch: int | None = None,
        deterministic: bool | None = None,
        fallback: bool | None = None,
        seed: int | None = None,
        external_data_folder: str | os.PathLike[str] | None = None,
        on_demand: bool | None = None,
        idle_timeout: float | None = None,
    ) -> Model:
        """Loads a file, the bytes of one, or hf://OWNER/NAME. Models with equal weights hold them once.

        `seed` fixes the numbers of the random nodes. Bytes find their external data in `external_data_folder`.
        With `on_demand`, the weights leave the GPU while the model is idle and the room is needed, or once it has been
        idle for `idle_timeout` seconds. Its next request brings them back.
        """
        return self._load(
            _hub.file_of(model),
            precision=precision,
            priority=priority,
            max_batch=max_batch,
            deterministic=deterministic,
            fallback=None if fallback is None else "on" if fallback else "off",
            seed=seed,
            external_data_folder=None if external_data_folder is None else os.fspath(external_data_folder),
            on_demand=on_demand,
            idle_timeout=idle_timeout,
        )

    def _load(self, model: Source, **given: object) -> Model:
        """Takes the options as the C API spells them."""
        options = _options(**given)
        if isinstance(model, bytes | bytearray | memoryview):
            native = self._native.load_bytes(bytes(model), options)
        else:
            native = self._native.load_file(os.fsencode(model), options)
        return Model(self, native)

    def pinned_empty(self, shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> NDArray[Any]:
        """An uninitialised array in pinned memory, which the GPU reads and writes with no staging."""
        return self._native.allocate(_PINNED, dtype_code(dtype), as_shape(shape)).as_array()

    def device_empty(self, shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> Tensor:
        """An uninitialised tensor on the GPU, within the budget. Without a GPU it is in host memory."""
        return Tensor(self._native.allocate(_DEVICE, dtype_code(dtype), as_shape(shape)))

    def set_memory_budget(self, size: Size | None) -> None:
        """Replaces the budget; None lifts it. Raises OutOfMemoryError if what is loaded and held would not fit."""
        self._native.set_memory_budget(0 if size is None else _bytes_of(size))

    def stats(self) -> dict[str, Any]:
        """Memory, queue and batch figures, under the names of the C API's laneway_stats."""
        return self._native.stats()

    def synchronize(self) -> None:
        """Waits for all the GPU's streams. Unlike torch.cuda.synchronize, it is safe while other threads run models."""
        self._native.synchronize()

    def trim(self) -> None:
        """Gives back the device and pinned memory that nothing is using."""
        self._native.trim()

    def __repr__(self) -> str:
        return f"<laneway.Runtime on {self.device}>"


_defaults: dict[str, Runtime] = {}
_defaults_lock = threading.Lock()
os.register_at_fork(
    before=_defaults_lock.acquire, after_in_parent=_defaults_lock.release, after_in_child=_defaults_lock.release
)


def default_runtime(device: str | None = None) -> Runtime:
    """The runtime that `load` and `pinned_empty` use: one for each device, for the life of the process."""
    name = _chosen(device)
    with _defaults_lock:
        if name not in _defaults:
            created = Runtime(name)
            _defaults[name] = _defaults.setdefault(created.device, created)
        return _defaults[name]


def load(
    model: Source,
    *,
    device: str | None = None,
    precision: Precision | None = None,
    priority: Priority | None = None,
    max_batch: int | None = None,
    deterministic: bool | None = None,
    fallback: bool | None = None,
    seed: int | None = None,
    external_data_folder: str | os.PathLike[str] | None = None,
    on_demand: bool | None = None,
    idle_timeout: float | None = None,
) -> Model:
    """Loads a file, the bytes of one, or hf://OWNER/NAME, on the device's default runtime."""
    return default_runtime(device).load(
        model,
        precision=precision,
        priority=priority,
        max_batch=max_batch,
        deterministic=deterministic,
        fallback=fallback,
        seed=seed,
        external_data_folder=external_data_folder,
        on_demand=on_demand,
        idle_timeout=idle_timeout,
    )


def pinned_empty(
    shape: int | Sequence[int], dtype: DTypeLike = np.float32, *, device: str | None = None
) -> NDArray[Any]:
    """An uninitialised array in pinned memory, from the pool of the device's default runtime."""
    return default_runtime(device).pinned_empty(shape, dtype)


def _chosen(device: str | None) -> str:
    return str(device) if device is not None else os.environ.get("LANEWAY_DEVICE") or "auto"


def _options(**given: object) -> dict[str, str]:
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in given.items()
        if value is not None
    }


def _importable_ort() -> Path | None:
    """The library of whichever variant of onnxruntime this interpreter would import."""
    if "LANEWAY_ORT_LIBRARY" in os.environ:
        return None
    # Not importlib.util.find_spec, which would find the drop-in once that is installed.
    spec = PathFinder.find_spec("onnxruntime")
    if spec is None or spec.origin is None:
        return None
    return max(Path(spec.origin).parent.glob("capi/libonnxruntime.so*"), default=None)


def _bytes_of(size: Size) -> int:
    """A reference runtime opens no device, and reads a size as every other does."""
    return int(_core.Runtime(_options(device="reference", memory_budget=size)).stats()["memory_budget"])
