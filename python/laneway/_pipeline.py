"""A model that is made of other models, steps and functions."""

from collections.abc import Iterable, Mapping

from laneway import _core
from laneway._model import Model
from laneway._runtime import Runtime, default_runtime


class Wire:
    """A tensor that each request of a pipeline will have. The functions of `laneway.steps` make wires."""

    def __init__(self, native: _core.Wire, runtime: Runtime | None = None) -> None:
        self._native = native
        self._runtime = runtime  # of the models that it comes from


class Pipeline(Model):
    """Gives these wires under these names. Its inputs are those that they come from, in the order they were made.

    It runs on its models' runtime. One without models runs on `runtime`, or else on the default one.
    """

    def __init__(self, outputs: Mapping[str, Wire], *, runtime: Runtime | None = None) -> None:
        if not isinstance(outputs, Mapping):
            raise TypeError(f"outputs: expected a dict from names to wires, got {type(outputs).__name__}")
        natives = dict(zip(map(checked_name, outputs), natives_of(outputs.values()), strict=True))
        runtime = runtime or runtime_of(outputs.values()) or default_runtime()
        super().__init__(runtime, runtime._native.join(natives))


def checked_name(name: str) -> str:
    if not isinstance(name, str) or b"\0" in name.encode():
        raise TypeError(f"expected a name, got {name!r}")
    return name


def natives_of(wires: Iterable[Wire]) -> list[_core.Wire]:
    natives = []
    for wire in wires:
        if not isinstance(wire, Wire):
            hint = "; unpack the outputs that a step gives" if isinstance(wire, tuple) else ""
            raise TypeError(f"expected a wire from laneway.steps, got {type(wire).__name__}{hint}")
        natives.append(wire._native)
    return natives


def runtime_of(wires: Iterable[Wire]) -> Runtime | None:
    return next((wire._runtime for wire in wires if wire._runtime is not None), None)
