"""submit, run_async and map."""

import asyncio
import concurrent.futures
import itertools
import threading

import numpy as np
import pytest
from small_models import LONG, check, occupy, ones, request, wait_until

import laneway

BAD = request(0) | {"ids": np.array([0, 2])}


def test_futures_work_with_the_standard_library(scorer):
    futures = {scorer.submit(request(seed)): seed for seed in range(50)}
    for future in concurrent.futures.as_completed(futures, timeout=60):
        check(future.result(), request(futures[future]))


def test_a_future_carries_only_its_own_error(scorer):
    before, bad, after = (scorer.submit(inputs) for inputs in (request(1), BAD, request(2)))
    assert isinstance(bad.exception(), laneway.InvalidInputError)
    check(before.result(), request(1))
    check(after.result(), request(2))


def test_a_dropped_future_still_runs_and_its_callback_may_wait_for_another(slow):
    results = []
    occupy(slow).add_done_callback(
        lambda done: results.extend([done.result()["y"], slow.submit(ones(2)).result()["y"]])
    )
    wait_until(lambda: results)
    assert results == [LONG, 2]


def test_cancel_and_timeouts(slow):
    running = occupy(slow)
    waiting, late = slow.submit(ones(2)), slow.submit(ones(2), timeout=0.001)
    with pytest.raises(TimeoutError):
        waiting.result(timeout=0.001)
    assert waiting.cancel()
    assert not running.cancel()
    assert concurrent.futures.wait([waiting], timeout=60).done == {waiting}
    with pytest.raises(concurrent.futures.CancelledError):
        waiting.result()
    with pytest.raises(laneway.DeadlineExceededError):
        slow.run(ones(2), timeout=0)
    assert isinstance(late.exception(), laneway.DeadlineExceededError)
    assert running.result()["y"] == LONG


def test_the_gil_is_free_while_a_model_runs(slow):
    caller = threading.Thread(target=slow.run, args=(ones(LONG),))
    caller.start()
    wait_until(lambda: slow.runtime.stats()["running"] == 1)
    caller.join()


def test_run_async_gives_each_task_its_result(scorer):
    async def main():
        return await asyncio.gather(*map(scorer.run_async, [*map(request, range(30)), BAD]), return_exceptions=True)

    *results, error = asyncio.run(main())
    assert isinstance(error, laneway.InvalidInputError)
    for seed, outputs in enumerate(results):
        check(outputs, request(seed))


def test_a_full_queue_does_not_block_the_event_loop_and_a_cancelled_task_withdraws(slow):
    async def main():
        tasks = [asyncio.create_task(slow.run_async(ones(size))) for size in (LONG, *range(1, 9))]
        await asyncio.sleep(0.01)
        assert slow.runtime.stats()["succeeded"] == 0
        tasks.pop(1).cancel()
        return [outputs["y"] for outputs in await asyncio.gather(*tasks)]

    assert asyncio.run(main()) == [LONG, *range(2, 9)]
    assert slow.runtime.stats()["cancelled"] == 1


def test_map_yields_in_order_and_reads_no_further_than_its_window(scorer):
    seeds = itertools.count()
    results = scorer.map((request(seed, rows=seed % 3) for seed in seeds), window=8)
    for seed in range(100):
        check(next(results), request(seed, rows=seed % 3))
    assert 100 <= next(seeds) <= 108


@pytest.mark.parametrize("bad", [BAD, {"x": None}], ids=["while running", "when submitted"])
def test_map_raises_an_error_in_its_turn(scorer, bad):
    results = scorer.map([request(0), request(1), bad, request(2)])
    check(next(results), request(0))
    check(next(results), request(1))
    with pytest.raises(laneway.InvalidInputError):
        next(results)


def test_map_overlaps_requests_and_withdraws_them_when_abandoned(slow):
    results = slow.map([ones(LONG // 2), ones(LONG), ones(2), ones(3)])
    assert next(results)["y"] == LONG // 2
    results.close()
    stats = slow.runtime.stats()
    assert stats["cancelled"] >= 2
    assert stats["queued"] == stats["running"] == 0
