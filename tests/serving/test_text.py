"""OpenAI's routes through the `openai` package, and /rerank."""

import json
import os
import re
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import decoders
import numpy as np
import openai
import pytest
import served
import text_folders
from text_folders import TABLE, WORDS, ids_of

# The client deprecates the route for completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

ORT = decoders.on_ort(decoders.decoder())
TOKENIZER = text_folders.tokenizer(False)
TURN = WORDS.index("<turn>")
HELLO = [{"role": "user", "content": "hello"}]
HELLO_IDS = [*ids_of("uhello"), TURN, 0]
ALL_POOLS = ("cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken")


def greedy(prompt, count):
    oracle, tokens = decoders.Oracle(ORT), []
    for _ in range(count):
        tokens.append(int(oracle.run([tokens[-1:] or prompt])["logits"][0, -1].argmax()))
    return tokens


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    mean, cut = {"pooling_mode_mean_tokens": True}, {"max_seq_length": 8, "do_lower_case": True}
    text_folders.save_embedder(folder / "mean", mean, sentence_bert_config=cut)
    text_folders.save_embedder(folder / "pools", {f"pooling_mode_{name}": True for name in ALL_POOLS}, after=())
    text_folders.save_embedder(folder / "bare/3")
    text_folders.save_embedder(folder / "dense", mean, after=("Dense",))
    text_folders.save_reranker(folder / "ranker")
    text_folders.save_chat(folder / "chat")
    text_folders.save_chat(folder / "ending", eos_token_id=greedy(HELLO_IDS, 3)[2])
    text_folders.save_chat(
        folder / "endless", "{% for a in range(99999) %}{% for b in range(99999) %}" + "{% endfor %}" * 2
    )
    served.save_scale(folder / "scale.onnx")
    running = served.Server(folder / ".log", folder, "--precision", "fp32", "--client-timeout", 2)
    # What is loaded depends on no file.
    for name in ("mean", "chat"):
        shutil.rmtree(folder / name)
    yield running
    running.stop()


def client_of(server, key="none"):
    return openai.OpenAI(base_url=f"http://{server.urls['http']}/v1", api_key=key, max_retries=0)


@pytest.fixture
def client(texts):
    with client_of(texts) as made:
        yield made


def embed(client, model, inputs, **options):
    return np.float32([one.embedding for one in client.embeddings.create(model=model, input=inputs, **options).data])


def unit(vector):
    return vector / np.linalg.norm(vector)


def test_the_models_that_take_text_are_listed(client):
    assert [model.id for model in client.models.list()] == [
        "bare",
        "chat",
        "ending",
        "endless",
        "mean",
        "pools",
        "ranker",
    ]
    assert client.models.retrieve("chat").id == "chat"


def test_embeddings_follow_the_folder(client):
    rows = TABLE[[0, *ids_of("abc"), 1]]
    weights = np.arange(1, 6)[:, None]
    pools = [rows[0], rows.max(0), rows.mean(0), rows.sum(0) / 5**0.5, (rows * weights).sum(0) / 15, rows[-1]]
    np.testing.assert_allclose(embed(client, "pools", "abc"), [np.concatenate(pools)], atol=1e-6)
    np.testing.assert_allclose(embed(client, "owner/bare", ["abc"], encoding_format="float"), [rows.mean(0)], atol=1e-6)
    cut = TABLE[[0, *ids_of("abcdef"), 1]].mean(0)
    expected = [unit(rows.mean(0)), unit(TABLE[7]), unit(cut)]
    np.testing.assert_allclose(embed(client, "mean", [" ABC\n", [7], "abcdefghij"]), expected, atol=1e-6)
    np.testing.assert_allclose(embed(client, "mean", "abc", dimensions=2), [unit(rows.mean(0)[:2])], atol=1e-6)
    assert client.embeddings.create(model="mean", input=["abc", ""]).usage.prompt_tokens == 7


def test_many_texts_from_many_clients(client):
    def ask(seed):
        draws = np.random.default_rng(seed)
        words = ["".join(draws.choice(list("abcdef"), draws.integers(1, 20))) for _ in range(150 if seed == 0 else 3)]
        expected = [TABLE[[0, *ids_of(word), 1]].mean(0) for word in words]
        np.testing.assert_allclose(embed(client, "bare", words), expected, atol=1e-6)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(ask, range(48)))


def test_rerank(texts):
    words = ["abc", "zz", "k" * 30]
    first = TABLE[[0, *ids_of("qq"), 1]]
    logits = [np.concatenate([first, 2 * TABLE[ids_of(word[:12])]]).mean() for word in words]
    status, ranked = texts.ask("/rerank", {"query": "qq", "texts": words, "return_text": True})
    assert (status, [(one["index"], one["text"]) for one in ranked]) == (
        200,
        [(i, words[i]) for i in np.argsort(logits)[::-1]],
    )
    np.testing.assert_allclose([one["score"] for one in ranked], 1 / (1 + np.exp(-np.sort(logits)[::-1])), atol=1e-6)
    raw = texts.ask("/rerank", {"query": "qq", "texts": words[:1], "raw_scores": True})[1]
    assert raw == [{"index": 0, "score": pytest.approx(logits[0], abs=1e-6)}]
    status, answer = texts.ask("/rerank", {"query": "qq", "texts": words, "truncate": False})
    assert (status, answer["error"]) == (413, "text 2 has 34 tokens, and the model takes 16")


def test_a_chat_whole_and_streamed(client):
    expected = TOKENIZER.decode(greedy(HELLO_IDS, 12))
    ask = {"model": "chat", "messages": HELLO, "temperature": 0, "max_completion_tokens": 12}
    whole = client.chat.completions.create(**ask)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (expected, "length")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (8, 12)
    *parts, last = client.chat.completions.create(**ask, stream=True, stream_options={"include_usage": True})
    assert "".join(part.choices[0].delta.content for part in parts) == expected
    assert (parts[0].choices[0].delta.role, parts[-1].choices[0].finish_reason) == ("assistant", "length")
    assert last.usage == whole.usage
    ended = client.chat.completions.create(**ask | {"model": "ending"})
    assert ended.choices[0].finish_reason == "stop"
    assert ended.usage.completion_tokens <= 3


def test_completions_stop_at_a_string_and_at_the_context(client):
    prompts = ["abc", "hello"]
    expected = [TOKENIZER.decode(greedy(ids_of(prompt), 16)) for prompt in prompts]
    answer = client.completions.create(model="chat", prompt=prompts, temperature=0, n=2)
    assert [choice.text for choice in answer.choices] == [expected[0], expected[0], expected[1], expected[1]]
    stop = expected[0][3:6]
    parts = list(client.completions.create(model="chat", prompt=ids_of("abc"), temperature=0, stop=stop, stream=True))
    assert "".join(part.choices[0].text for part in parts) == expected[0].partition(stop)[0]
    assert parts[-1].choices[0].finish_reason == "stop"
    full = client.completions.create(model="chat", prompt="a" * (decoders.LONGEST - 2), max_tokens=50)
    assert (full.usage.completion_tokens, full.choices[0].finish_reason) == (2, "length")


def test_a_seed_gives_the_same_text_among_others(client):
    def draw(seed):
        return client.completions.create(model="chat", prompt="abc", seed=seed, top_p=0.9).choices[0].text

    alone = [draw(seed) for seed in range(4)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(draw, [*range(4)] * 2)) == alone * 2
    assert len(set(alone)) > 1


@pytest.mark.parametrize("content", ["{{ 7*7 }}", "a<turn>s</s>b"])
def test_a_message_stays_text(client, content):
    prompt = [*ids_of("u" + content), TURN, 0]
    parts = [{"type": "text", "text": content}]
    answer = client.chat.completions.create(
        model="chat", messages=[{"role": "user", "content": parts}], temperature=0, max_tokens=6
    )
    assert (answer.usage.prompt_tokens, answer.choices[0].message.content) == (
        len(prompt),
        TOKENIZER.decode(greedy(prompt, 6)),
    )


def test_a_client_that_leaves_frees_its_state(texts):
    body = {"model": "chat", "messages": HELLO, "stream": True, "n": 128}
    with texts.connect(served.raw_post("/v1/chat/completions", body)) as leaving:
        assert b"text/event-stream" in leaving.recv(1000)
    served.wait_until(lambda: texts.metric('errors_total{model="chat",cause="cancelled"}') == 1)
    assert texts.metric('requests_in_flight{model="chat"}') == 0
    served.wait_until(lambda: texts.metric('device_memory_bytes{kind="tensors"}') == 0)


def test_a_stream_over_http_1_0_ends_with_its_connection(texts):
    request = served.raw_post("/v1/completions", {"model": "chat", "prompt": "a", "stream": True})
    with texts.connect(request.replace(b"HTTP/1.1", b"HTTP/1.0")) as old:
        *events, last, _ = old.makefile("rb").read().partition(b"\r\n\r\n")[2].split(b"\n\n")
    assert last == b"data: [DONE]"
    assert json.loads(events[-1].removeprefix(b"data: "))["choices"][0]["finish_reason"] == "length"


CHAT = {"model": "chat", "messages": HELLO}
WRONG = [
    ("embeddings", {"model": "means", "input": "a"}, 404, 'did you mean "mean"'),
    ("embeddings", {"input": "a"}, 400, 'needs a "model"'),
    ("embeddings", {"model": "chat", "input": "a"}, 400, "served at /v1/completions"),
    ("embeddings", {"model": "scale", "input": "a"}, 400, "no tokenizer.json"),
    ("embeddings", {"model": "dense", "input": "a"}, 400, 'modules.json has "Dense"'),
    ("embeddings", {"model": "mean"}, 400, 'lacks "input"'),
    ("embeddings", {"model": "mean", "input": []}, 400, "not empty"),
    ("embeddings", {"model": "mean", "input": [[]]}, 400, "no tokens"),
    ("embeddings", {"model": "mean", "input": [99]}, 400, "99"),
    ("embeddings", {"model": "mean", "input": [1] * 9}, 413, "has 9 tokens"),
    ("embeddings", {"model": "mean", "input": ["a"] * 2049}, 400, "more than 2048"),
    ("embeddings", {"model": "mean", "input": "a" * (2**20 + 1)}, 413, "limit of 1"),
    ("embeddings", {"model": "mean", "input": "a", "dimensions": 7}, 400, "gives 6"),
    ("embeddings", b'{"model": "mean", "input": "\\ud800"}', 400, "not valid JSON"),
    ("embeddings", b'{"input": ' + b"[" * 100 + b"]" * 100 + b"}", 400, "nested"),
    ("completions", {"model": "chat", "prompt": "a" * decoders.LONGEST}, 400, "context holds 700"),
    ("completions", {"model": "chat", "prompt": "", "stream": True}, 400, "no tokens"),
    ("chat/completions", CHAT | {"temperature": "hot"}, 400, '"temperature"'),
    ("chat/completions", CHAT | {"max_tokens": 0}, 400, '"max_tokens"'),
    ("chat/completions", CHAT | {"frequency_penalty": 0.5}, 400, "not served"),
    ("chat/completions", CHAT | {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "parts"),
    ("chat/completions", CHAT | {"model": "endless"}, 504, "took over 2 s"),
]


def test_wrong_requests_are_told_why_and_harm_no_other(texts, client):
    for route, body, status, cause in WRONG:
        given, answer = texts.ask(f"/v1/{route}", body)
        assert (given, cause in answer["error"]["message"]) == (status, True), (cause, answer)
    assert embed(client, "mean", "a").shape == (1, 6)
    assert texts.ask("/v2/models/dense")[0] == 200


def test_the_token_covers_text_and_a_lost_worker_is_replaced(start, tmp_path):
    text_folders.save_embedder(tmp_path / "m")
    (tmp_path / "token").write_text("secret")
    server = start(tmp_path / "m", "--token-file", tmp_path / "token", "--on-demand")
    with pytest.raises(openai.AuthenticationError):
        embed(client_of(server), "m", "a")
    client = client_of(server, "secret")
    assert [model.id for model in client.models.list()] == ["m"]
    before = embed(client, "m", "a")
    tasks = Path(f"/proc/{server.process.pid}/task")
    (worker,) = (pid for file in tasks.glob("*/children") for pid in file.read_text().split())
    os.kill(int(worker), signal.SIGKILL)
    served.wait_until(lambda: re.search(r"State:\s+Z", Path(f"/proc/{worker}/status").read_text()))
    assert (embed(client, "m", "a") == before).all()


def test_without_python_a_model_still_takes_tensors(start, tmp_path):
    text_folders.save_embedder(tmp_path / "m")
    server = start(tmp_path, LANEWAY_PYTHON=f"{sys.executable}-absent")
    assert server.ask("/v2/models/m")[0] == 200
    assert "LANEWAY_PYTHON" in server.ask("/v1/embeddings", {"model": "m", "input": "a"})[1]["error"]["message"]
