"""The checks and benchmarks that CI does not otherwise see fail."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from scripts.check_includes import find_faults

ROOT = Path(__file__).resolve().parents[2]


def run_bench(name, options):
    return subprocess.run([sys.executable, "-m", f"bench.{name}", *options], cwd=ROOT, capture_output=True, text=True)


def test_an_include_against_the_layers_is_found(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("laneway_layer(base)\nlaneway_layer(ir base)\nlaneway_layer(plan ir)\n")
    for name, included in {"base/a.h": "base", "ir/b.h": "plan", "plan/c.cpp": "base", "stray/d.h": "ir"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(f'#include "{included}/x.h"\n')
    assert [fault.removeprefix(f"{tmp_path}/") for fault in find_faults(tmp_path)] == [
        "ir/b.h: ir may not include plan",
        "stray: CMakeLists.txt does not declare this folder",
    ]


@pytest.mark.full
def test_the_sweep_of_layers_times_and_checks_a_layer(tmp_path):
    options = ["--device", "reference", "--only", "^top 5 of 1000$", "--json", tmp_path / "layers.json"]
    done = run_bench("layers", options)
    (layer,) = json.loads((tmp_path / "layers.json").read_text())["layers"]
    assert layer["error"] == 0
    assert done.returncode == (layer["ours"] > 0.7 * layer["theirs"]), done.stdout


@pytest.mark.full
def test_every_case_of_the_kernel_benchmark_agrees_with_float32(tmp_path):
    options = ["--device", "reference", "--small", "--json", tmp_path / "kernels.json"]
    done = run_bench("kernels", options)
    assert done.returncode == 0, done.stdout + done.stderr
    cases = {case["name"]: case for case in json.loads((tmp_path / "kernels.json").read_text())["cases"]}
    assert all(case["peers"][0]["error"] < 1e-2 for case in cases.values())
    full, window = cases["fp16 attention, 8,192 tokens"], cases["fp16 attention, window of 128"]
    assert window["peers"][0]["seconds"] == full["laneway"]["seconds"]


@pytest.mark.full
def test_the_comparison_with_torch_times_and_checks_both_sides_and_reuses_a_saved_peer(tmp_path):
    saved = {"items_per_second": 1e12, "largest_error": 0, "captured": False}
    (tmp_path / "saved.json").write_text(json.dumps({"mlp_small@1": {"torch": saved}}))
    options = ["--device", "reference", "--small", "--only", r"^(unet\.small@9|mlp_small@1)$", "--seconds", "0.02"]
    options += ["--peer-from", tmp_path / "saved.json", "--json", tmp_path / "rows.json"]
    done = run_bench("torch_peer", options)
    rows = json.loads((tmp_path / "rows.json").read_text())
    for side in (rows["unet.small@9"]["laneway"], rows["unet.small@9"]["torch"], rows["mlp_small@1"]["laneway"]):
        assert side["items_per_second"] > 0
        assert 0 < side["largest_error"] < 1e-2
    assert "slower, PyTorch from another run" in done.stdout
    assert "MISSED none is slower" in done.stdout
    assert done.returncode == 1


def test_the_comparison_with_torch_names_the_rows_that_its_deadline_cuts_off():
    options = ["--device", "reference", "--small", "--only", "^mlp_small@9$", "--seconds-in-all", "0.2"]
    done = run_bench("torch_peer", options)
    assert "MISSED none is left out by the deadline (but mlp_small@9)" in done.stdout
    assert done.returncode == 1
