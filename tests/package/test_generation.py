"""Generating tokens, beside plain loops over ONNX Runtime's logits."""

import asyncio
import contextlib
import gc
import json
import subprocess
import sys
import textwrap
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from decoders import (
    LONGEST,
    VOCABULARY,
    WIDTH,
    Oracle,
    decoder,
    encoder,
    export,
    export_as_genai_speech,
    on_ort,
    tokens,
)
from small_models import wait_until
from tokenizers import Tokenizer, models, pre_tokenizers

import laneway

PROMPT = [7, 3, 20, 11]
ORT = on_ort(decoder())


def logits_after(history, oracle=None):
    return np.float64((oracle or Oracle(ORT)).run([history])["logits"][0, -1])


def log_softmax(x):
    return x - x.max() - np.log(np.exp(x - x.max()).sum())


def greedy(prompt, count, penalty=1, suppressed=(), new_oracle=lambda: None):
    history = list(prompt)
    for _ in range(count):
        logits, seen = logits_after(history, new_oracle()), list(set(history))
        logits[seen] = np.where(logits[seen] < 0, logits[seen] * penalty, logits[seen] / penalty)
        logits[list(suppressed)] = -np.inf
        history.append(int(logits.argmax()))
    return history[len(prompt) :]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return export(tmp_path_factory.mktemp("decoder"))


@pytest.fixture(scope="module")
def generator(folder, any_device):
    return laneway.Generator(folder, runtime=laneway.Runtime(any_device), precision="fp32")


@pytest.mark.parametrize("length", [1, 2, 300])
def test_it_is_greedy_by_default(generator, length):
    prompt = tokens(length)
    assert list(generator.generate(prompt, max_new_tokens=6)) == greedy(prompt[0], 6)


def test_penalties_and_suppressed_and_stop_tokens(generator):
    plain = greedy(PROMPT, 12)
    assert list(generator.generate(PROMPT, max_new_tokens=12, repetition_penalty=3)) == greedy(PROMPT, 12, 3) != plain
    assert list(generator.generate(PROMPT, max_new_tokens=12, suppress_tokens=plain[:2])) == greedy(
        PROMPT, 12, 1, plain[:2]
    )
    assert list(generator.generate(PROMPT, stop_tokens=[plain[4], 999])) == plain[: plain.index(plain[4]) + 1]
    assert list(generator.generate(PROMPT, max_new_tokens=0)) == []


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"), [(0.7, None, None), (None, 5, None), (1.5, 20, 0.6), (None, None, 0.5)]
)
def test_draws_follow_the_probabilities(generator, temperature, top_k, top_p):
    logits = logits_after(PROMPT[:1]) / (temperature or 1)
    order = np.argsort(-logits)[:top_k]
    shares = np.exp(log_softmax(logits[order]))
    order = order[np.cumsum(shares) - shares < (top_p or 2)]
    expected = 600 * np.exp(log_softmax(logits[order]))
    options = {"max_new_tokens": 1, "temperature": temperature, "top_k": top_k, "top_p": top_p}
    drawn = Counter(next(generator.generate(PROMPT[:1], seed=seed, **options)) for seed in range(600))
    assert set(drawn) <= set(order)
    assert (np.abs([drawn[token] for token in order] - expected) < 4 * np.sqrt(expected) + 1).all()


def test_a_seed_gives_the_same_draws_whoever_shares_the_batch(generator):
    def draw(seed):
        options = [{"temperature": 1.0}, {"top_k": 9}, {"top_p": 0.9}, {}][seed % 4]
        return list(generator.generate(tokens(1 + 7 * seed), max_new_tokens=12, seed=seed, **options))

    alone = list(map(draw, range(12)))
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(draw, range(12))) == alone
    unseeded = [list(generator.generate(PROMPT, max_new_tokens=20, temperature=2)) for _ in range(2)]
    assert unseeded[0] != unseeded[1]


def test_a_crowd_steps_in_whole_batches_and_each_ends_in_its_own_way(folder):
    generator = laneway.Generator(folder, runtime=(runtime := laneway.Runtime("reference")), precision="fp32")
    prompts, count = [tokens(length, length)[0] for length in (3, 9, 20, 5, 12, LONGEST - 9)], 30
    streams = [generator.generate(prompt, max_new_tokens=count) for prompt in prompts]

    def all_of(stream):
        found = []
        with pytest.raises(laneway.InvalidInputError) if stream is streams[-1] else contextlib.nullcontext():
            found.extend(stream)
        return found

    with ThreadPoolExecutor(len(streams)) as pool:
        *whole, cut_short = pool.map(all_of, streams)
    assert whole == [greedy(prompt, count) for prompt in prompts[:-1]]
    assert cut_short == greedy(prompts[-1], 10)
    assert runtime.stats()["batches"] < count * len(whole)  # alone, a token takes two
    assert runtime.stats()["tensor_bytes"] == 0


def test_it_runs_only_so_far_ahead_of_a_caller_who_pauses(folder):
    generator = laneway.Generator(folder, runtime=(runtime := laneway.Runtime("reference")), precision="fp32")
    stream = generator.generate(PROMPT, max_new_tokens=100)
    first = next(stream)
    wait_until(lambda: runtime.stats()["succeeded"] > 2 * 32)
    time.sleep(0.2)
    assert runtime.stats()["succeeded"] <= 1 + 2 * 33
    assert [first, *stream] == greedy(PROMPT, 100)


def test_a_forked_child_generates_too(folder):
    program = f"""
        import os, laneway
        generator = laneway.Generator({str(folder)!r}, device="reference", precision="fp32")
        before = list(generator.generate({PROMPT}, max_new_tokens=5))
        if (child := os.fork()) == 0:
            os._exit(list(generator.generate({PROMPT}, max_new_tokens=5)) != before)
        assert os.waitpid(child, 0)[1] == 0"""
    subprocess.run([sys.executable, "-c", textwrap.dedent(program)], check=True, timeout=60)


def test_beams_find_the_likeliest_tokens(generator):
    beams = [([], 0.0)]
    for _ in range(7):
        longer = [
            ([*new, token], score + x)
            for new, score in beams
            for token, x in enumerate(log_softmax(logits_after(PROMPT + new)))
        ]
        beams = sorted(longer, key=lambda beam: -beam[1])[:4]
    assert list(generator.generate(PROMPT, max_new_tokens=7, beams=4)) == beams[0][0] != greedy(PROMPT, 7)


def test_asyncio_streams_and_a_task_that_leaves_gives_its_state_back(generator):
    async def collect(prompt, count=5):
        return [token async for token in generator.generate_async(prompt, max_new_tokens=count)]

    async def main():
        left = asyncio.create_task(collect(PROMPT, LONGEST - 10))
        results = await asyncio.gather(*(collect([first]) for first in range(6)))
        left.cancel()
        await asyncio.gather(left, return_exceptions=True)
        return results

    assert asyncio.run(main()) == [greedy([first], 5) for first in range(6)]
    wait_until(lambda: gc.collect() is None or generator.runtime.stats()["tensor_bytes"] == 0)


def test_an_encoder_gets_the_prompt_or_the_inputs(tmp_path, any_device):
    export(tmp_path, {"decoder_start_token_id": 2}, has_encoder=True)
    generator = laneway.Generator(tmp_path, device=any_device, precision="fp32")
    merged, source = on_ort(decoder(has_encoder=True)), {"input_ids": np.array([PROMPT])}

    def expected(start, mask):
        (states,) = on_ort(encoder()).run(None, source | {"attention_mask": mask})
        return greedy(
            start, 6, new_oracle=lambda: Oracle(merged, encoder_hidden_states=states, encoder_attention_mask=mask)
        )

    whole, padded = np.array([[1, 1, 1, 1]]), np.array([[1, 0, 0, 0]])
    assert list(generator.generate(PROMPT, max_new_tokens=6)) == expected([2], whole)
    for prompt in ([5, 6], [2, 5, 6]):
        assert list(generator.generate(prompt, inputs=source, max_new_tokens=6)) == expected([2, 5, 6], whole)
    inputs = source | {"attention_mask": padded}
    assert list(generator.generate(inputs=inputs, max_new_tokens=6)) == expected([2], padded) != expected([2], whole)


def test_a_genai_encoder_gives_the_decoder_its_keys_and_values(tmp_path, any_device):
    export_as_genai_speech(tmp_path)
    generator, clip = (
        laneway.Generator(tmp_path, device=any_device, precision="fp32"),
        np.float32(tokens(5 * WIDTH) / 20),
    )
    inputs, first = (
        {"audio_features": np.cos(clip.reshape(1, 5, WIDTH))},
        on_ort((tmp_path / "encoder.onnx").read_bytes()),
    )
    _, keys, values = first.run(None, inputs)
    second, history = on_ort((tmp_path / "decoder.onnx").read_bytes()), [4, 9]
    feeds = dict.fromkeys(("past_key_self_0", "past_value_self_0"), keys[:, :, :0])
    feeds |= {"past_key_cross_0": keys, "past_value_cross_0": values}
    for _ in range(6):
        history.append(int(second.run(["logits"], feeds | {"input_ids": np.int32([history])})[0][0, -1].argmax()))
    assert list(generator.generate([4, 9], inputs=inputs, max_new_tokens=6)) == history[2:]
    assert len(set(history)) > 3
    with pytest.raises(laneway.InvalidInputError, match="the prompt is empty"):
        next(generator.generate(inputs=inputs))


def test_the_folders_settings_count(tmp_path):
    first = greedy(PROMPT, 1)[0]
    second = greedy(PROMPT, 1, suppressed=[first])
    expected = second + greedy(PROMPT + second, 5)
    export(tmp_path)
    settings = json.dumps(
        {"eos_token_id": [expected[3]], "begin_suppress_tokens": [first], "suppress_tokens": None}, indent=1
    )
    (tmp_path / "generation_config.json").write_bytes(settings.replace("\n", "\r\n").encode("utf-8-sig"))
    generator = laneway.Generator(tmp_path, device="reference")
    assert list(generator.generate(PROMPT)) == expected[: expected.index(expected[3]) + 1]
    assert list(generator.generate(PROMPT, max_new_tokens=6, stop_tokens=[])) == expected

    (tmp_path / "model.onnx").rename(tmp_path / "other.onnx")
    with pytest.raises(laneway.FileError, match="has no decoder with a past"):
        laneway.Generator(tmp_path, device="reference")
    genai = {"model": {"eos_token_id": expected[0], "decoder": {"filename": "other.onnx"}}}
    (tmp_path / "genai_config.json").write_text(json.dumps(genai))
    assert list(laneway.Generator(tmp_path, device="reference").generate(PROMPT)) == expected[:1]
    (tmp_path / "genai_config.json").write_text('{"model": {"eos_token_id": "two"}}')
    with pytest.raises(laneway.InvalidModelError, match=r"genai_config\.json: .*must be number"):
        laneway.Generator(tmp_path, device="reference")
    with pytest.raises(laneway.FileError, match="is no folder"):
        laneway.Generator(tmp_path / "other.onnx", device="reference")


@pytest.mark.parametrize(
    ("prompt", "options", "words"),
    [
        ([], {}, "the prompt is empty"),
        ("some text", {}, "tokenize it first"),
        ([[1], [2]], {}, "one sequence"),
        ([1, -1], {}, "-1, which is no token"),
        ([VOCABULARY], {}, "out of"),
        (PROMPT, {"inputs": {"x": [1]}}, "this model has none"),
        (PROMPT, {"suppress_tokens": range(VOCABULARY)}, "every token is suppressed"),
        (PROMPT, {"temperature": -1}, "temperature: expected 0 or more"),
        (PROMPT, {"temperature": float("nan")}, "temperature"),
        (PROMPT, {"top_p": 0}, "top_p"),
        (PROMPT, {"top_p": 1.5}, "top_p"),
        (PROMPT, {"beams": 2, "top_k": 3}, "beams draw nothing"),
        (PROMPT, {"max_new_tokens": -1}, "max_new_tokens"),
    ],
)
def test_bad_requests_are_named_and_the_next_one_works(generator, prompt, options, words):
    with pytest.raises((laneway.InvalidInputError, laneway.InvalidArgumentError), match=words):
        list(generator.generate(prompt, **options))
    assert list(generator.generate(PROMPT, max_new_tokens=2)) == greedy(PROMPT, 2)


def test_the_command_prints_text_and_takes_the_prompt_as_data(tmp_path):
    words = {f"w{token}": token for token in range(VOCABULARY)}
    tokenizer = Tokenizer(models.WordLevel(words, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(export(tmp_path) / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"bos_token": {"content": "w9"}}))
    (tmp_path / "chat_template.jinja").write_text("{{ bos_token }} {{ messages[0].content }} w8")

    def generate(*arguments):
        command = [
            sys.executable,
            "-m",
            "laneway",
            "generate",
            *arguments,
            "--device",
            "reference",
            "--max-new-tokens",
            "4",
        ]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    for arguments, prompt in [(["w7 w3", "--raw"], [7, 3]), (["w7 {{bos_token}}"], [9, 7, 0, 8])]:
        assert generate(tmp_path, *arguments).stdout == " ".join(f"w{token}" for token in greedy(prompt, 4)) + "\n"
    refused = generate(tmp_path / "absent", "w1")
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "is no folder" in refused.stderr
