"""Each kind of model, through each way of running one, with room to spare and in a tight budget."""

import gc
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from model_kinds import KINDS, WIDTH, rows

import laneway
from laneway import steps

ENGINES = ["reference", pytest.param("cuda", marks=pytest.mark.gpu)]
COMMAND = Path(laneway.__file__).parent / "bin" / "laneway"
MOST_ROWS = 200

# Small tensors and large ones take different ways between stages, and the seeds take both branches.
INPUTS = [rows(1, 0), rows(3, 4), rows(MOST_ROWS, 1), rows(MOST_ROWS, 5)]


def on_host(tensor):
    return tensor if isinstance(tensor, np.ndarray) else tensor.numpy()


def on_device(model, array):
    tensor = model.runtime.device_empty(array.shape)
    tensor.copy_from(array)
    return tensor


def run(model, x, like):
    return model.run({"x": x})["y"]


def submit(model, x, like):
    return model.submit({"x": x}).result()["y"]


def in_a_crowd(model, x, like):
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda _: model.run({"x": x})["y"], range(12)))
    for other in results:
        np.testing.assert_allclose(other, like, rtol=1e-4, atol=1e-4)
    return results[0]


def into_given_memory(model, x, like):
    given = np.empty_like(like)
    model.run({"x": x}, out={"y": given})
    return given


def over_its_input(model, x, like):
    memory = x.copy()
    return model.run({"x": memory}, out={"y": memory.reshape(-1)[: like.size].reshape(like.shape)})["y"]


def in_device_memory(model, x, like):
    return model.run({"x": on_device(model, x)}, output_memory="device")["y"]


def on_a_stream(model, x, like):
    outputs = model.run({"x": on_device(model, x)}, output_memory="device", stream=0)
    outputs.wait()
    return outputs["y"]


def on_a_stream_from_the_host(model, x, like):
    given = np.empty_like(like)
    model.run({"x": x}, out={"y": given}, stream=0).wait()
    return given


def warmed(model, x, like):
    model.warm({"x": x.shape})
    return run(model, x, like)


def as_a_step(model, x, like):
    (y,) = steps.model(model, steps.input("x", np.float32, (None, WIDTH)))
    return run(laneway.Pipeline({"y": y}), x, like)


def as_a_step_on_a_stream(model, x, like):
    (y,) = steps.model(model, steps.input("x", np.float32, (None, WIDTH)))
    return on_a_stream(laneway.Pipeline({"y": y}), x, like)


def after_a_missed_deadline(model, x, like):
    with pytest.raises(laneway.DeadlineExceededError):
        model.run({"x": x}, timeout=0)
    return run(model, x, like)


WAYS = [run, submit, in_a_crowd, into_given_memory, over_its_input, in_device_memory, on_a_stream]
WAYS += [on_a_stream_from_the_host, warmed, as_a_step, as_a_step_on_a_stream, after_a_missed_deadline]


def plan(kind, folder):
    (folder / "model.onnx").write_bytes(kind.file)
    arguments = ["plan", folder / "model.onnx", "--dim", f"n={MOST_ROWS}", "--json", folder / "plan.json"]
    subprocess.run([COMMAND, *arguments], check=True, capture_output=True)
    return json.loads((folder / "plan.json").read_text())


@pytest.mark.parametrize("device", ENGINES)
@pytest.mark.parametrize("is_tight", [False, True], ids=["roomy", "tight"])
@pytest.mark.parametrize("name", KINDS)
def test_every_way_gives_the_right_answer(name, is_tight, device, tmp_path):
    """The tight budget is what `plan` gives, with a page for the caller's tensors and the reserve of a pipeline."""
    kind = KINDS[name]
    budget = plan(kind, tmp_path)["unsplit"]["bytes"] + ((4 + 8 * kind.is_pipeline * 2) << 20) if is_tight else None
    runtime = laneway.Runtime(device, memory_budget=budget)
    model = kind.load(runtime)
    for x in INPUTS:
        expected = kind.expected(x)
        for way in WAYS:
            actual = on_host(way(model, x, expected))
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True, err_msg=way.__name__)
    assert not is_tight or runtime.stats()["peak_device_bytes"] <= budget
    del model
    gc.collect()
    runtime.synchronize()
    runtime.trim()
    stats = runtime.stats()
    assert (stats["models"], stats["weight_bytes"], stats["queued"], stats["running"]) == (0, 0, 0, 0)


@pytest.mark.parametrize("device", ENGINES)
@pytest.mark.parametrize("name", [name for name in KINDS if name != "pipeline"])
def test_the_least_budget_of_plan_serves_the_largest_request(name, device, tmp_path):
    kind, x = KINDS[name], rows(MOST_ROWS)
    planned = plan(kind, tmp_path)
    assert planned["models"][0]["exact"] == (name not in ("sizes from data", "with a region"))
    model = kind.load(laneway.Runtime(device, memory_budget=planned["minimum"]["bytes"]))
    np.testing.assert_allclose(in_a_crowd(model, x, kind.expected(x)), kind.expected(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("device", ENGINES)
@pytest.mark.parametrize("name", KINDS)
def test_outputs_in_device_memory_take_one_run(name, device):
    model = KINDS[name].load(laneway.Runtime(device))

    def batches(**options):
        before = model.runtime.stats()["batches"]
        model.run({"x": INPUTS[2]}, **options)
        return model.runtime.stats()["batches"] - before

    assert batches(output_memory="device") == batches() > 0


@pytest.mark.gpu
@pytest.mark.parametrize("name", KINDS)
def test_under_a_capture_only_a_model_that_needs_the_host_is_refused(name):
    torch = pytest.importorskip("torch")
    kind = KINDS[name]
    model, x = kind.load(laneway.Runtime("cuda")), torch.from_numpy(INPUTS[2]).cuda()
    y, graph = torch.empty(kind.expected(INPUTS[2]).shape, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.add_(0)
        if kind.needs_host:
            with pytest.raises(laneway.UnsupportedError, match="captured"):
                model.run({"x": x}, out={"y": y}, stream=torch.cuda.current_stream())
            return
        model.run({"x": x}, out={"y": y}, stream=torch.cuda.current_stream())
    for other in INPUTS[2:]:
        x.copy_(torch.from_numpy(other))
        graph.replay()
        np.testing.assert_allclose(y.cpu().numpy(), kind.expected(other), rtol=1e-4, atol=1e-4)
