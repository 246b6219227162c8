"""Tensors that are bound once and used by many runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

import laneway
from laneway import _core
from laneway.onnxruntime import _real
from laneway.onnxruntime._execution import Delivery, Reusable, Targets, gpus_of
from laneway.onnxruntime._value import ElementType, OrtValue, as_ortvalue, borrow, content_of, device_named

if TYPE_CHECKING:
    from laneway.onnxruntime._session import Session


class IOBinding:
    """Runs read the bound inputs as they are then. One thread may use a binding at a time."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._input_names = {port.name for port in session.get_inputs()}
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, laneway.Tensor | str] = {}  # a device's name stands for memory that a run allocates
        self._results: dict[str, OrtValue] = {}
        self._unfinished: _core.Receipt | None = None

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
        if name not in self._input_names and not self._session._real.may_override(name):
            raise RuntimeError(f'unknown input "{name}"; the model has {sorted(self._input_names)}')
        self._inputs[name] = content_of(ortvalue)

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
        tensor = content_of(ortvalue)
        if not isinstance(tensor, laneway.Tensor):
            raise RuntimeError(f'output "{name}": a run cannot write into this value; bind the output by name alone')
        self._outputs[name], self._results[name] = tensor, ortvalue

    def synchronize_inputs(self) -> None:
        """Waits for all the work of each GPU that holds an input, since any stream may be writing it."""
        for device in gpus_of(self._inputs.values()):
            laneway.default_runtime(device).synchronize()

    def synchronize_outputs(self) -> None:
        """Waits for the latest run, and raises its error."""
        unfinished, self._unfinished = self._unfinished, None
        if unfinished is not None:
            unfinished.wait()

    def get_outputs(self) -> list[OrtValue]:
        return [self._results[name] if name in self._results else as_ortvalue(None, "") for name in self._outputs]

    def get_outputs_as_ortvaluevector(self) -> Any:
        vector = _real.package.capi._pybind_state.OrtValueVector()
        for value in self.get_outputs():
            vector.push_back(value._get_c_value())
        return vector

    def copy_outputs_to_cpu(self) -> list[Any]:
        self.synchronize_outputs()
        return [_host_copy(value) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def _run(self, run: Callable[[Targets, Reusable], Delivery]) -> None:
        """A result stays bound, and later runs write into it. One that has changed its shape gets new memory."""
        allocated = [name for name, target in self._outputs.items() if isinstance(target, str)]
        earlier = {name: content_of(self._results.get(name)) for name in allocated}
        held = {name: value for name, value in earlier.items() if isinstance(value, laneway.Tensor)}
        results, self._unfinished = run(self._outputs, held)
        for name in allocated:
            if name not in held or results[name] is not held[name]:
                self._results[name] = as_ortvalue(results[name], self._session._output_types[name])


def _host_copy(value: OrtValue) -> Any:
    if not value.is_tensor():
        return content_of(value)
    return value.numpy().copy() if value.device_name() == "cpu" else value.numpy()
