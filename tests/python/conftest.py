"""Fixtures that all the Python tests share."""

import functools
import importlib.util
import os
from pathlib import Path

import binding
import pytest


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gpu: needs an NVIDIA GPU")
    os.environ.setdefault("LANEWAY_CACHE_DIR", str(binding.BUILD_DIR / "kernel-cache"))
    if library := _installed_ort_library():
        os.environ.setdefault("LANEWAY_ORT_LIBRARY", str(library))


def _installed_ort_library() -> Path | None:
    spec = importlib.util.find_spec("onnxruntime")
    if spec is None or spec.origin is None:
        return None
    return next(Path(spec.origin).parent.glob("capi/libonnxruntime.so*"), None)


@functools.cache
def _shared_runtime(device: str) -> binding.Runtime:
    return binding.Runtime(device, max_lanes=1)  # so that a test can make requests queue


@pytest.fixture(scope="session", params=["reference", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request: pytest.FixtureRequest) -> str:
    """The name of each device that runs Laneway's own engine."""
    return str(request.param)


@pytest.fixture(scope="session")
def runtime(device: str) -> binding.Runtime:
    return _shared_runtime(device)


@pytest.fixture(scope="session")
def tf32_runtime(device: str) -> binding.Runtime:
    """Rounds to TF32 where a GPU does, also on `reference`."""
    return binding.Runtime(device, max_lanes=1, tf32="true") if device == "reference" else _shared_runtime(device)


@pytest.fixture(scope="session")
def build_dir() -> Path:
    return binding.BUILD_DIR


@pytest.fixture(scope="session")
def cli(build_dir: Path) -> Path:
    """The path of the `laneway` command."""
    return build_dir / "laneway"
