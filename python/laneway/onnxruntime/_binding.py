"""Tensors that are bound once and used by many runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

import laneway
from laneway.onnxruntime._value import ElementType, OrtValue, borrow, device_named

if TYPE_CHECKING:
    from laneway.onnxruntime._session import Session


class IOBinding:
    """Runs read the bound inputs as they are then. One thread may use a binding at a time."""

    def __init__(self, session: Session) -> None:
        self._input_names = {port.name for port in session.get_inputs()}
        self._inputs: dict[str, laneway.Tensor] = {}
        self._outputs: dict[str, laneway.Tensor | str] = {}  # a device's name stands for memory that a run allocates
        self._results: dict[str, Any] = {}
        self._unfinished: laneway.StreamOutputs | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self.bind_ortvalue_input(name, borrow(buffer_ptr, shape, element_type, device_named(device_type, device_id)))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        if name not in self._input_names:
            raise RuntimeError(f'unknown input "{name}"; the model has {sorted(self._input_names)}')
        self._inputs[name] = ortvalue._tensor

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        device = device_named(device_type, device_id)
        if buffer_ptr is None:
            self._outputs[name] = device
            self._results.pop(name, None)
        elif element_type is None or shape is None:
            raise ValueError("an output with a buffer_ptr needs an element_type and a shape")
        else:
            self.bind_ortvalue_output(name, borrow(buffer_ptr, shape, element_type, device))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = self._results[name] = ortvalue._tensor

    def synchronize_inputs(self) -> None:
        """Waits for all the work of each GPU that holds an input, since any stream may be writing it."""
        for device in {tensor.device for tensor in self._inputs.values()} - {"cpu"}:
            laneway.default_runtime(device).synchronize()

    def synchronize_outputs(self) -> None:
        """Waits for the latest run, and raises its error."""
        unfinished, self._unfinished = self._unfinished, None
        if unfinished is not None:
            unfinished.wait()

    def get_outputs(self) -> list[OrtValue]:
        return [as_ortvalue(self._results[name]) for name in self._outputs if name in self._results]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        self.synchronize_outputs()
        return [value.numpy().copy() if value.device_name() == "cpu" else value.numpy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()


def as_ortvalue(result: Any) -> OrtValue:
    return OrtValue(result) if isinstance(result, laneway.Tensor) else OrtValue.ortvalue_from_numpy(result)
