"""Execution providers: which there are, and what a caller's list of them asks for."""

import contextlib
import ctypes
import functools
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import laneway
from laneway.onnxruntime import _errors, _keys

SUFFIX = "ExecutionProvider"
CPU = f"CPU{SUFFIX}"
CUDA = f"CUDA{SUFFIX}"
# The engine serves all of these.
NVIDIA = (CUDA, f"Tensorrt{SUFFIX}", f"NvTensorRTRTX{SUFFIX}")

_NO_LIMIT = 2**64 - 1

Providers = Sequence[str | tuple[str, dict[Any, Any]]]
ProviderOptions = Sequence[dict[Any, Any]]
Requested = dict[str, dict[str, str]]


def forced_device() -> str | None:
    return os.environ.get("LANEWAY_DEVICE") or None


def is_engine(device: str) -> bool:
    return device.startswith(("cuda", "reference"))


def get_available_providers() -> list[str]:
    """Does not initialise CUDA, so the process can still fork."""
    forced = forced_device() or "auto"
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if forced.startswith(("cuda", "ort:CUDA")) or (forced == "auto" and not hidden and _has_driver()):
        return [CUDA, CPU]
    return [CPU]


def get_device() -> str:
    return "GPU" if CUDA in get_available_providers() else "CPU"


@functools.cache
def _has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def full_name(provider: str) -> str:
    """Of the PROVIDER in a device's name."""
    spelt_otherwise = {"DML": "Dml", "TensorRT": "Tensorrt", "WebGPU": "WebGpu", "XNNPACK": "Xnnpack", "AZURE": "Azure"}
    return spelt_otherwise.get(provider, provider).removesuffix(SUFFIX) + SUFFIX


def requested(providers: Providers | None, provider_options: ProviderOptions | None) -> Requested:
    """Each provider's options, in order of preference."""
    if providers is None:
        return {}
    if isinstance(providers, str):
        providers = [providers]
    if not isinstance(providers, Sequence):
        raise ValueError(f"providers: expected a list, got {providers!r}")
    entries: list[Any]
    if provider_options is None:
        entries = [(entry, {}) if isinstance(entry, str) else entry for entry in providers]
    elif isinstance(provider_options, Sequence) and len(provider_options) == len(providers):
        entries = list(zip(providers, provider_options, strict=True))
    else:
        raise ValueError("provider_options: expected a list with one dict for each provider")

    found: Requested = {}
    for entry in entries:
        match entry:
            case (str(name), dict(options)):
                found.setdefault(name, {str(key): str(value) for key, value in options.items()})
            case _:
                raise ValueError(f"providers: expected a name with or without a dict of options, got {entry!r}")
    return found


@dataclass(frozen=True)
class CudaOptions:
    """Those of the NVIDIA providers' options that have a meaning here."""

    device_id: int
    memory_limit: int | None
    stream: int | None
    use_tf32: bool
    use_fp16: bool
    given: Mapping[str, str]

    @classmethod
    def of(cls, providers: Requested) -> "CudaOptions":
        given: dict[str, str] = {}
        for name, options in providers.items():
            if name in NVIDIA:
                given = options | given
        for key in given:
            _keys.check_cuda_key(key)
        # Ultralytics passes the index of torch.device("cuda"), which is None.
        given = {key: value for key, value in given.items() if value != "None"}
        limit = _number(given, "gpu_mem_limit", _NO_LIMIT)
        return cls(
            device_id=_number(given, "device_id", 0),
            memory_limit=limit if 0 < limit < 1 << 48 else None,
            stream=_number(given, "user_compute_stream", 0) or None,
            use_tf32=bool(_number(given, "use_tf32", 1)),
            use_fp16=bool(_number(given, "trt_fp16_enable", 0)),
            given=given,
        )

    def precision(self, device: str) -> str:
        if self.use_fp16 and is_engine(device):
            return "fp16"
        return "default" if self.use_tf32 else "fp32"

    def report(self, device_id: int) -> dict[str, str]:
        return {
            **self.given,
            "device_id": str(device_id),
            "gpu_mem_limit": str(self.memory_limit or _NO_LIMIT),
            "has_user_compute_stream": str(int(self.stream is not None)),
            "user_compute_stream": str(self.stream or 0),
            "use_tf32": str(int(self.use_tf32)),
        }


def _number(options: Mapping[str, str], key: str, default: int) -> int:
    text = options.get(key, str(default))
    text = {"true": "1", "false": "0"}.get(text.lower(), text)
    if text.isdecimal():
        return int(text)
    # A limit is often a fraction of the GPU's memory.
    with contextlib.suppress(ValueError):
        if 0 <= (number := float(text)) < math.inf and (number.is_integer() or key == "gpu_mem_limit"):
            return int(number)
    raise _errors.translated(laneway.InvalidArgumentError(f'{key}: expected a whole number from 0 up, got "{text}"'))
