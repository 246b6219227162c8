"""The CPU time of a process whose runtime has been busy, and now has nothing to do."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import laneway
from bench.companion import Measure, serve
from bench.models import catalog
from bench.models.requests import request

THREADS = 16


def prepare(device: str, name: str, seconds: str) -> Measure:
    def measure() -> dict[str, Any]:
        model, inputs = laneway.Runtime(device).load(catalog.path(name)), request(name, 0, 1, 8)
        model.warm({key: values.shape for key, values in inputs.items()}, callers=THREADS)
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(model.run, [inputs] * 20 * THREADS))
        list(model.map([inputs] * 20 * THREADS, window=THREADS))
        time.sleep(0.1)
        start, used = time.monotonic(), time.process_time()
        time.sleep(float(seconds))
        return {"cpu_seconds": time.process_time() - used, "seconds": time.monotonic() - start}

    return measure


if __name__ == "__main__":
    serve(prepare)
