"""InferenceSession."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

import laneway
from laneway.onnxruntime import _errors, _real
from laneway.onnxruntime._backend import Backend
from laneway.onnxruntime._binding import IOBinding
from laneway.onnxruntime._description import ModelMetadata, NodeArg
from laneway.onnxruntime._options import RunOptions, SessionOptions, ort_only_call
from laneway.onnxruntime._ort_module import OnOrtModule
from laneway.onnxruntime._placement import Placement
from laneway.onnxruntime._providers import CPU, ProviderOptions, Providers, Requested, requested
from laneway.onnxruntime._value import ElementType, OrtValue, as_ortvalue

_Result = TypeVar("_Result")
_REQUEST_ERRORS: tuple[type[Exception], ...] = (ValueError, *_errors.ORT_ERRORS)
_TERMINATED = "Exiting due to terminate flag being set to true."


class InferenceSession:
    """Safe from any thread. Sessions on one device share a runtime, and so the weights of one model."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"expected a path or the bytes of a model, got {type(path_or_bytes).__name__}")
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._sess_options = sess_options or SessionOptions()
        self._enable_fallback = int(kwargs.get("enable_fallback", 1)) == 1
        self._keywords = kwargs
        try:
            wanted = requested(providers, provider_options)
        except ValueError as error:
            if not self._enable_fallback:
                raise
            _errors.warn(f"as in ONNX Runtime, a malformed list of providers stands for [{CPU!r}]: {error}")
            wanted = {CPU: {}}
        self._place(wanted)

    def _place(self, providers: Requested) -> None:
        source = (self._model_bytes or b"") if self._model_path is None else self._model_path
        placement = Placement(source, self._sess_options, providers, **self._keywords)
        self._backend = backend = placement.open(may_lack_device=self._enable_fallback)
        self._real = placement.real
        self._may_use_cpu = placement.may_use_cpu
        self._providers = list(backend.providers)
        self._provider_options = backend.providers
        self._inputs_meta = backend.inputs
        self._outputs_meta = backend.outputs
        self._model_meta = backend.metadata
        self._output_names = [output.name for output in backend.outputs]
        self._output_types = {output.name: output.type for output in backend.outputs}

    @property
    def laneway_model(self) -> laneway.Model | None:
        """The way to `device`, `warm` and `runtime.stats()`. None where ONNX Runtime's own module runs the model."""
        return self._backend.model

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._real.overridable_initializers

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> Requested:
        return self._provider_options

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        self._place(requested(providers, provider_options))

    def disable_fallback(self) -> None:
        self._enable_fallback = False

    def enable_fallback(self) -> None:
        self._enable_fallback = True

    def end_profiling(self) -> str:
        return str(self._backend.session.end_profiling()) if isinstance(self._backend, OnOrtModule) else ""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """Does nothing: graphs name none of the caller's memory."""

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: ElementType, device_type: str, device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device_id)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run(
        self, output_names: Iterable[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        names = list(output_names) if output_names else self._output_names
        return self._attempt(lambda on: on.run(names, input_feed, run_options), names, input_feed, run_options)

    def run_with_ort_values(
        self,
        output_names: Iterable[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        names, feed = list(output_names or self._output_names), input_dict_ort_values
        targets = dict.fromkeys(names, "cpu")
        results, _ = self._attempt(lambda on: on.run_into(targets, {}, feed, run_options), names, feed, run_options)
        return [as_ortvalue(results[name], self._output_types[name]) for name in names]

    def run_async(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(results, user_data, error)` when the run has ended; `error` is "" unless it failed."""
        names = list(output_names or self._output_names)

        def report(future: Future[list[Any]]) -> None:
            error = future.exception()
            callback([] if error else future.result(), user_data, str(error) or type(error).__name__ if error else "")

        try:
            started = self._attempt(
                lambda on: on.submit(names, input_feed, run_options), names, input_feed, run_options
            )
        except _errors.ORT_ERRORS as error:
            started = Future()
            started.set_exception(error)
        started.add_done_callback(report)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if _real.package is not None and isinstance(iobinding, _real.package.IOBinding):
            self._on_ort_module().session.run_with_iobinding(iobinding, run_options)
            return
        feed = iobinding._inputs

        def run(on: Backend) -> None:
            if not iobinding._outputs:
                raise laneway.InvalidArgumentError("no output is bound")
            iobinding._run(lambda targets, reusable: on.run_into(targets, reusable, feed, run_options))

        try:
            self._attempt(run, iobinding._outputs, feed, run_options)
        except _REQUEST_ERRORS as error:
            raise RuntimeError(f"Error in execution: {error}") from None

    def _attempt(
        self,
        run: Callable[[Backend], _Result],
        output_names: Collection[str],
        feed: Mapping[str, Any],
        options: RunOptions | None,
    ) -> _Result:
        """On the session's backend or, for a request that Laneway refuses, on ONNX Runtime's own module."""
        try:
            try:
                if options is not None or output_names is not self._output_names:
                    self._check_request(output_names, options)
                return run(self._backend)
            except laneway.UnsupportedError as refusal:
                return self._run_refused(run, refusal)
        except CancelledError:
            raise _errors.translated(laneway.Error(_TERMINATED)) from None
        except laneway.Error as error:
            required = [port.name for port in self._inputs_meta if not port.type.startswith("optional")]
            if missing := [name for name in required if name not in feed]:
                raise ValueError(f"Required inputs ({missing}) are missing from input feed ({list(feed)}).") from None
            raise _errors.translated(error) from None

    def _run_refused(self, run: Callable[[Backend], _Result], refusal: laneway.UnsupportedError) -> _Result:
        if not self._may_use_cpu:
            raise refusal
        try:
            backend = self._on_ort_module()
        except laneway.UnsupportedError as error:
            raise laneway.UnsupportedError(f"{refusal}; {error}") from None
        result = run(backend)
        if self._backend.device != "cpu":
            _errors.warn_once(f"some requests run on ONNX Runtime's {next(iter(backend.providers))}: {refusal}")
        return result

    def _check_request(self, output_names: Collection[str], options: RunOptions | None) -> None:
        for name in output_names:
            if name not in self._output_types:
                raise laneway.InvalidArgumentError(f'unknown output "{name}"; the model has {self._output_names}')
        if options is not None and options.terminate:
            raise laneway.Error(_TERMINATED)
        if (call := ort_only_call(options)) and not isinstance(self._backend, OnOrtModule):
            raise laneway.UnsupportedError(f"only ONNX Runtime honours {call}")

    def _on_ort_module(self) -> OnOrtModule:
        return self._backend if isinstance(self._backend, OnOrtModule) else self._real.get()

    @property
    def _sess(self) -> Any:
        """For the real package's code that takes a session, such as its IOBinding."""
        return self._on_ort_module().session._sess


_real.lend_methods(InferenceSession, lambda session: session._on_ort_module().session)

Session = InferenceSession
