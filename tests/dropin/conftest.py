"""Fixtures for the tests of the drop-ins."""

import gc
import os
from pathlib import Path

import pytest

BUILD_DIR = Path(os.environ.get("LANEWAY_BUILD_DIR", Path(__file__).parents[2] / "build")).resolve()
os.environ.setdefault("LANEWAY_CACHE_DIR", str(BUILD_DIR / "kernel-cache"))


@pytest.fixture(scope="session")
def build_dir():
    return BUILD_DIR


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    monkeypatch.delenv("LANEWAY_DEVICE", raising=False)
    monkeypatch.delenv("LANEWAY_MEMORY_BUDGET", raising=False)


@pytest.fixture(params=["cpu", "reference", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def any_device(request, monkeypatch):
    """Sends every session to each device in turn."""
    monkeypatch.setenv("LANEWAY_DEVICE", request.param)
    return request.param


@pytest.fixture(params=["reference", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def engine(request, monkeypatch):
    """Sends every session to each of the engine's devices in turn."""
    monkeypatch.setenv("LANEWAY_DEVICE", request.param)
    return request.param


@pytest.fixture
def no_other_sessions():
    """An earlier test's session lives on while a traceback refers to it."""
    gc.collect()
