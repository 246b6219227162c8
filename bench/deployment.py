"""The server's ensembles, shared memory and text routes beside the same work in process, and loading on demand."""

import argparse
import base64
import itertools
import json
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnx

import laneway
from bench.http_load import Load, Sample, encode, generate, post
from bench.models import catalog
from bench.models.requests import Tensors, request
from bench.serving import CONNECTIONS, SAMPLES, SEQUENCE, TOLERANCE, Server, describe, samples_of, serving
from bench.verdicts import Verdicts, announce
from laneway import _text, steps

CHATS = 32
CHECKED_CHARACTERS = 12
WORDS = " ".join(topics.values()).split()


def rate_in_process(given: argparse.Namespace, model: laneway.Model, requests: Iterable[Tensors]) -> float:
    results = model.map(requests, window=CONNECTIONS)
    for seconds in (given.warm_up, given.seconds):
        start, count = time.perf_counter(), 0
        while (taken := time.perf_counter() - start) < seconds or count == 0:
            next(results)
            count += 1
    return count / taken


def compare(
    given: argparse.Namespace, title: str, server: Server, samples: list[Sample], in_process: float, target: float
) -> tuple[str, bool]:
    result = generate(Load(server.ports["HTTP"], samples, CONNECTIONS, given.warm_up, given.seconds))
    rate = len(result.latencies) / given.seconds
    return (
        f"{title}: {rate:,.0f}/s, {rate / in_process:.0%} of {in_process:,.0f}/s in process (target {target:.0%}); "
        + describe(result),
        rate >= target * in_process and result.refused == 0 and result.error <= TOLERANCE,
    )


def ask(server: Server, path: str, body: Any) -> bytes:
    with closing(HTTPConnection("127.0.0.1", server.ports["HTTP"])) as connection:
        connection.request("POST", path, json.dumps(body))
        answer = connection.getresponse()
        if answer.status != 200:
            raise ConnectionError(answer.read().decode())
        return answer.read()


def ensemble(given: argparse.Namespace, folder: Path) -> Verdicts:
    """The model, then a softmax of its result."""
    requests = [request(given.model, seed, 1, SEQUENCE) for seed in range(SAMPLES)]
    model = laneway.Runtime(given.device).load(catalog.path(given.model))
    (source,), (result,) = model.inputs, model.outputs
    head = '<ir_version: 9, opset_import: ["": 17]> g (float[b, n] x) => (float[b, n] y) { y = Softmax(x) }'
    onnx.save(onnx.parser.parse_model(head), folder / "head.onnx")
    (folder / "both").mkdir()
    (folder / "both/config.pbtxt").write_text(f"""platform: "ensemble" max_batch_size: 64
        input {{ name: "{source.name}" data_type: TYPE_FP32 dims: {list(requests[0][source.name].shape[1:])} }}
        output {{ name: "y" data_type: TYPE_FP32 dims: -1 }}
        ensemble_scheduling {{
          step {{ model_name: "body" input_map {{ key: "{source.name}" value: "{source.name}" }}
                  output_map {{ key: "{result.name}" value: "scores" }} }}
          step {{ model_name: "head" input_map {{ key: "x" value: "scores" }} output_map {{ key: "y" value: "y" }} }}
        }}""")
    wire = steps.input(source.name, source.dtype, (None, *requests[0][source.name].shape[1:]))
    (chances,) = steps.model(model.runtime.load(folder / "head.onnx"), *steps.model(model, wire))
    in_process = rate_in_process(given, laneway.Pipeline({"y": chances}), itertools.cycle(requests))

    exact_head = laneway.load(folder / "head.onnx", device="cpu")
    samples = [
        Sample(encode("both", feeds), dict(exact_head.run({"x": alone.expected[result.name]})))
        for feeds, alone in zip(requests, samples_of(given.model, requests), strict=True)
    ]
    with serving(given, folder, f"body={catalog.path(given.model)}") as server:
        yield compare(given, "an ensemble", server, samples, in_process, 0.9)


def shared_memory(given: argparse.Namespace) -> Verdicts:
    requests = [request(given.model, seed, 1, SEQUENCE) for seed in range(SAMPLES)]
    model = laneway.Runtime(given.device).load(catalog.path(given.model))
    in_process = rate_in_process(given, model, itertools.cycle(requests))
    data = b"".join(array.tobytes() for feeds in requests for array in feeds.values())
    samples = [
        Sample(encode(given.model, feeds, ("inputs", i * len(data) // SAMPLES)), plain.expected)
        for i, (feeds, plain) in enumerate(zip(requests, samples_of(given.model, requests), strict=True))
    ]
    region = SharedMemory(create=True, size=len(data))
    try:
        assert region.buf is not None
        region.buf[: len(data)] = data
        with serving(given, catalog.path(given.model), "--allow-shared-memory") as server:
            facts = {"key": f"/{region.name}", "offset": 0, "byte_size": len(data)}
            ask(server, "/v2/systemsharedmemory/region/inputs/register", facts)
            yield compare(given, "system shared memory", server, samples, in_process, 0.9)
    finally:
        region.unlink()


def texts(count: int, most_words: int) -> list[str]:
    """Of Python's manual."""
    draws = random.Random(0)
    starts = (draws.randrange(len(WORDS) - most_words) for _ in range(count))
    return [" ".join(WORDS[start : start + draws.randint(4, most_words)]) for start in starts]


def embedding_in(answer: memoryview) -> memoryview:
    body = json.loads(bytes(answer).partition(b"\r\n\r\n")[2])
    return memoryview(base64.b64decode(body["data"][0]["embedding"]))


def embeddings(given: argparse.Namespace) -> Verdicts:
    text_model = _text.TextModel(_text.read_folder(given.encoder))
    if text_model.settings.pooling != ["mean"]:
        raise ValueError("--encoder must pool by the mean")
    file = next(path for place in (".", "onnx") if (path := given.encoder / place / "model.onnx").exists())
    model, oracle = laneway.Runtime(given.device).load(file), laneway.load(file, device="cpu")

    def feeds_of(text: str) -> Tensors:
        ((ids, kinds),) = text_model.encode_sentences([text])
        known = {"input_ids": ids, "token_type_ids": kinds, "attention_mask": [1] * len(ids)}
        return {one.name: np.array([known[one.name]], one.dtype) for one in model.inputs}

    def sample_of(text: str) -> Sample:
        mean = oracle.run(feeds_of(text))[oracle.outputs[0].name][0].mean(0)
        body = json.dumps({"model": "encoder", "input": text, "encoding_format": "base64"}).encode()
        expected = mean / np.linalg.norm(mean) if text_model.settings.normalises else mean
        return Sample(post("/v1/embeddings", body), {"embedding": expected}, embedding_in)

    sentences = texts(256, given.words)
    in_process = rate_in_process(given, model, map(feeds_of, itertools.cycle(sentences)))
    with serving(given, f"encoder={given.encoder}") as server:
        yield compare(given, "embeddings", server, list(map(sample_of, sentences)), in_process, 0.8)


def chats(given: argparse.Namespace) -> Verdicts:
    text_model = _text.TextModel(_text.read_folder(given.chat))
    generator = laneway.Generator(given.chat, device=given.device)
    talks = [[{"role": "user", "content": f"Explain this: {text}"}] for text in texts(CHATS, given.words)]

    def measure(answer: Callable[[Any], tuple[int, str]]) -> tuple[float, list[str]]:
        deadline = time.monotonic() + given.warm_up
        with ThreadPoolExecutor(CHATS) as pool:
            while True:
                start = time.monotonic()
                counts, answers = zip(*pool.map(answer, talks), strict=True)
                if start >= deadline:
                    return sum(counts) / (time.monotonic() - start), [text[:CHECKED_CHARACTERS] for text in answers]

    def in_process(messages: Any) -> tuple[int, str]:
        tokens = list(generator.generate(text_model.encode_chat(messages), max_new_tokens=given.tokens))
        return len(tokens), "".join(text_model.decode([], 0, tokens, True)[0])

    def streamed(messages: Any) -> tuple[int, str]:
        options = {"temperature": 0, "max_tokens": given.tokens, "stream_options": {"include_usage": True}}
        events = ask(server, "/v1/chat/completions", {"model": "chat", "messages": messages, "stream": True} | options)
        *chunks, last = (json.loads(event.removeprefix(b"data: ")) for event in events.split(b"\n\n")[:-2])
        pieces = (chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)
        return last["usage"]["completion_tokens"], "".join(pieces)

    own_rate, expected = measure(in_process)
    with serving(given, f"chat={given.chat}") as server:
        rate, answers = measure(streamed)
    # Rounding can decide a near tie, after which two runs part ways.
    same = sum(one == other for one, other in zip(answers, expected, strict=True))
    yield (
        f"{CHATS} streaming chats: {rate:,.0f} tokens/s, {rate / own_rate:.0%} of {own_rate:,.0f} in process "
        f"(target 80%); {same} start alike",
        rate >= 0.8 * own_rate and same >= 0.9 * CHATS,
    )


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def on_demand(given: argparse.Namespace) -> Verdicts:
    runtime, feeds, idle = laneway.Runtime(given.device), request(given.large_model, 0, 1, SEQUENCE), 0.2
    model = runtime.load(catalog.path(given.large_model), on_demand=True, idle_timeout=idle, deterministic=True)
    expected, size = model.run(feeds), runtime.stats()["weight_bytes"]
    returns, is_right = [], True
    for _ in range(5):
        while runtime.stats()["weight_bytes"] > 0:
            time.sleep(idle)
        start = time.perf_counter()
        outputs = model.run(feeds)
        returns.append(time.perf_counter() - start - seconds_of(lambda: model.run(feeds)))
        is_right &= all(np.array_equal(outputs[name], expected[name]) for name in expected)
    pinned, on_device = runtime.pinned_empty((size,), "uint8"), runtime.device_empty((size,), "uint8")

    def upload() -> None:
        on_device.copy_from(pinned)
        runtime.synchronize()

    link = min(seconds_of(upload) for _ in range(5))
    share = link / float(np.median(returns))
    yield (
        f"{size >> 20} MiB of weights come back at {share:.0%} of the link's {size / link / 1e9:.1f} GB/s (target 70%)",
        share >= 0.7 and is_right,
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.deployment", description=__doc__)
    parser.add_argument("--model", choices=("resnet50", "resnet50_small", "mlp", "mlp_small"), default="resnet50")
    parser.add_argument("--large-model", choices=catalog.FULL + catalog.SMALL, default="roberta", help="on demand")
    parser.add_argument("--encoder", type=Path, help="a folder with tokenizer.json; without it, no embeddings")
    parser.add_argument("--chat", type=Path, help="a generator's folder with a chat template; likewise")
    parser.add_argument("--words", type=int, default=100, help="the most in a text")
    parser.add_argument("--tokens", type=int, default=128, help="the most in an answer")
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--warm-up", type=float, default=5, metavar="SECONDS")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--laneway", type=Path, default=Path("build/laneway"))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts = {"ensemble": ensemble(given, Path(folder)), "shared memory": shared_memory(given)}
        parts |= {"embeddings": embeddings(given)} if given.encoder else {}
        parts |= {"chats": chats(given)} if given.chat else {}
        # ONNX Runtime's devices keep their weights.
        return announce(parts | ({"on demand": on_demand(given)} if given.device != "cpu" else {}))


if __name__ == "__main__":
    sys.exit(main())
