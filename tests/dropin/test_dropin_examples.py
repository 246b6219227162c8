"""The examples of docs/from-ort.md."""

import subprocess
import sys
from pathlib import Path


def run_example(name, device):
    """What it prints, by label."""
    command = [sys.executable, "-m", f"examples.from_ort.{name}"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    printed = dict(line.split(": ") for line in result.stdout.splitlines())
    assert printed["device"] == device
    return printed


def rounding(device):
    """Batching may choose another kernel. The results are about 1 in size."""
    return 1e-2 if device.startswith("cuda") else 1e-4


def test_streams(engine):
    printed = run_example("streams", engine)
    assert printed["copies of the weights"] == "1"
    assert float(printed["largest difference from a plain run"]) < rounding(engine)


def test_threads(engine):
    printed = run_example("threads", engine)
    assert printed["requests"] == "256"
    assert float(printed["largest difference from lone runs"]) < rounding(engine)


def test_launches(engine):
    printed = run_example("launches", engine)
    assert (printed["copies of the weights"], printed["requests"]) == ("1", "320")
    assert (int(printed["graphs"]) > 0) == engine.startswith("cuda")


def test_memory(engine):
    printed = run_example("memory", engine)
    assert printed["requests"] == "60"
    assert 0 < int(printed["peak in MiB"]) <= int(printed["budget in MiB"]) == 192


def test_copies(engine):
    printed = run_example("copies", engine)
    assert len(printed["classes"].split()) == 4
    assert float(printed["largest difference from ordinary arrays"]) < rounding(engine)
