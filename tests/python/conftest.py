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


def pytest_runtest_setup(item: pytest.Item) -> None:
    """Without a GPU, a test marked `gpu` is skipped, or fails if LANEWAY_REQUIRE_GPU=1."""
    if item.get_closest_marker("gpu") and (reason := _why_no_gpu()):
        if os.environ.get("LANEWAY_REQUIRE_GPU") == "1":
            pytest.fail(f"LANEWAY_REQUIRE_GPU is set, but {reason}", pytrace=False)
        pytest.skip(f"needs a GPU: {reason}")


def _installed_ort_library() -> Path | None:
    spec = importlib.util.find_spec("onnxruntime")
    if spec is None or spec.origin is None:
        return None
    return next(Path(spec.origin).parent.glob("capi/libonnxruntime.so*"), None)


@functools.cache
def _shared_runtime(device: str) -> binding.Runtime:
    return binding.Runtime(device, max_lanes=1)  # so that a test can make requests queue


@functools.cache
def _why_no_gpu() -> str | None:
    try:
        _shared_runtime("cuda")
    except binding.DeviceUnavailable as error:
        return str(error)
    return None


@pytest.fixture(scope="session", params=["reference", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request: pytest.FixtureRequest) -> str:
    """The name of each device that runs Laneway's own engine."""
    return str(request.param)


@pytest.fixture(scope="session")
def runtime(device: str) -> binding.Runtime:
    return _shared_runtime(device)


@pytest.fixture(scope="session")
def build_dir() -> Path:
    return binding.BUILD_DIR


@pytest.fixture(scope="session")
def cli(build_dir: Path) -> Path:
    """The path of the `laneway` command."""
    return build_dir / "laneway"
