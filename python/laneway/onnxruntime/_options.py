"""The options of sessions and runs: ONNX Runtime's own, which also note what they cannot be asked for later.

docs/from-ort.md says what each does.
"""

import functools
import operator
from typing import Any

from laneway.onnxruntime import _keys
from laneway.onnxruntime._real import state

seed: int | None = None


def set_seed(value: int, /) -> None:
    """Fixes the random numbers of the sessions that are made from now on."""
    global seed
    state.set_seed(value)
    seed = operator.index(value) % 2**64


class SessionOptions(state.SessionOptions):
    __slots__ = ("_entries", "_has_denotations", "_ort_only", "_sizes")

    def __init__(self) -> None:
        super().__init__()
        self._entries: dict[str, str] = {}
        self._sizes: dict[str, int] = {}
        self._has_denotations = False
        self._ort_only: list[tuple[str, object]] = []

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        _keys.check_session_key(key)
        super().add_session_config_entry(key, value)
        self._entries[key] = value

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        """Only what the session reports changes: every size is as fast as a fixed one."""
        super().add_free_dimension_override_by_name(name, size)
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        super().add_free_dimension_override_by_denotation(denotation, size)
        self._has_denotations = True


class RunOptions(state.RunOptions):
    __slots__ = ("_ort_only",)

    def __init__(self) -> None:
        super().__init__()
        self._ort_only: list[tuple[str, object]] = []

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        _keys.check_run_key(key)
        super().add_run_config_entry(key, value)


def _note_calls(options: type, name: str) -> None:
    """Of a method that changes a model's weights. The note also keeps the arguments alive."""
    if (method := getattr(options, name, None)) is None:
        return

    @functools.wraps(method, assigned=("__name__", "__doc__"), updated=())
    def noted(self: SessionOptions | RunOptions, /, *arguments: Any, **keywords: Any) -> None:
        method(self, *arguments, **keywords)
        self._ort_only.append((name, (arguments, keywords)))

    setattr(options, name, noted)


_note_calls(SessionOptions, "add_initializer")
_note_calls(SessionOptions, "add_external_initializers")
_note_calls(SessionOptions, "add_external_initializers_from_files_in_memory")
_note_calls(RunOptions, "add_active_adapter")


def ort_only_call(options: SessionOptions | RunOptions | None) -> str | None:
    """The name of a method that was called, and that only ONNX Runtime's own module can honour."""
    calls = getattr(options, "_ort_only", None)
    return calls[0][0] if calls else None


def entry(options: SessionOptions | RunOptions, key: str) -> str | None:
    try:
        if isinstance(options, state.RunOptions):
            return options.get_run_config_entry(key)
        return options.get_session_config_entry(key)
    except RuntimeError:
        return None


def is_set(options: SessionOptions | RunOptions, key: str) -> bool:
    return entry(options, key) == "1"
