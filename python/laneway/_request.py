"""A request with more in it than plain NumPy arrays: other libraries' tensors, GPU memory, or a stream."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from laneway import _core, _cuda, _dlpack
from laneway._errors import InvalidArgumentError, InvalidInputError
from laneway._memory import PINNED
from laneway._streams import Enqueued, StreamLike, StreamOutputs, handle_of
from laneway._tensor import Tensor
from laneway._types import is_flat
from laneway._values import Operand, as_operand, check_type

if TYPE_CHECKING:
    from laneway._model import Model

Arrays = Mapping[str, Any]
OutputMemory = Literal["host", "device"]


class Request:
    """Made on the caller's thread, since each library's current stream is the thread's."""

    def __init__(
        self,
        model: Model,
        inputs: Arrays,
        out: Arrays | None,
        output_memory: OutputMemory | None,
        stream: StreamLike | None = None,
    ) -> None:
        if output_memory not in (None, "host", "device"):
            raise InvalidArgumentError(f'output_memory: expected "host" or "device", got {output_memory!r}')
        self._model = model
        self._allocator = model._allocator
        self._gpu = self._allocator.gpu
        self._is_settled = False
        self._stream = None if stream is None else handle_of(stream)
        self._private_stream: _cuda.Pooled | None = None
        self._gpu_inputs: set[str] = set()
        self._host_inputs: list[str] = []
        self._host_outputs: list[str] = []
        self._allocated = 0

        self._inputs = {name: self._take_input(name, value) for name, value in _checked(inputs, "inputs").items()}
        self.replacements = dict(_checked({} if out is None else out, "out"))
        """What the caller gets in place of the extension module's buffers."""
        self._outputs = {name: self._take_output(name, value) for name, value in self.replacements.items()}

        if output_memory is None:
            may_stay = model._has_flat_outputs and not (model._prefers_host and stream is None)
            output_memory = "device" if self._gpu_inputs and may_stay else "host"
        if output_memory == "device" and not self._has_all_outputs():
            self._allocate_outputs()

    def awaits_producers(self) -> bool:
        return self._private_stream is not None

    def run(self, timeout: float | None) -> dict[str, Any]:
        self._wait_for_producers()
        outputs = self._model._native.run(self._inputs, self._outputs, timeout)
        assert outputs is not None
        self._set_writer(None)
        return outputs | self.replacements

    def submit(self, timeout: float | None) -> _core.Job:
        self._wait_for_producers()
        job = self._model._native.submit(self._inputs, self._outputs, timeout)
        assert job is not None
        self._set_writer(None)
        return job

    def run_on_stream(self, timeout: float | None) -> StreamOutputs:
        gpu, stream = self._gpu, self._stream
        if gpu is None or stream is None:
            return StreamOutputs(self.run(timeout))
        if self._private_stream is not None:
            gpu.order(self._private_stream.handle, stream)
        is_capturing = gpu.driver.is_capturing(stream)
        pageable = [name for name in self._host_inputs if _is_pageable(gpu, self._inputs[name])]
        must_wait = not self._has_all_outputs() or any(
            _is_pageable(gpu, self._outputs[name]) for name in self._host_outputs
        )
        if is_capturing and (pageable or must_wait):
            raise InvalidInputError("while the stream is being captured, every tensor must be on the GPU or pinned")
        if must_wait:
            gpu.wait_for(stream)
            return StreamOutputs(self.run(timeout))

        for name in pageable:
            self._inputs[name] = self._staged(self._inputs[name])
        if not is_capturing:
            gpu.backlog.wait_for_room(stream)
        return self._enqueue(gpu, stream, is_capturing)

    def _enqueue(self, gpu: _cuda.Gpu, stream: int, is_capturing: bool) -> StreamOutputs:
        memory = (self._inputs, self._outputs)
        try:
            ticket = self._model._native.enqueue(stream, *memory)
            # An event from inside a capture is of no use outside it.
            enqueued = Enqueued(gpu, ticket, None if is_capturing else gpu.record(stream))
            results = StreamOutputs({name: self.replacements[name] for name in self._model._output_names})
            results._request = enqueued
            if is_capturing:
                results._captured = memory
            else:
                gpu.backlog.add(stream, enqueued, memory, self._allocated)
        except BaseException:
            gpu.hold_behind({stream: None}, memory)  # some of the work may be on the stream
            raise
        self._set_writer(enqueued)
        return results

    def _set_writer(self, writer: Enqueued | None) -> None:
        for output in self.replacements.values():
            if isinstance(output, Tensor):
                output._writer = writer

    def _take_input(self, name: str, value: Any) -> Operand:
        def borrow(tensor: Any, what: str) -> Operand:
            buffer, is_on_gpu = self._take_tensor(tensor, what, writable=False)
            if is_on_gpu:
                self._gpu_inputs.add(name)
            return buffer

        declared = self._model._input_types.get(name)
        operand = as_operand(value, declared, f'input "{name}"', borrow)
        if name not in self._gpu_inputs and declared is not None and is_flat(declared):
            self._host_inputs.append(name)
        return operand

    def _take_output(self, name: str, value: Any) -> Operand:
        what = f'output "{name}"'
        if not isinstance(value, np.ndarray):
            buffer, is_on_gpu = self._take_tensor(value, what, writable=True)
            if not is_on_gpu:
                self._host_outputs.append(name)
            return buffer
        if not (value.flags.carray and value.dtype.isnative):
            raise InvalidInputError(f"{what}: expected a contiguous, writable array")
        check_type(value, what)
        self._host_outputs.append(name)
        return value

    def _take_tensor(self, value: Any, what: str, *, writable: bool) -> tuple[_core.Buffer, bool]:
        gpu = _dlpack.gpu_of(value, what)
        if gpu is not None:
            self._settle_on(gpu, what)
        stream = None if gpu is None else self._stream_for_producers(gpu)
        if not isinstance(value, Tensor):
            return _dlpack.borrow(value, stream, what, writable=writable), gpu is not None
        if stream is None:
            value._wait()
        else:
            value._order_before(stream)
        return value._buffer, gpu is not None

    def _settle_on(self, gpu: _cuda.Gpu, what: str) -> None:
        """Of a runtime's GPUs, the one that holds a request's tensors runs it."""
        if gpu not in self._allocator.gpus:
            raise InvalidInputError(f"{what} is on {gpu.name}, and the model is on {self._allocator.device}")
        if self._is_settled and gpu is not self._gpu:
            raise InvalidInputError(f"{what} is on {gpu.name}, and an earlier tensor is on another GPU")
        self._gpu, self._is_settled = gpu, True

    def _stream_for_producers(self, gpu: _cuda.Gpu) -> int:
        # Torch refuses to order its work before the per-thread stream.
        if self._stream is not None and self._stream != _cuda.PER_THREAD_STREAM:
            return self._stream
        if self._private_stream is None:
            self._private_stream = gpu.private_stream()
        return self._private_stream.handle

    def _wait_for_producers(self) -> None:
        if self._gpu is not None and self._private_stream is not None:
            self._gpu.wait_for(self._private_stream.handle)

    def _has_all_outputs(self) -> bool:
        return all(name in self._outputs for name in self._model._output_names)

    def _allocate_outputs(self) -> None:
        buffers = self._allocator.allocate_outputs(self._model._native, self._inputs)
        for name, buffer in zip(self._model._output_names, buffers, strict=True):
            if name not in self._outputs:
                self._outputs[name] = buffer
                self.replacements[name] = Tensor(buffer, self._gpu)
                self._allocated += buffer.nbytes

    def _staged(self, operand: Operand) -> _core.Buffer:
        dtype = _core.dtype_code(operand.dtype) if isinstance(operand, np.ndarray) else operand.dtype
        pinned = self._allocator.allocate(PINNED, dtype, operand.shape)
        ctypes.memmove(pinned.address, _address_of(operand), operand.nbytes)
        self._allocated += pinned.nbytes
        return pinned


def _checked(arrays: Any, what: str) -> Arrays:
    if not isinstance(arrays, Mapping):
        raise TypeError(f"{what}: expected a dict from names to arrays, got {type(arrays).__name__}")
    for name in arrays:
        if not isinstance(name, str) or "\0" in name:
            raise TypeError(f"{what}: expected names as keys, got {name!r}")
    return arrays


def _address_of(operand: Operand) -> int:
    return operand.ctypes.data if isinstance(operand, np.ndarray) else operand.address


def _is_pageable(gpu: _cuda.Gpu, operand: Operand) -> bool:
    return operand.nbytes > 0 and not gpu.driver.is_pinned(_address_of(operand))
