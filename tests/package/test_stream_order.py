"""Runs stream_order_cases.py in a process that has the mock in the driver's place."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

BUILD_DIR = Path(os.environ.get("LANEWAY_BUILD_DIR", Path(__file__).parents[2] / "build")).resolve()


def test_streams_are_ordered_on_the_mock_gpu(tmp_path):
    mock = BUILD_DIR / "mock-gpu"
    if not mock.exists():
        pytest.skip("the mock GPU has not been built")
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("stream_order_cases.py")]
    variables = os.environ | {"LD_LIBRARY_PATH": str(mock), "LANEWAY_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(command, capture_output=True, text=True, env=variables, timeout=240)
    assert result.returncode == 0, result.stdout + result.stderr
