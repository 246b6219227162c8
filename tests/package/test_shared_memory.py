"""Outputs that lie over inputs, and outputs that a model lists twice."""

from concurrent.futures import wait

import numpy as np
import pytest
from small_models import encode

import laneway
from laneway import steps

# The second output reads the input after the first has been written.
TWO_READERS = "(float[n, 4] x) => (float[n, 4] y, float[n, 4] z) { y = Neg(x) %s }"
WHOLE = encode("g " + TWO_READERS % "z = Add(x, x)")
IN_PARTS = encode(
    "g " + TWO_READERS % """pair = SequenceConstruct(y)  same = ConcatFromSequence<axis = 0>(pair)  z = Sub(x, same)"""
)
LOOKUP = encode("""g (float[n, 4] x, int64[n] ids) => (float[n, 4] y) <float[2, 1] table = {1, 2}> {
    rows = Gather(table, ids)  y = Add(x, rows) }""")


def rows(count, width=4):
    return np.arange(count * width, dtype=np.float32).reshape(count, width)


@pytest.mark.parametrize("model", [WHOLE, IN_PARTS], ids=["whole", "in parts"])
@pytest.mark.parametrize("shift", [-1, 0, 1])
@pytest.mark.parametrize("is_tensor", [False, True])
def test_an_output_may_lie_over_an_input(any_device, model, shift, is_tensor):
    loaded = laneway.load(model, device=any_device)
    memory = loaded.runtime.device_empty((5, 4))

    def window(first):
        if not is_tensor:
            return host[first : first + 3]
        return laneway.Tensor.from_pointer(memory.data_ptr() + 16 * first, (3, 4), np.float32, device=memory.device)

    for run in (loaded.run, lambda *given, **out: loaded.submit(*given, **out).result()):
        host = rows(5)
        memory.copy_from(host)
        results = run({"x": window(1)}, out={"y": window(1 + shift)}, output_memory="host")
        written = memory.numpy() if is_tensor else host
        np.testing.assert_array_equal(written[1 + shift : 4 + shift], -rows(5)[1:4])
        np.testing.assert_array_equal(results["z"], 2 * rows(5)[1:4])


def test_the_halves_of_a_split_request_read_the_original_input():
    runtime = laneway.Runtime("reference")
    model = runtime.load(encode("g (float[n, 1024] x) => (float[n, 1024] y) { y = Neg(x) }"))
    runtime.set_memory_budget(runtime.stats()["device_bytes"] + (12 << 20))
    memory = rows(2049, 1024)
    model.run({"x": memory[:-1]}, out={"y": memory[1:]})
    assert runtime.stats()["split"] == 1
    np.testing.assert_array_equal(memory[1:], -rows(2048, 1024))


def test_a_batch_that_is_run_again_reads_the_original_inputs(any_device):
    model = laneway.Runtime(any_device, max_lanes=1).load(LOOKUP)
    buffers = [model.runtime.device_empty((1, 4)) for _ in range(32)]
    for buffer in buffers:
        buffer.copy_from(rows(1))
    ids = [np.array([7 if index % 8 == 5 else 1]) for index in range(32)]
    futures = [model.submit({"x": x, "ids": id}, out={"y": x}) for x, id in zip(buffers, ids, strict=True)]
    wait(futures)
    for future, buffer, id in zip(futures, buffers, ids, strict=True):
        assert (future.exception() is None) == (id[0] == 1)
        if id[0] == 1:
            np.testing.assert_array_equal(buffer.numpy(), rows(1) + 2)


def test_a_pipeline_on_a_stream_may_write_over_its_input(any_device):
    model = laneway.load(WHOLE, device=any_device)
    x = steps.input("x", np.float32, (None, 4))
    negated, _ = steps.model(model, x)
    _, doubled = steps.model(model, x)
    pipeline = laneway.Pipeline({"negated": negated, "doubled": doubled})
    memory, other = (model.runtime.device_empty((3, 4)) for _ in range(2))
    memory.copy_from(rows(3))
    pipeline.run({"x": memory}, out={"negated": memory, "doubled": other}, stream=0).wait()
    np.testing.assert_array_equal([memory.numpy(), other.numpy()], [-rows(3), 2 * rows(3)])


def test_an_output_that_is_listed_twice_is_written(any_device):
    model = encode("g (float[n, 4] x) => (float[n, 4] y, float[n, 4] y, float[n, 4] z) { y = Neg(x)  z = Abs(x) }")
    loaded, y = laneway.load(model, device=any_device), np.zeros((2, 4), np.float32)
    assert [info.name for info in loaded.outputs] == ["y", "y", "z"]
    for options in ({}, {"out": {"y": y}}, {"output_memory": "device"}):
        results = loaded.run({"x": rows(2)}, **options)
        arrays = [result.numpy() if isinstance(result, laneway.Tensor) else result for result in results.values()]
        np.testing.assert_array_equal(arrays, [-rows(2), rows(2)])
