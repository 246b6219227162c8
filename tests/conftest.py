"""What all the folders of Python tests share."""

import functools
import os

import pytest


@functools.cache
def _why_no_gpu():
    import laneway  # not at the top: the sanitizers' tests run without the package

    try:
        laneway.default_runtime("cuda")
    except laneway.DeviceUnavailableError as error:
        return str(error)
    return None


def pytest_runtest_setup(item):
    """Without a GPU, a test marked `gpu` is skipped, or fails if LANEWAY_REQUIRE_GPU=1."""
    if item.get_closest_marker("gpu") and (reason := _why_no_gpu()):
        if os.environ.get("LANEWAY_REQUIRE_GPU") == "1":
            pytest.fail(f"LANEWAY_REQUIRE_GPU is set, but {reason}", pytrace=False)
        pytest.skip(f"needs a GPU: {reason}")
