"""Tells scikit-build-core which of NVIDIA's wheels go with the CUDA version that LANEWAY_CUDA names.

The ranges are wide, since torch pins these wheels exactly.
"""

import os
from collections.abc import Mapping

_TO_RUN = {
    "12": ["nvidia-cuda-nvrtc-cu12>=12.4,<13", "nvidia-cublas-cu12>=12.4,<13", "nvidia-cudnn-cu12>=9.1,<10"],
    "13": ["nvidia-cuda-nvrtc>=13,<14", "nvidia-cublas>=13,<14", "nvidia-cudnn-cu13>=9.12,<10"],
}

# Beyond build-system.requires, which has CUDA 13's headers, cuDNN's and NVTX's.
_TO_BUILD = {
    "12": [f"nvidia-{name}-cu12" for name in ("cuda-runtime", "cuda-nvrtc", "cublas", "cuda-nvcc", "cuda-cccl")],
    "13": [],
}


def _major() -> str:
    major = os.environ.get("LANEWAY_CUDA") or "13"
    if major not in _TO_RUN:
        raise SystemExit(f"LANEWAY_CUDA: expected 12 or 13, got {major!r}")
    return major


def dynamic_metadata(settings: Mapping[str, object], project: Mapping[str, object]) -> dict[str, list[str]]:
    return {"dependencies": ["numpy>=1.24", *_TO_RUN[_major()]]}


def dynamic_wheel(settings: Mapping[str, object]) -> dict[str, bool]:
    return {"dependencies": True}


def get_requires_for_dynamic_metadata(settings: Mapping[str, object]) -> list[str]:
    return _TO_BUILD[_major()]
