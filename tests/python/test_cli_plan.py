"""`laneway plan`, and that the devices keep to its figures."""

import re
import shutil

import numpy as np
import pytest
from command_line import Command, save_model
from onnx import TensorProto, helper

MIB = 2**20
WIDTH = 1024
LARGEST = ["--dim", "batch=6", "--dim", "length=1024"]  # a row of the input takes 4 MiB
SCALE = np.linspace(1, 2, WIDTH, dtype=np.float32)


def save_scaler(path, scale=SCALE, mixes_rows=False, shape=("batch", "length", WIDTH)):
    nodes = [helper.make_node("Mul", ["x", "scale"], ["scaled"])]
    nodes.append(
        helper.make_node("Softmax", ["scaled"], ["y"], axis=0)
        if mixes_rows
        else helper.make_node("Neg", ["scaled"], ["y"])
    )
    save_model(path, nodes, [("x", TensorProto.FLOAT, shape)], [("y", TensorProto.FLOAT, shape)], {"scale": scale})


@pytest.fixture
def laneway(cli, tmp_path):
    save_scaler(tmp_path / "scale.onnx")
    save_scaler(tmp_path / "other.onnx", -SCALE)
    save_scaler(tmp_path / "mixed.onnx", mixes_rows=True)
    save_scaler(tmp_path / "unnamed.onnx", shape=(None, "?", WIDTH))
    return Command(cli, tmp_path)


def printed_budgets(laneway, *arguments):
    """As they are to be typed: the minimum, and the unsplit one where that is larger."""
    return re.findall(r"\d+MiB", laneway("plan", *arguments).stdout)


def test_the_minimum_serves_the_largest_request_and_85_percent_of_it_is_refused(laneway, tmp_path, device):
    minimum, _ = printed_budgets(laneway, "scale.onnx", *LARGEST)
    x = np.random.default_rng(0).random((6, 1024, WIDTH), dtype=np.float32)
    np.save(tmp_path / "x.npy", x)
    run = ["run", "scale.onnx", "--input", "x=x.npy", "--output-dir", "out", "--device", device, "--memory-budget"]

    mebibytes = int(minimum.removesuffix("MiB"))
    assert "budget" in laneway.error_of(*run, mebibytes * MIB * 85 // 100)
    assert "budget" in laneway.error_of(*run, f"{mebibytes - 1}MiB")
    laneway(*run, minimum)
    np.testing.assert_array_equal(np.load(tmp_path / "out/y.npy"), -x * SCALE)


def test_the_budgets_of_several_models_hold_with_and_without_splitting(laneway, device):
    models = ["scale.onnx", "other.onnx"]
    dims = ["--dim", "batch=3:3", "--dim", "length=256:256"]
    bench = ["bench", *models, *dims, "--requests", 2, "--device", device, "--memory-budget"]
    results = [laneway.json_of(*bench, budget)["results"][0] for budget in printed_budgets(laneway, *models, *dims)]
    assert [result["runtime"]["split"] for result in results] == [2, 0]


def test_the_kinds_add_up_and_the_json_agrees_with_the_text(laneway):
    plan = laneway.json_of("plan", "scale.onnx", *LARGEST)
    (model,) = plan["models"]
    assert model["inputs"] == [{"name": "x", "dtype": "float32", "shape": [6, 1024, WIDTH]}]
    assert 2 * 24 * MIB <= model["arena_bytes"] == plan["unsplit"]["arena_bytes"]
    assert 2 * 4 * MIB <= model["least_arena_bytes"] == plan["minimum"]["arena_bytes"] < 24 * MIB
    budgets = (plan["minimum"], plan["unsplit"])
    for budget in budgets:
        assert budget["bytes"] == budget["weight_bytes"] + budget["arena_bytes"] + budget["reserve_bytes"]
    assert printed_budgets(laneway, "scale.onnx", *LARGEST) == [f"{budget['bytes'] // MIB}MiB" for budget in budgets]
    assert (plan["budget"], plan["fits"], model["at_once"]) == (None, None, None)


def test_a_copy_of_a_model_adds_nothing_and_other_weights_do(laneway, tmp_path):
    page = np.linspace(1, 2, 2 * MIB // 4, dtype=np.float32).reshape(-1, WIDTH)
    save_scaler(tmp_path / "scale.onnx", page)
    save_scaler(tmp_path / "other.onnx", -page)
    shutil.copy(tmp_path / "scale.onnx", tmp_path / "copy.onnx")
    one, copies, two = (
        laneway.json_of("plan", "scale.onnx", *others, "--dim", "batch=6", "--dim", "length=512")
        for others in ([], ["copy.onnx"], ["other.onnx"])
    )
    assert copies["minimum"] == one["minimum"]
    assert copies["models"][1]["shares_with"] == "scale.onnx"
    assert two["minimum"]["weight_bytes"] == 2 * one["minimum"]["weight_bytes"] > 0
    assert two["minimum"]["arena_bytes"] == one["minimum"]["arena_bytes"]


def test_a_model_that_mixes_its_rows_cannot_be_split(laneway):
    plan = laneway.json_of("plan", "mixed.onnx", *LARGEST)
    assert plan["minimum"] == plan["unsplit"]


def test_a_budget_is_judged(laneway):
    plan = laneway.json_of("plan", "scale.onnx", *LARGEST)
    minimum, unsplit, arena = plan["minimum"]["bytes"], plan["unsplit"]["bytes"], plan["unsplit"]["arena_bytes"]

    def service(budget, status=0):
        judged = laneway.json_of("plan", "scale.onnx", *LARGEST, "--budget", budget, status=status)
        return judged["fits"], judged["models"][0]["at_once"], judged["models"][0]["split"]

    assert service(minimum - 1, status=1) == (False, 0, False)
    assert service(minimum) == service(unsplit - 1) == (True, 1, True)
    assert service(unsplit) == (True, 1, False)
    assert service(unsplit + 2 * arena) == (True, 3, False)
    assert f"the minimum is {minimum // MIB}MiB" in laneway.error_of("plan", "scale.onnx", *LARGEST, "--budget", "1M")


def test_sizes_are_read_as_they_are_typed(laneway):
    plan = laneway.json_of("plan", "scale.onnx", "--dim", "batch = 6.0", "length=1e2\r", "--budget", " 2 Gi\n")
    assert plan["models"][0]["inputs"][0]["shape"] == [6, 100, WIDTH]
    assert plan["budget"]["bytes"] == 2**31


def test_an_axis_without_a_name_is_named_by_its_place(laneway):
    plan = laneway.json_of("plan", "unnamed.onnx", "--dim", "x.shape[0]=2", "x.shape[1]=5")
    assert plan["models"][0]["inputs"][0]["shape"] == [2, 5, WIDTH]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (
            ["scale.onnx"],
            "scale.onnx needs the largest size of each free dimension: add --dim batch=MAX --dim length=MAX",
        ),
        (["scale.onnx", "text.onnx", *LARGEST], "add --dim sequence=MAX"),
        (["unnamed.onnx"], "--dim x.shape[0]=MAX --dim x.shape[1]=MAX"),
        (["scale.onnx", *LARGEST, "--dim", "width=3"], 'no free dimension "width"; it has "batch", "length"'),
        (["scale.onnx", *LARGEST, "--dim", "batch=7"], "given twice"),
        (["scale.onnx", "--dim", "batch=0"], "whole number above 0"),
        (["scale.onnx", "--dim", "batch=99999999999", "length=99999999999"], "scale.onnx: "),
        (["scale.onnx", *LARGEST, "--budget", "plenty"], '--budget is "plenty"'),
        (["scale.onnx", *LARGEST, "--json", "out/plan.json"], "a folder that exists"),
        (["unknown.onnx", "--dim", "batch=1", "sequence=1"], "Frobnicate"),
        (["absent.onnx"], "absent.onnx: No such file"),
    ],
)
def test_bad_arguments_are_named(laneway, arguments, cause):
    assert cause in laneway.error_of("plan", *arguments)
