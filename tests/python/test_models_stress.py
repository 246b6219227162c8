"""Runs laneway_stress (tests/stress) on a pool of requests whose outputs come from ONNX Runtime's CPU provider."""

import re
import subprocess

import numpy as np
import pytest
from model_checks import TOLERANCES, ort_model, relative_error, report

from bench.models import catalog, minilm
from bench.models.requests import request

POOL_SIZE = 128
TOLERANCE = TOLERANCES["default"]
GPU_SHAPES = [(1, 128), (2, 37), (3, 16), (2, 5)]
SHORT_SHAPES = [(1, 8), (2, 5), (3, 2)]


def could_be_confused(outputs, others):
    """Whether a result within the tolerance of one could also be within the tolerance of the other."""
    return all(
        a.shape == b.shape and min(relative_error(a, b), relative_error(b, a)) <= 2 * TOLERANCE
        for a, b in zip(outputs.values(), others.values(), strict=True)
    )


def make_pool(name, path, shapes):
    """Cases whose outputs all differ, so that a swap of any two shows."""
    oracle, pool = ort_model(path), []
    for seed in range(20 * POOL_SIZE):
        inputs = request(name, seed, *shapes[len(pool) % len(shapes)])
        outputs = oracle(inputs)
        if not any(could_be_confused(outputs, others) for _, others in pool):
            pool.append((inputs, outputs))
        if len(pool) == POOL_SIZE:
            return pool
    pytest.fail(f"{name} gives too few outputs that can be told apart")


@pytest.fixture
def stress(build_dir, tmp_path):
    def run(path, pool, device_name, runs, arenas=0):
        with (tmp_path / "pool").open("wb") as file:
            for inputs, outputs in pool:
                for array in (*inputs.values(), *outputs.values()):
                    file.write(np.array([array.ndim, *array.shape], np.int64).tobytes() + array.tobytes())
        command = [build_dir / "laneway_stress", path, file.name, device_name, str(runs), str(TOLERANCE), str(arenas)]
        return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)

    return run


def assert_all_right(result, runs, subject):
    assert result.returncode == 0, result.stderr
    assert int(result.stdout.split()[0]) >= runs
    assert float(re.search(r"([\d.]+) to a batch", result.stdout)[1]) > 1
    report(f"{subject}: {result.stdout.strip()}")


@pytest.mark.gpu
@pytest.mark.stress
@pytest.mark.parametrize("name", [*catalog.FULL, "minilm"])
def test_every_output_is_right_on_a_gpu(stress, name):
    path = minilm.find(minilm.MODEL) if name == "minilm" else catalog.path(name)
    if path is None:
        pytest.skip("needs MiniLM: run `python -m bench.models minilm`")
    runs = 100_000 if name == "mlp" else 10_000
    pool = make_pool(name, path, GPU_SHAPES)
    assert_all_right(stress(path, pool, "cuda", runs), runs, f"cuda {name} stress")
    assert_all_right(stress(path, pool, "cuda", 3000, arenas=3), 3000, f"cuda {name} stress in a budget")


@pytest.mark.parametrize(
    ("name", "runs", "arenas"), [("mlp_small", 1000, 0), ("mlp_small", 500, 1), ("roberta_small", 300, 2)]
)
def test_every_output_is_right_on_reference(stress, name, runs, arenas):
    path = catalog.path(name)
    result = stress(path, make_pool(name, path, SHORT_SHAPES), "reference", runs, arenas)
    assert_all_right(result, runs, f"reference {name} stress" + (" in a budget" if arenas else ""))


@pytest.mark.parametrize("fault", ["swapped outputs", "skipped layer"])
def test_the_run_fails_on_a_fault(stress, fault):
    path = catalog.path("mlp_small")
    pool = make_pool("mlp_small", path, SHORT_SHAPES[:1])
    if fault == "swapped outputs":
        pool[5], pool[70] = (pool[5][0], pool[70][1]), (pool[70][0], pool[5][1])
    else:
        path = catalog.mutants("mlp_small")[1]
    result = stress(path, pool, "reference", 2 * POOL_SIZE)
    assert result.returncode == 1
    assert "wrong output for case" in result.stderr
