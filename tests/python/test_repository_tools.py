"""The checks and benchmarks that CI does not otherwise see fail."""

import json
import subprocess
import sys
from pathlib import Path

from scripts.check_includes import find_faults

ROOT = Path(__file__).resolve().parents[2]


def test_an_include_against_the_layers_is_found(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("laneway_layer(base)\nlaneway_layer(ir base)\nlaneway_layer(plan ir)\n")
    for name, included in {"base/a.h": "base", "ir/b.h": "plan", "plan/c.cpp": "base", "stray/d.h": "ir"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(f'#include "{included}/x.h"\n')
    assert [fault.removeprefix(f"{tmp_path}/") for fault in find_faults(tmp_path)] == [
        "ir/b.h: ir may not include plan",
        "stray: CMakeLists.txt does not declare this folder",
    ]


def test_the_sweep_of_layers_times_and_checks_a_layer(tmp_path):
    options = ["--device", "reference", "--only", "^top 5 of 1000$", "--json", tmp_path / "layers.json"]
    done = subprocess.run([sys.executable, "-m", "bench.layers", *options], cwd=ROOT, capture_output=True, text=True)
    (layer,) = json.loads((tmp_path / "layers.json").read_text())["layers"]
    assert layer["error"] == 0
    assert done.returncode == (layer["ours"] > 0.7 * layer["theirs"]), done.stdout


def test_every_case_of_the_kernel_benchmark_agrees_with_float32(tmp_path):
    options = ["--device", "reference", "--small", "--json", tmp_path / "kernels.json"]
    done = subprocess.run([sys.executable, "-m", "bench.kernels", *options], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    cases = {case["name"]: case for case in json.loads((tmp_path / "kernels.json").read_text())["cases"]}
    assert all(case["peers"][0]["error"] < 1e-2 for case in cases.values())
    full, window = cases["fp16 attention, 8,192 tokens"], cases["fp16 attention, window of 128"]
    assert window["peers"][0]["seconds"] == full["laneway"]["seconds"]
