"""Fixtures for the tests of the installed Python package."""

import os
from pathlib import Path

import pytest
from small_models import SCORER, SLOW

import laneway

BUILD_DIR = Path(os.environ.get("LANEWAY_BUILD_DIR", Path(__file__).parents[2] / "build"))
os.environ.setdefault("LANEWAY_CACHE_DIR", str(BUILD_DIR / "kernel-cache"))


@pytest.fixture(scope="module", params=["reference", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def any_device(request):
    return request.param


@pytest.fixture(scope="module")
def scorer(any_device):
    return laneway.load(SCORER, device=any_device, precision="fp32")


@pytest.fixture
def slow():
    """Runs one request at a time and queues four, so that a test can hold requests up."""
    return laneway.Runtime("reference", max_lanes=1, max_queue=4).load(SLOW, max_batch=1)
