"""Shared weights, and memory that levels off and goes back. tests/api/budget_test.cpp has the budget under threads."""

import shutil

import binding
import numpy as np
import onnx
import pytest
from bursts import run_burst
from onnx import TensorProto, helper, numpy_helper
from operator_cases import assert_same, make_model, normal, parse_model

WIDTH = 256
X = {"x": normal(2, WIDTH)}


def linear(seed):
    """A model, and what it gives for X."""
    weights = normal(WIDTH, WIDTH, seed=seed)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", WIDTH]) for name in "xy")
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    return make_model([node], [x], [y], [numpy_helper.from_array(weights, "w")]), [X["x"] @ weights]


def save(folder, seed, external):
    folder.mkdir(exist_ok=True)
    (folder / "data").unlink(missing_ok=True)
    onnx.save(linear(seed)[0], folder / "model.onnx", save_as_external_data=external, location="data")
    return folder / "model.onnx"


@pytest.fixture
def own(device):
    return binding.Runtime(device, max_lanes=1)


@pytest.mark.parametrize("external", [False, True])
def test_a_second_load_shares_the_weights_until_the_last_is_gone(own, tmp_path, external):
    path = save(tmp_path / "first", 1, external)
    first = own.load(path, "fp32")
    one_copy = own.stats().weight_bytes
    shutil.copytree(path.parent, tmp_path / "copy")
    others = [
        own.load(path, "fp32", priority="high", max_batch=2),
        own.load(path, "fp32", deterministic="true"),
        own.load(tmp_path / "copy/model.onnx", "fp32"),
        *([] if external else [own.load(path.read_bytes(), "fp32")]),
    ]
    assert one_copy >= 4 * WIDTH**2
    del first
    while others:
        assert (own.stats().models, own.stats().weight_bytes) == (1, one_copy)
        assert_same(others.pop().run(X), linear(1)[1])
    assert (own.stats().models, own.stats().weight_bytes) == (0, 0)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("second_folder", ["first", "second"], ids=["overwritten", "elsewhere"])
def test_other_weights_are_not_shared(own, tmp_path, external, second_folder):
    path = save(tmp_path / "first", 1, external)
    first, first_bytes = own.load(path, "fp32"), path.read_bytes()
    path = save(tmp_path / second_folder, 2, external)
    assert (path.read_bytes() == first_bytes) == external
    second = own.load(path, "fp32")
    assert own.stats().models == 2
    assert_same(first.run(X), linear(1)[1])
    assert_same(second.run(X), linear(2)[1])


def test_another_precision_is_not_shared(own):
    source, expected = linear(1)
    rough, exact = own.load(source, "bf16"), own.load(source, "fp32")
    assert own.stats().models == 2
    assert_same(exact.run(X), expected)
    assert 1e-4 < np.abs(rough.run(X)["y"] - expected[0]).max() / np.abs(expected[0]).max() < 2e-2


def test_without_a_budget_memory_levels_off_and_trim_gives_it_back(own):
    first_column = "<int64[1] zero = {0}, int64[1] one = {1}> { y = Slice(x, zero, one, one) }"
    model = own.load(parse_model(f"(float[batch, length] x) => (float[batch, ?] y) {first_column}"))
    largest, random = normal(32, 50_000), np.random.default_rng(1)

    def serve(count):
        for _ in range(count):
            x = largest[: random.integers(1, 9), : random.integers(1, 50_000)]
            outputs, _ = run_burst(own, model, [{"x": x}] * 4)
            assert all(np.array_equal(output["y"], x[:, :1]) for output in outputs)

    serve(1)
    model.run({"x": largest})
    level = own.stats()
    serve(100)
    later = own.stats()
    assert largest.nbytes <= later.arena_bytes <= level.arena_bytes
    assert later.variants_compiled == 0

    own.trim()
    assert own.stats().arena_bytes == 0
    assert own.stats().weight_bytes == level.weight_bytes
    assert np.array_equal(model.run({"x": largest})["y"], largest[:, :1])


@pytest.mark.parametrize("size", ["96MiB", "96 MiB", "0.09375GiB", "100.663296 MB", 96 << 20])
def test_a_budget_is_a_size(size):
    assert binding.Runtime("reference", memory_budget=size).stats().memory_budget == 96 << 20


@pytest.mark.parametrize("size", ["", "much", "-1", "2 GiBs", "1e30GiB", "nan", "2GiB 1"])
def test_a_budget_that_is_no_size_is_refused(size):
    with pytest.raises(binding.InvalidArgument, match="memory_budget"):
        binding.Runtime("reference", memory_budget=size)
