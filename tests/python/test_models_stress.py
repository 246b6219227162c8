"""Runs laneway_stress (tests/stress) on a pool of requests whose outputs come from ONNX Runtime's CPU provider."""

import os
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
LONG_RUN_SECONDS = os.environ.get("LANEWAY_LONG_RUN_SECONDS")
MIB = 1 << 20

# What may still grow in the second half of a long run: kernels that are tuned late, and workers that are needed late.
# AddressSanitizer keeps 256 MiB of freed memory resident.
ALLOWED_GROWTH = {
    "heap": 16 * MIB,
    "resident": 256 * MIB,
    "threads": 2,
    "files": 0,
    "device": 0,
    "pinned": 0,
    "graphs": 64,
    "driver": 32 * MIB,
}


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
def run_stress(build_dir, tmp_path):
    """`subjects` are pairs of a model's file and its pool. The device `mock` is `cuda` on the mock GPU."""

    def run(subjects, device_name, **options):
        options = {"device": device_name, "tolerance": TOLERANCE} | options
        env = dict(os.environ)
        if device_name == "mock":
            options |= {"device": "cuda", "tolerance": "inf"}
            env |= {"LD_LIBRARY_PATH": str(build_dir.resolve() / "mock-gpu"), "LANEWAY_CACHE_SIZE": "0"}
        command = [build_dir / "laneway_stress"]
        for name, value in options.items():
            command += [f"--{name}", str(value)]
        for number, (path, pool) in enumerate(subjects):
            with (tmp_path / f"pool{number}").open("wb") as file:
                for inputs, outputs in pool:
                    for array in (*inputs.values(), *outputs.values()):
                        file.write(np.array([array.ndim, *array.shape], np.int64).tobytes() + array.tobytes())
            command += [path, file.name]
        # Each round waits for its last requests, which under ThreadSanitizer adds half to a long run.
        timeout = 300 + 2 * options.get("seconds", 0)
        return subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False, env=env)

    return run


@pytest.fixture
def stress(run_stress):
    return lambda path, pool, device, runs, arenas=0: run_stress([(path, pool)], device, runs=runs, arenas=arenas)


def assert_all_right(result, runs, subject):
    assert result.returncode == 0, result.stdout + result.stderr
    summary = result.stdout.splitlines()[-1]
    assert int(summary.split()[0]) >= runs
    assert float(re.search(r"([\d.]+) to a batch", summary)[1]) > 1
    report(f"{subject}: {summary}")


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


def rising_levels(printed):
    """The levels that end above all of the run's first half. Work in the background can lift a single reading."""
    rounds = [dict(re.findall(r"(\w+)=(\d+)", line)) for line in printed.splitlines() if line.startswith("round")]
    series = {name: [int(levels[name]) for levels in rounds] for name in ALLOWED_GROWTH}
    return [
        name for name, seen in series.items() if min(seen[-2:]) > max(seen[: len(seen) // 2]) + ALLOWED_GROWTH[name]
    ]


@pytest.mark.parametrize("leaking", ALLOWED_GROWTH)
def test_a_level_that_rises_is_seen(leaking):
    def line(number):
        leaked = number * (ALLOWED_GROWTH[leaking] + 1)
        return f"round {number}: " + " ".join(f"{name}={leaked * (name == leaking)}" for name in ALLOWED_GROWTH)

    assert rising_levels("\n".join(map(line, range(8)))) == [leaking]


def five_models(device_name):
    """Pairs of a name, which decides the requests, and a file."""
    if device_name == "cuda":
        fifth = ("minilm", path) if (path := minilm.find(minilm.MODEL)) else ("mlp", catalog.path("mlp", "hidden"))
        return [*((name, catalog.path(name)) for name in catalog.FULL), fifth]
    hidden = catalog.path("mlp_small", "hidden")
    if LONG_RUN_SECONDS:
        return [*((name, catalog.path(name)) for name in catalog.SMALL), ("mlp_small", hidden)]
    # Under the sanitizers, the other models take seconds to load.
    return [("mlp_small", path) for path in (catalog.path("mlp_small"), hidden, *catalog.mutants("mlp_small"))]


@pytest.mark.parametrize(
    "device_name", ["reference", "mock", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.stress])]
)
def test_a_long_run_stays_right_and_level(run_stress, device_name):
    if device_name == "cuda" and not LONG_RUN_SECONDS:
        pytest.skip("takes minutes: run `make long-run`")
    longest = 128 if device_name == "cuda" else 8
    shapes = np.random.default_rng(0).integers((1, 2), (3, longest), (POOL_SIZE, 2), endpoint=True).tolist()
    subjects = [(path, make_pool(name, path, shapes)) for name, path in five_models(device_name)]
    result = run_stress(subjects, device_name, seconds=float(LONG_RUN_SECONDS or 2))
    print(result.stdout)
    assert_all_right(result, 100, f"{device_name} long run")
    assert rising_levels(result.stdout) == []
