"""Torch works on the same GPU while models load, warm up, get graphs, are tuned, and unload. Neither sees an error."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from small_models import SCORER, check, request

import laneway

pytestmark = pytest.mark.gpu

RUNS_TO_TUNING = 40


@pytest.fixture(scope="module")
def torch():
    torch = pytest.importorskip("torch")
    assert torch.ones(8, device="cuda").add_(1).sum().item() == 16
    return torch


def serve(model):
    for rows in (1, 3):
        for seed in range(RUNS_TO_TUNING):
            inputs = request(seed, rows)
            check(model.run(inputs) if seed % 2 else model.submit(inputs).result(), inputs)


def whole_life():
    """Gives the number of graphs that there were."""
    model = laneway.Runtime("cuda").load(SCORER, precision="fp32")
    model.warm({"x": (2, 3), "ids": (2,)}, callers=2)
    serve(model)
    return model.runtime.stats()["graphs"]


def beside(step, work):
    """Repeats `step` on another thread from before `work` until after it."""
    has_begun, is_over = threading.Event(), threading.Event()

    def repeat():
        try:
            while not is_over.is_set():
                step()
                has_begun.set()
        finally:
            has_begun.set()

    with ThreadPoolExecutor(1) as pool:
        repeating = pool.submit(repeat)
        has_begun.wait()
        try:
            return work()
        finally:
            is_over.set()
            repeating.result()


def test_one_thread_may_synchronise_the_device_between_submits(torch):
    model = laneway.Runtime("cuda").load(SCORER, precision="fp32")
    submitted = []
    for seed in range(4 * RUNS_TO_TUNING):
        inputs = request(seed, 1 + seed // RUNS_TO_TUNING)
        submitted.append((inputs, model.submit(inputs)))
        torch.cuda.synchronize()
        while seed % 2 and not submitted[-1][1].done():
            torch.cuda.synchronize()
    for inputs, future in submitted:
        check(future.result(), inputs)
    assert model.runtime.stats()["graphs"] > 0


def test_another_thread_may_allocate_and_free(torch):
    def allocate():
        torch.empty(1 << 20, device="cuda")
        torch.cuda.empty_cache()  # so that each one reaches the driver

    assert beside(allocate, whole_life) > 0


def test_another_thread_may_use_the_default_stream(torch):
    def compute():
        assert torch.ones(8, device="cuda").add_(1).sum().item() == 16

    assert beside(compute, whole_life) > 0


def test_another_thread_may_capture_its_own_graphs(torch):
    stream, x = torch.cuda.Stream(), torch.zeros(8, device="cuda")
    torch.cuda.synchronize()

    def capture():
        graph = torch.cuda.CUDAGraph()
        x.zero_()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="global"):
            for _ in range(20):
                x.add_(1)
        graph.replay()
        assert x.sum().item() == 160

    assert beside(capture, whole_life) > 0


def test_another_thread_may_synchronise_the_device(torch):
    assert beside(torch.cuda.synchronize, whole_life) > 0
