"""One caller's state of a model."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

from laneway import _core
from laneway._errors import InvalidArgumentError

if TYPE_CHECKING:
    from laneway._model import Arrays, Model, OutputMemory

StatePair = tuple[str, str] | tuple[str, str, int]

_REPLACED = -1


class Session:
    """Made by `Model.session`. Its state stays on the device, and runs of different sessions share batches."""

    def __init__(self, model: Model, native: _core.Session) -> None:
        self.model = model
        self._open: _core.Session | None = native

    @property
    def length(self) -> int:
        """The tokens that it has taken; 0 for a model whose state is only replaced."""
        return self._native.length()

    def run(
        self,
        inputs: Arrays,
        *,
        out: Arrays | None = None,
        output_memory: OutputMemory | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """As `Model.run`, without the state, the mask and the positions. A run that fails leaves the state as it was.

        A state input that is given takes the place of the session's.
        """
        return self._native.run(self.model._native, inputs, out, output_memory, timeout)

    def rewind(self, length: int) -> None:
        """Forgets all but the first `length` tokens."""
        self._native.rewind(length)

    def reset(self) -> None:
        self._native.reset()

    def fork(self) -> Session:
        """A session that goes on from the same state, and shares its memory."""
        return Session(self.model, self._native.fork())

    def close(self) -> None:
        """Gives back its memory now, as dropping the last reference would."""
        self._open = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<laneway.Session of {self.model!r}>"

    @property
    def _native(self) -> _core.Session:
        if (native := self._open) is None:
            raise InvalidArgumentError("the session is closed")
        return native


def open_session(model: Model, state: Iterable[StatePair]) -> Session:
    return Session(model, _core.Session(model._native, [_with_axis(model, pair) for pair in state]))


def _with_axis(model: Model, pair: StatePair) -> tuple[str, str, int]:
    if not isinstance(pair, tuple | list) or len(pair) not in (2, 3):
        raise InvalidArgumentError(f"state: expected (input, output) or (input, output, axis), got {pair!r}")
    if len(pair) == 2:
        return (*pair, _REPLACED)
    axis = operator.index(pair[2])
    rank = next((len(info.shape or ()) for info in model.inputs if info.name == pair[0]), abs(axis))
    if axis < -rank:
        raise InvalidArgumentError(f"state: {pair[0]!r} has no axis {axis}")
    return pair[0], pair[1], axis + rank if axis < 0 else axis
