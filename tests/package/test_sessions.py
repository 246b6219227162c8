"""Sessions give what a hand-written loop gives on ONNX Runtime."""

import gc
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from decoders import FEATURES, HEADS, LONGEST, VOCABULARY, WIDTH, Oracle, assert_close, decoder, on_ort, tokens
from small_models import LONG, SCORER, SLOW, encode, ones, wait_until
from test_operators_decoders import decoder as quantised_decoder

import laneway

PAGED = {
    "learned positions": {},
    "rotary, grouped": {"positions": "rotary", "key_heads": 2},
    "sliced tables": {"positions": "sliced rotary"},
    "counted positions": {"positions": "counted"},
    "alibi": {"positions": "alibi"},
    "folded heads": {"attention": "folded"},
    "Attention": {"attention": "operator", "key_heads": 1, "positions": "rotary"},
    "window": {"mask": "window"},
    "no mask": {"mask": "none"},
}
WHOLE = {"trimmed": {"keeps": 6}, "weights": {"gives_weights": True}}

RECURRENT = encode("""
    cell (float[batch, 2] x, float[batch, 2] state) => (float[batch, 2] y, float[batch, 2] stateN) {
        stateN = Add(x, state)
        y = Mul(stateN, stateN)
    }""")


def each(cases):
    return pytest.mark.parametrize("spelling", cases.values(), ids=cases)


@pytest.fixture(params=["reference", pytest.param("cuda", marks=pytest.mark.gpu)])
def engine(request):
    return request.param


def load(source, device="reference", **options):
    return laneway.Runtime(device, **options).load(source, precision="fp32")


def follow(session, oracle, counts, tolerance=2e-5, seed=0):
    for step, count in enumerate(counts):
        ids = tokens(count, seed + step)
        assert_close(session.run({"input_ids": ids}), oracle.run(ids), tolerance)
        assert session.length == oracle.position


def in_one_batch(model, sessions, requests):
    """Gives the outputs and the number of batches. The model's runtime has one lane, which is held up meanwhile."""
    runtime = model.runtime
    size = 8192 if runtime.device.startswith("cuda") else LONG
    blockers = [runtime.load(SLOW, max_batch=1, precision="fp32", priority="high").submit(ones(size))]
    wait_until(lambda: runtime.stats()["running"] == 1 or blockers[0].done())
    before = runtime.stats()["batches"]
    with ThreadPoolExecutor(len(sessions)) as pool:
        outputs = list(pool.map(laneway.Session.run, sessions, requests))
    return outputs, runtime.stats()["batches"] - before


@each(PAGED | WHOLE)
def test_steps_give_the_oracles_logits(any_device, spelling):
    source = decoder(**spelling)
    follow(load(source, any_device).session(), Oracle(on_ort(source)), [5, 1, 1, 70, 1, 3, 60, 1])


@each(PAGED)
def test_sessions_of_any_lengths_share_a_batch(engine, spelling):
    source = decoder(**spelling)
    model, ort = load(source, engine, max_lanes=1), on_ort(source)
    pairs = [(model.session(), Oracle(ort)) for _ in range(5)]
    for (session, oracle), length in zip(pairs, [290, 1, 63, 64, 17], strict=True):
        follow(session, oracle, [length, 1], seed=length)
    for count in (1, 3) if "positions" not in spelling else (1,):
        follow(*pairs[0], [count])
        requests = [{"input_ids": tokens(count, seed)} for seed in range(5)]
        outputs, batches = in_one_batch(model, [session for session, _ in pairs], requests)
        assert batches <= 3
        for (_, oracle), request, actual in zip(pairs, requests, outputs, strict=True):
            assert_close(actual, oracle.run(request["input_ids"]))


@pytest.mark.parametrize(
    ("spelling", "chunks"),
    [({}, 3), ({"positions": "alibi", "mask": "window"}, 3), ({"attention": "operator"}, 3), ({"mask": "none"}, 1)],
)
@pytest.mark.parametrize("past", [[], [9]])
def test_a_long_prompt_goes_in_chunks_only_if_the_model_is_causal(engine, spelling, chunks, past):
    source = decoder(**spelling)
    model = load(source, engine)
    session, oracle = model.session(), Oracle(on_ort(source))
    follow(session, oracle, past)
    before = model.runtime.stats()["batches"]
    follow(session, oracle, [513])
    assert model.runtime.stats()["batches"] - before == chunks
    follow(session, oracle, [1])


def test_a_quantised_decoder_of_genai_keeps_its_weights_once(engine):
    source = quantised_decoder().SerializeToString()
    model = load(source, engine)
    weights = model.runtime.stats()["weight_bytes"]
    follow(model.session(), Oracle(on_ort(source)), [7, 1, 1, 4, 1], tolerance=1e-4)
    assert model.runtime.stats()["weight_bytes"] == weights


@pytest.mark.parametrize(("precision", "half"), [("default", True), ("fp16", False), ("default", False)])
def test_lower_precisions(engine, precision, half):
    source = decoder(positions="rotary", key_heads=2, half=half)
    session = laneway.Runtime(engine).load(source, precision=precision).session()
    follow(session, Oracle(on_ort(source)), [40, 1, 1, 30, 1], tolerance=1e-2)


def test_values_that_are_widened_for_the_softmax_are_still_read_from_pages(engine):
    source = decoder(half=True, attention="widened")
    model = laneway.Runtime(engine, max_lanes=1).load(source)
    pairs = [(model.session(), Oracle(on_ort(source))) for _ in range(5)]
    for length, pair in enumerate(pairs, 3):
        follow(*pair, [length, 1], tolerance=1e-2)
    assert in_one_batch(model, [session for session, _ in pairs], [{"input_ids": [[4]]}] * 5)[1] <= 3


@pytest.mark.parametrize("masked", [0, 2])
def test_an_encoders_states_are_given_once(any_device, masked):
    source = decoder(has_encoder=True)
    model, ort = load(source, any_device, max_lanes=1), on_ort(source)
    pairs = []
    for length in (5, 130, 12):
        states = np.random.default_rng(length).normal(size=(1, length, WIDTH)).astype(np.float32)
        mask = (np.arange(length)[None] < length - masked).astype(np.int64)
        session, oracle = model.session(), Oracle(ort, encoder_hidden_states=states.copy(), encoder_attention_mask=mask)
        given = {"encoder_hidden_states": states} | ({"encoder_attention_mask": mask} if masked or length == 5 else {})
        assert_close(session.run({"input_ids": [[1]]} | given), oracle.run([[1]]))
        states[:] = 0
        follow(session, oracle, [1, 2, 1])
        pairs.append((session, oracle))
    outputs, batches = in_one_batch(model, [session for session, _ in pairs], [{"input_ids": [[4]]}] * 3)
    assert batches <= 2 or masked or any_device == "cpu"
    for (_, oracle), actual in zip(pairs, outputs, strict=True):
        assert_close(actual, oracle.run([[4]]))
    session.rewind(0)
    follow(session, Oracle(ort, **oracle.fixed), [2, 1])
    session.reset()
    with pytest.raises(laneway.InvalidInputError, match='"encoder_hidden_states" is missing: a session\'s first run'):
        session.run({"input_ids": [[1]]})


@each({"paged": {}, "whole": WHOLE["weights"]})
def test_forks_and_rewinds_go_their_own_ways(any_device, spelling):
    source = decoder(**spelling)
    model, ort = load(source, any_device), on_ort(source)

    def check(session, history, seed):
        oracle = Oracle(ort)
        oracle.run(history)
        follow(session, oracle, [1, 2], seed=seed)

    first, prompt = model.session(), tokens(150)
    first.run({"input_ids": prompt})
    held = model.runtime.stats()["tensor_bytes"]
    second, third = first.fork(), first.fork()
    assert model.runtime.stats()["tensor_bytes"] == held
    check(first, prompt, 1)
    third.rewind(70)
    check(third, prompt[:, :70], 2)
    check(second, prompt, 3)
    first.rewind(128)
    check(first, prompt[:, :128], 4)
    second.rewind(150)
    check(second, prompt, 5)
    with pytest.raises(laneway.InvalidArgumentError, match="cannot rewind to 200 tokens: the session has 153"):
        second.rewind(200)
    second.reset()
    follow(second, Oracle(ort), [3])


def test_given_inputs_take_the_place_of_supplied_ones(any_device):
    source = decoder(positions="rotary")
    session, oracle = load(source, any_device).session(), Oracle(on_ort(source))
    oracle.run(tokens(70))
    assert_close(session.run({"input_ids": [[3]]} | oracle.past), oracle.run([[3]]))
    for given in (
        {"position_ids": np.array([[600]])},
        {"attention_mask": np.int64(np.arange(73)[None] != 4)},
    ):
        assert_close(session.run({"input_ids": [[5]]} | given), oracle.run([[5]], **given))
    follow(session, oracle, [1, 2])


def test_outputs_go_where_the_caller_wants_them(any_device):
    source = decoder()
    session, oracle = load(source, any_device).session(), Oracle(on_ort(source))
    for count in (300, 1):
        logits = np.empty((1, count, VOCABULARY), np.float32)
        assert session.run({"input_ids": tokens(count)}, out={"logits": logits})["logits"] is logits
        assert_close({"logits": logits}, oracle.run(tokens(count)))
    assert_close(
        {"logits": session.run({"input_ids": [[2]]}, output_memory="device")["logits"].numpy()}, oracle.run([[2]])
    )


def test_a_failed_run_leaves_the_state_as_it_was(any_device):
    source = decoder()
    session, oracle = load(source, any_device).session(), Oracle(on_ort(source))
    follow(session, oracle, [9])
    spoilt = np.hstack([tokens(300), [[VOCABULARY]]])
    past = np.zeros((1, HEADS, 2, FEATURES), np.float32)
    for inputs, options, error, words in [
        ({"input_ids": spoilt}, {}, laneway.InvalidInputError, "out of"),
        ({"input_ids": [[1], [2]]}, {}, laneway.InvalidInputError, "a session holds one sequence"),
        ({"input_ids": [[1]], "past_key_values.0.key": past}, {}, laneway.InvalidInputError, "all of a past or none"),
        ({"input_ids": [[1]]}, {"out": {"present.0.key": past}}, laneway.InvalidInputError, "stays in the session"),
        ({"input_ids": [[1]]}, {"out": {"logits": past}}, laneway.InvalidInputError, '"logits"'),
        ({}, {}, laneway.InvalidInputError, '"input_ids" is missing'),
    ]:
        with pytest.raises(error, match=words):
            session.run(inputs, **options)
        follow(session, oracle, [1])


def test_a_run_that_misses_its_deadline_leaves_the_state_as_it_was():
    source = decoder()
    model = load(source, max_lanes=1)
    session, oracle = model.session(), Oracle(on_ort(source))
    follow(session, oracle, [9, 1])
    blocker = model.runtime.load(SLOW).submit(ones(LONG))
    wait_until(lambda: model.runtime.stats()["running"] == 1)
    with pytest.raises(laneway.DeadlineExceededError):
        session.run({"input_ids": [[1]]}, timeout=0.01)
    blocker.result()
    follow(session, oracle, [1])


@each({name: PAGED[name] for name in ("learned positions", "sliced tables", "counted positions")})
def test_past_the_longest_position_the_error_says_so(engine, spelling):
    source = decoder(**spelling)
    session, oracle = load(source, engine).session(), Oracle(on_ort(source))
    words = f"longest position of .*, which takes {LONGEST} in all"
    with pytest.raises(laneway.InvalidInputError, match=words):
        session.run({"input_ids": tokens(LONGEST + 1)})
    follow(session, oracle, [LONGEST - 2])
    with pytest.raises(laneway.InvalidInputError, match=words):
        session.run({"input_ids": tokens(3)})
    follow(session, oracle, [1, 1])
    with pytest.raises(laneway.InvalidInputError, match=f"has {LONGEST} tokens, and 1 more .* {words}"):
        session.run({"input_ids": tokens(1)})


def test_replaced_state_batches_and_forks(any_device):
    model = load(RECURRENT, any_device, max_lanes=1)
    sessions = [model.session() for _ in range(4)]
    for step in (1, 2):
        outputs, batches = in_one_batch(model, sessions, [{"x": [[i, 1.0]]} for i in range(4)])
        assert batches <= 3 or any_device == "cpu"
        assert [output["y"].tolist() for output in outputs] == [[[(step * i) ** 2, step**2]] for i in range(4)]
    fork = sessions[3].fork()
    assert sessions[3].run({"x": [[1.0, 1.0]], "state": [[1.0, 2.0]]})["y"].tolist() == [[4, 9]]
    assert fork.run({"x": [[1.0, 1.0]]})["y"].tolist() == [[49, 9]]
    assert model.session().run({"x": np.ones((3, 2), np.float32)})["y"].shape == (3, 2)
    with pytest.raises(laneway.UnsupportedError, match="cannot be rewound"):
        fork.rewind(0)


def test_pairs_can_be_named(any_device):
    model = load(
        encode("""g (float[2, 1, m] x, float[2, 1, n] seen) => (float[2, 1, 1] total, float[2, 1, k] all)
        <int64[1] last = {2}> {
            all = Concat<axis = 2>(seen, x)
            total = ReduceSum(all, last)
        }"""),
        any_device,
    )
    session = model.session([("seen", "all", -1)])
    totals = [session.run({"x": np.full((2, 1, n), n, np.float32)})["total"][1, 0, 0] for n in (2, 1, 3)]
    assert (totals, session.length) == ([4, 5, 14], 6)
    session.rewind(3)
    assert session.run({"x": np.zeros((2, 1, 1), np.float32)})["total"][0, 0, 0] == 5
    for state, words in [
        ((), "no input and output whose names make them state"),
        ([("sen", "all")], 'no input "sen"; did you mean "seen"'),
        ([("seen", "all", 0)], "no free axis 0"),
        ([("seen", "all", -4)], "no axis -4"),
        ([("seen", "all"), ("x", "all")], "in another pair"),
        (["seen"], r"expected \(input, output\)"),
    ]:
        with pytest.raises(laneway.InvalidArgumentError, match=words):
            model.session(state)


def test_a_session_outlives_its_model_and_can_be_closed(engine):
    source, runtime = decoder(), laneway.Runtime(engine)
    with runtime.load(source, precision="fp32").session() as session:
        gc.collect()
        follow(session, Oracle(on_ort(source)), [3, 1])
        assert runtime.stats()["tensor_bytes"] > 0
    assert runtime.stats()["tensor_bytes"] == 0
    with pytest.raises(laneway.InvalidArgumentError, match="closed"):
        session.run({"input_ids": [[1]]})


def test_idle_sessions_make_room_for_others(engine):
    source = decoder()
    runtime = laneway.Runtime(engine, memory_budget="58MiB")
    model, ort = runtime.load(source, precision="fp32"), on_ort(source)
    first, oracle = model.session(), Oracle(ort)
    follow(first, oracle, [100])
    others = [model.session() for _ in range(30)]
    for session in others:
        session.run({"input_ids": [[1]], **{name: np.tile(x, (1, 1, 6, 1)) for name, x in oracle.past.items()}})
    held = runtime.stats()["tensor_bytes"]
    taken = runtime.device_empty(12 << 20, np.uint8)
    assert runtime.stats()["tensor_bytes"] - (12 << 20) < held
    del taken
    assert runtime.load(SCORER).run({"x": [[1.0, 0, 0]], "ids": [0]})["y"].tolist() == [[6, 6]]
    follow(first, oracle, [1, 1])
    assert runtime.stats()["peak_device_bytes"] <= 58 << 20


def test_a_thousand_sessions_in_a_tight_budget_get_what_they_would_alone(engine):
    source = decoder(positions="rotary", key_heads=2)
    runtime = laneway.Runtime(engine, memory_budget="48MiB")
    model, ort = runtime.load(source, precision="fp32"), on_ort(source)
    opened, lock, all_held = [], threading.Lock(), []

    def act(seed):
        draw, live = random.Random(seed), []
        for _ in range(125):
            if live and draw.random() < 0.4:
                session, history = draw.choice(live)
                live.append((session.fork(), list(history)))
            else:
                live.append((model.session(), []))
            with lock:
                opened.append(seed)
            for session, history in draw.choices(live, k=2):
                ids = tokens(draw.choice([1, 1, 1, 4, 20]), draw.randrange(1000))
                if (fate := draw.random()) < 0.1:
                    with pytest.raises(laneway.InvalidInputError):
                        session.run({"input_ids": np.full_like(ids, VOCABULARY)})
                elif fate < 0.2:
                    del history[draw.randint(0, len(history)) :]
                    session.rewind(len(history))
                history += ids[0].tolist()
                expected = Oracle(ort).run([history])["logits"][:, -ids.shape[1] :]
                assert_close(session.run({"input_ids": ids}), {"logits": expected})
            if draw.random() < 0.2:
                live.pop(draw.randrange(len(live)))[0].close()
        all_held.append(sum(len(history) > 0 for _, history in live))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(act, range(8)))
    gc.collect()
    stats = runtime.stats()
    assert len(opened) == 1000
    page_bytes = 16 << 10
    assert sum(all_held) * page_bytes > stats["memory_budget"] - stats["reserve_bytes"] - stats["weight_bytes"]
    assert stats["peak_device_bytes"] <= 48 << 20
    assert stats["tensor_bytes"] == 0
