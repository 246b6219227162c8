"""A program that feeds its presents back by hand, in device memory."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from decoders import LONGEST, Oracle, assert_close, decoder, on_ort, tokens
from small_models import LONG, SLOW, ones, wait_until

import laneway
import laneway.onnxruntime

SOURCE = decoder(positions="rotary", key_heads=2)


@pytest.fixture(params=["reference", pytest.param("cuda", marks=pytest.mark.gpu)])
def model(request):
    return laneway.Runtime(request.param, max_lanes=1).load(SOURCE, precision="fp32")


class Loop:
    """What such a program does at each step, beside the oracle."""

    def __init__(self, model, source=SOURCE):
        self.model, self.oracle = model, Oracle(on_ort(source))
        self.past = dict(self.oracle.past)

    def copy(self):
        other = Loop(self.model)
        other.past, other.oracle.past, other.oracle.position = (
            dict(self.past),
            dict(self.oracle.past),
            self.oracle.position,
        )
        return other

    def feeds(self, ids):
        start, end = self.oracle.position, self.oracle.position + ids.shape[1]
        usual = {"attention_mask": np.ones((1, end), np.int64), "position_ids": np.arange(start, end)[None]}
        return {"input_ids": ids} | usual | self.past

    def step(self, count, seed=0, **unusual):
        ids = tokens(count, seed)
        outputs = self.model.run(self.feeds(ids) | unusual, output_memory="device")
        self.past = {name: outputs.pop(name.replace("past_key_values", "present")) for name in self.past}
        assert_close({name: x.numpy() for name, x in outputs.items()}, self.oracle.run(ids, **unusual))
        return self

    def steps(self, *counts):
        for seed, count in enumerate(counts):
            self.step(count, seed)
        return self

    def check_past(self):
        assert_close({name: x.numpy() for name, x in self.past.items()}, self.oracle.past)


def test_older_presents_stay_valid_and_can_go_on_in_another_way(model):
    loop = Loop(model).steps(5, 1, 1)
    kept, branch = loop.copy(), loop.copy()
    loop.steps(1, 70, 1)
    branch.step(1, seed=7).step(2, seed=8)
    for one in (kept, branch, loop.step(1)):
        one.check_past()
        one.step(1, seed=9)


def test_a_present_that_is_fed_back_takes_no_more_memory(model):
    loop = Loop(model).steps(200, 1)
    model.runtime.trim()
    before, kept = model.runtime.stats()["tensor_bytes"], []
    kept.extend(loop.step(1, seed).past for seed in range(80))
    model.runtime.trim()
    # Dense, they would take over 4 MiB.
    assert sum(x.nbytes for past in kept for x in past.values()) > 4 << 20
    assert model.runtime.stats()["tensor_bytes"] - before <= 2 << 20


def test_callers_of_any_lengths_share_a_batch(model):
    loops = [Loop(model).steps(length, 1, 1) for length in (290, 1, 63, 64, 17)]
    loops[0].step(1)
    runtime = model.runtime
    blocker = runtime.load(SLOW, max_batch=1, precision="fp32", priority="high")
    held = blocker.submit(ones(8192 if runtime.device.startswith("cuda") else LONG))
    wait_until(lambda: runtime.stats()["running"] == 1 or held.done())
    before = runtime.stats()["batches"]
    with ThreadPoolExecutor(len(loops)) as pool:
        list(pool.map(lambda loop: loop.step(1), loops))
    assert runtime.stats()["batches"] - before <= 3


def test_what_the_caller_changes_counts(model):
    loop = Loop(model).steps(5, 1, 1)
    loop.step(1, attention_mask=np.int64([[0, 1, 0, 1, 1, 1, 1, 1]])).steps(1, 1)
    loop.step(1, position_ids=np.int64([[3]])).steps(1, 1)

    key, value, *_ = loop.past
    for past in (loop.past, loop.oracle.past):
        past[key], past[value] = past[value], past[key]
    loop.steps(1, 1)

    loop.oracle.past[key] = 2 * loop.oracle.past[key]
    loop.past[key].copy_from(loop.oracle.past[key])
    loop.steps(1, 1).check_past()


def test_presents_serve_every_way_of_running_and_outlive_their_model():
    runtime = laneway.Runtime("reference")
    loop = Loop(runtime.load(SOURCE, precision="fp32")).steps(5, 1, 1)
    kept, ids = loop.step(1).copy(), tokens(1)
    feeds, expected = loop.step(1).feeds(ids), loop.oracle.run(ids)["logits"]
    for outputs in (loop.model.submit(feeds).result(), loop.model.run(feeds, output_memory="host")):
        assert_close({"logits": outputs["logits"]}, {"logits": expected})
    loop.model = kept.model = None
    gc.collect()
    assert runtime.stats()["weight_bytes"] == 0
    kept.check_past()


def test_a_wrong_request_is_named_as_ever_and_changes_nothing():
    source = decoder()
    loop = Loop(laneway.Runtime("reference").load(source, precision="fp32"), source).steps(5, 1, 1)
    with pytest.raises(laneway.InvalidInputError, match="position_ids"):
        loop.model.run(loop.feeds(tokens(LONGEST)), output_memory="device")
    with pytest.raises(laneway.InvalidInputError, match="is missing"):
        loop.model.run({"input_ids": tokens(1)} | loop.past, output_memory="device")
    loop.steps(1, 1).check_past()


@pytest.mark.gpu
def test_the_drop_in_s_binding_feeds_them_back():
    session = laneway.onnxruntime.InferenceSession(SOURCE, providers=[("CUDAExecutionProvider", {"use_tf32": 0})])
    loop, binding, names = Loop(None), session.io_binding(), [port.name for port in session.get_outputs()]
    for name in names:
        binding.bind_output(name, "cuda")
    for seed, count in enumerate((5, 1, 1, 1, 3, 1)):
        for name, x in loop.feeds(ids := tokens(count, seed)).items():
            (binding.bind_cpu_input if isinstance(x, np.ndarray) else binding.bind_ortvalue_input)(name, x)
        session.run_with_iobinding(binding)
        outputs = dict(zip(names, binding.get_outputs(), strict=True))
        loop.past = {name: outputs[name.replace("past_key_values", "present")] for name in loop.past}
        assert_close({"logits": outputs["logits"].numpy()}, loop.oracle.run(ids))
    loop.check_past()
