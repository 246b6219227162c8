"""InferenceSession."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from numpy import ndarray

import laneway
from laneway.onnxruntime import _errors, _keys
from laneway.onnxruntime._backends import Backend
from laneway.onnxruntime._binding import IOBinding, as_ortvalue
from laneway.onnxruntime._description import ModelMetadata, NodeArg
from laneway.onnxruntime._execution import execute, on_host
from laneway.onnxruntime._options import RunOptions, SessionOptions, is_set
from laneway.onnxruntime._placement import place
from laneway.onnxruntime._providers import CudaOptions, ProviderOptions, Providers, Requested, requested
from laneway.onnxruntime._value import OrtValue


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
        if self._sess_options.enable_profiling:
            _errors.warn_once("enable_profiling writes no profile; LANEWAY_LOG=debug prints each step's time")
        if self._sess_options.optimized_model_filepath:
            _errors.warn_once(
                "optimized_model_filepath writes no file; Laneway keeps compiled kernels in its own cache"
            )
        self._place(requested(providers, provider_options))

    def _place(self, providers: Requested) -> None:
        source = (self._model_bytes or b"") if self._model_path is None else self._model_path
        cuda = CudaOptions.of(providers)
        backend = place(source, self._sess_options, providers, cuda, may_lack_device=self._enable_fallback)
        self._backend: Backend = backend
        self._stream = cuda.stream
        self._providers = list(backend.providers)
        self._provider_options = backend.providers
        self._inputs_meta = backend.inputs
        self._outputs_meta = backend.outputs
        self._all_outputs = dict.fromkeys((output.name for output in backend.outputs), "cpu")

    @property
    def laneway_model(self) -> laneway.Model | None:
        """The way to `device`, `warm` and `runtime.stats()`. None where ONNX Runtime's own module runs the model."""
        return self._backend.model

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Empty: an initializer is a constant, even where the file lists it as an input."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return self._backend.metadata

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
        return ""

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        if run_options is not None or output_names:
            self._check_request(output_names or (), run_options)
        try:
            for value in input_feed.values():
                if type(value) is not ndarray:
                    wanted = dict.fromkeys(output_names or self._all_outputs, "cpu")
                    results, _ = execute(self._backend, input_feed, wanted, self._stream)
                    break
            else:
                results = self._backend.run(input_feed)
        except (laneway.Error, _errors.OrtError) as error:
            raise self._failure(error, input_feed) from None
        return [results[name] for name in output_names] if output_names else list(results.values())

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        # Not self.run, which a subclass may have replaced.
        results = InferenceSession.run(self, output_names, input_dict_ort_values, run_options)
        return [as_ortvalue(result) for result in results]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(results, user_data, error)` when the run has ended; `error` is "" unless it failed."""
        names = list(output_names or self._all_outputs)
        self._check_request(names, run_options)

        def report(future: Future[dict[str, Any]]) -> None:
            try:
                results = future.result()
            except Exception as error:
                callback([], user_data, str(error) or type(error).__name__)
            else:
                callback([results[name] for name in names], user_data, "")

        try:
            self._backend.submit(on_host(input_feed)).add_done_callback(report)
        except (laneway.Error, _errors.OrtError) as error:
            raise self._failure(error, input_feed) from None

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        waits = run_options is None or not is_set(run_options, _keys.NO_SYNCHRONIZE)
        try:
            if not iobinding._outputs:
                raise laneway.InvalidArgumentError("no output is bound")
            self._check_request(iobinding._outputs, run_options)
            iobinding._results, iobinding._unfinished = execute(
                self._backend, iobinding._inputs, iobinding._outputs, self._stream, waits=waits
            )
        except (laneway.Error, _errors.OrtError) as error:
            raise RuntimeError(f"Error in execution: {error}") from None

    def _check_request(self, output_names: Collection[str], run_options: RunOptions | None) -> None:
        for name in output_names:
            if name not in self._all_outputs:
                message = f'unknown output "{name}"; the model has {list(self._all_outputs)}'
                raise _errors.error(_errors.InvalidArgument, message)
        if run_options is not None and run_options.terminate:
            raise _errors.error(_errors.Fail, "Exiting due to terminate flag being set to true.")

    def _failure(self, error: Exception, feed: Mapping[str, Any]) -> Exception:
        required = [port.name for port in self._inputs_meta if not port.type.startswith("optional")]
        if missing := [name for name in required if name not in feed]:
            return ValueError(f"Required inputs ({missing}) are missing from input feed ({list(feed)}).")
        return _errors.translated(error)


Session = InferenceSession
