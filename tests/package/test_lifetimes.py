"""Objects may go in any order while their work is in flight."""

import gc
import itertools

import numpy as np
from small_models import NEGATE, wait_until

import laneway

SIZE = 1 << 15


def start_work(device):
    """Gives the only references to each part."""
    runtime = laneway.Runtime(device, max_lanes=1, pinned_budget="4MiB")
    model = runtime.load(NEGATE, max_batch=1)
    x, y = runtime.pinned_empty(SIZE), runtime.pinned_empty(SIZE)
    x[:] = 3
    futures = [model.submit({"x": x}, out={"y": y}), *(model.submit({"x": x}) for _ in range(3))]
    on_device = runtime.device_empty(SIZE)
    ordered = model.run({"x": x}, out={"y": on_device}, stream=0)
    return {"runtime": runtime, "model": model, "tensors": [x, y], "futures": futures, "ordered": ordered["y"]}


def test_objects_may_go_in_any_order_with_work_in_flight(any_device):
    for order in itertools.permutations(["runtime", "model", "tensors", "futures", "ordered"]):
        parts = start_work(any_device)
        for name in order[:-1]:
            del parts[name]
        gc.collect(0)
        name, last = parts.popitem()
        if name == "runtime":
            wait_until(lambda runtime=last: runtime.stats()["queued"] + runtime.stats()["running"] == 0)
            assert last.stats()["failed"] == 0
        elif name == "model":
            assert (last.run({"x": np.full(SIZE, 3, np.float32)})["y"] == -3).all()
        elif name == "tensors":
            wait_until(lambda y=last[1]: (y == -3).all())
        elif name == "futures":
            assert all((future.result()["y"] == -3).all() for future in last)
        else:
            assert (last.numpy() == -3).all()
