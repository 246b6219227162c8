"""Generating tokens from an exported folder."""

import operator
import os
import threading
from collections.abc import AsyncGenerator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypedDict, Unpack

from laneway import _core, _hub
from laneway._errors import InvalidArgumentError, InvalidInputError
from laneway._model import Arrays, Model
from laneway._runtime import Precision, Priority, Runtime, _options, default_runtime


class GenerationOptions(TypedDict, total=False):
    max_new_tokens: int
    temperature: float | None
    top_k: int | None
    top_p: float | None
    seed: int | None
    repetition_penalty: float | None
    beams: int
    suppress_tokens: Iterable[int]
    stop_tokens: Iterable[int] | None


class Generator:
    """The models of a folder as optimum or onnxruntime-genai exports it. Concurrent generations share their batches.

    It loads them on `runtime`, or else on the default runtime of `device`. The other options are those of `load`.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        device: str | None = None,
        runtime: Runtime | None = None,
        precision: Precision | None = None,
        priority: Priority | None = None,
        max_batch: int | None = None,
        deterministic: bool | None = None,
        on_demand: bool | None = None,
        idle_timeout: float | None = None,
    ) -> None:
        if device is not None and runtime is not None:
            raise InvalidArgumentError("give a device or a runtime, not both")
        self.runtime = runtime or default_runtime(device)
        options = _options(
            precision=precision,
            priority=priority,
            max_batch=max_batch,
            deterministic=deterministic,
            on_demand=on_demand,
            idle_timeout=idle_timeout,
        )
        self._native = self.runtime._native.load_generator(os.fsencode(_hub.folder_of(folder)), options)
        self._encoder = self._native.encoder and Model(self.runtime, self._native.encoder)

    def generate(
        self, prompt_ids: Iterable[int] = (), *, inputs: Arrays | None = None, **options: Unpack[GenerationOptions]
    ) -> Iterator[int]:
        """Yields new tokens, of which at most 32 are computed ahead. A stop token is the last.

        With `inputs` for an encoder, such as a speech model's features, the prompt starts the decoder.

        max_new_tokens: 256 by default.
        temperature: 0 takes the likeliest token. That is the default, unless `top_k` or `top_p` is given.
        top_k, top_p: a draw is among the k likeliest tokens, and of those among the fewest whose probabilities reach p.
        seed: gives the same draws, whoever shares the batch.
        repetition_penalty: by default the folder's, else 1.
        beams: with more than 1, the tokens come when the search has ended.
        suppress_tokens: beside the folder's. stop_tokens: in place of the folder's.
        """
        return _tokens_of(self._native.start(_as_tokens(prompt_ids, "the prompt"), inputs, _native_options(**options)))

    async def generate_async(
        self, prompt_ids: Iterable[int] = (), *, inputs: Arrays | None = None, **options: Unpack[GenerationOptions]
    ) -> AsyncGenerator[int, None]:
        """As `generate`, for asyncio. Cancelling the task or closing the iterator ends the generation."""
        import asyncio

        arguments = _as_tokens(prompt_ids, "the prompt"), inputs, _native_options(**options)
        # The loop's own pool would limit the size of a batch.
        worker, has_left = ThreadPoolExecutor(1, "laneway-generate"), threading.Event()
        try:
            generation = await asyncio.wrap_future(worker.submit(self._native.start, *arguments))
            while (token := await asyncio.wrap_future(worker.submit(generation.next, has_left.is_set))) is not None:
                yield token
        finally:
            has_left.set()
            worker.shutdown(wait=False)

    def __repr__(self) -> str:
        return f"<laneway.Generator on {self.runtime.device}>"


def _tokens_of(generation: _core.Generation) -> Iterator[int]:
    while (token := generation.next()) is not None:
        yield token


def _as_tokens(tokens: Any, what: str) -> list[int]:
    """Also from the one row of a tokenizer's batch."""
    if isinstance(tokens, str | bytes):
        raise InvalidInputError(f"{what}: expected token ids, got text; tokenize it first")
    try:
        listed = list(tokens.tolist() if hasattr(tokens, "tolist") else tokens)
        row = listed[0] if len(listed) == 1 and isinstance(listed[0], list) else listed
        ids = [operator.index(token) for token in row]
    except TypeError as error:
        raise InvalidInputError(f"{what}: expected one sequence of token ids: {error}") from None
    if wrong := [token for token in ids if not 0 <= token < 1 << 63]:
        raise InvalidInputError(f"{what} has {wrong[0]}, which is no token")
    return ids


def _native_options(
    *,
    max_new_tokens: int = 256,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    repetition_penalty: float | None = None,
    beams: int = 1,
    suppress_tokens: Iterable[int] = (),
    stop_tokens: Iterable[int] | None = None,
) -> _core.GenerationOptions:
    # In the C API, 0 stands for the default.
    for name, value in (("top_p", top_p), ("repetition_penalty", repetition_penalty), ("beams", beams)):
        if value == 0:
            raise InvalidArgumentError(f"{name}: expected more than 0, got 0")
    if seed is not None and not 0 <= seed < 1 << 64:
        raise InvalidArgumentError(f"seed: expected a whole number from 0 to {(1 << 64) - 1}, got {seed}")
    if temperature is None:
        temperature = 0 if top_k is None and top_p is None else 1
    return _core.GenerationOptions(
        max_new_tokens,
        temperature,
        top_k or 0,
        top_p or 0,
        seed,
        repetition_penalty or 0,
        beams,
        _as_tokens(suppress_tokens, "suppress_tokens"),
        None if stop_tokens is None else _as_tokens(stop_tokens, "stop_tokens"),
    )
