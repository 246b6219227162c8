"""What runs a session's model: one of Laneway's devices or, as a last resort, ONNX Runtime's own Python module."""

import dataclasses
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from types import ModuleType
from typing import Any, Protocol

import numpy as np

import laneway
from laneway._runtime import Precision
from laneway.onnxruntime import _description, _errors
from laneway.onnxruntime._description import ModelMetadata, NodeArg
from laneway.onnxruntime._options import SessionOptions
from laneway.onnxruntime._providers import CPU, CUDA, SUFFIX, CudaOptions, Requested
from laneway.onnxruntime._runtimes import SharedRuntime


class Backend(Protocol):
    device: str
    model: laneway.Model | None
    providers: Requested
    inputs: list[NodeArg]
    outputs: list[NodeArg]
    metadata: ModelMetadata
    run: Callable[[Mapping[str, Any]], dict[str, Any]]
    submit: Callable[[Mapping[str, Any]], Future[dict[str, Any]]]


class OnLaneway:
    """Holds its part of the runtime's budget for as long as it lives."""

    _shared: SharedRuntime | None = None

    def __init__(
        self,
        shared: SharedRuntime,
        source: str | bytes,
        options: SessionOptions,
        cuda: CudaOptions,
        precision: Precision,
        provider_options: dict[str, str],
        *,
        in_regions: bool,
    ) -> None:
        shared.add_limit(cuda.memory_limit)
        try:
            model = shared.runtime.load(
                source,
                precision=precision,
                deterministic=options.use_deterministic_compute,
                fallback=None if in_regions else False,
            )
        except BaseException:
            shared.remove_limit(cuda.memory_limit)
            raise
        self.model: laneway.Model | None = model
        self.run: Callable[[Mapping[str, Any]], dict[str, Any]] = model.run
        self.submit: Callable[[Mapping[str, Any]], Future[dict[str, Any]]] = model.submit
        self._shared, self._limit = shared, cuda.memory_limit
        if texts := [info.name for info in model.inputs if info.dtype_name == "string"]:
            self.run = lambda feed: model.run(_with_strings(feed, texts))
            self.submit = lambda feed: model.submit(_with_strings(feed, texts))

        self.device = model.device
        sizes = getattr(options, "_sizes", {})
        self.inputs = [_description.node_arg(info, sizes) for info in model.inputs]
        self.outputs = [_description.node_arg(info, sizes) for info in model.outputs]
        self.metadata = _description.model_metadata(model.metadata)

        kind, _, detail = self.device.partition(":")
        self.providers: Requested = {}
        if kind == "cuda" or detail == "CUDA":
            self.providers[CUDA] = cuda.report(int(detail) if kind == "cuda" else cuda.device_id)
        elif kind == "ort":
            self.providers[_full_name(detail)] = provider_options
        self.providers[CPU] = {}

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._shared is not None and not is_finalizing():
            # The budget can shrink only once the weights have gone.
            del self.model, self.run, self.submit
            self._shared.remove_limit(self._limit)


def _with_strings(feed: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
    """ONNX Runtime takes any object's text, such as that of the NaN which pandas has for a missing string."""
    as_text = np.frompyfunc(lambda item: item if isinstance(item, str | bytes) else str(item), 1, 1)
    objects = [name for name in names if isinstance(feed.get(name), np.ndarray) and feed[name].dtype == object]
    return {**feed, **{name: as_text(feed[name]) for name in objects}}


def _full_name(provider: str) -> str:
    spelt_otherwise = {"DML": "Dml", "TensorRT": "Tensorrt", "WebGPU": "WebGpu", "XNNPACK": "Xnnpack", "AZURE": "Azure"}
    return spelt_otherwise.get(provider, provider).removesuffix(SUFFIX) + SUFFIX


class OnOrtModule:
    """For custom operators, and for inputs and outputs that are sparse, untyped, or of float8 and narrower types."""

    device = "onnxruntime"
    model: laneway.Model | None = None

    def __init__(
        self, extension: ModuleType, source: str | bytes, options: SessionOptions, providers: Requested
    ) -> None:
        self._extension = extension
        self.run: Callable[[Mapping[str, Any]], dict[str, Any]] = self._run
        self.submit: Callable[[Mapping[str, Any]], Future[dict[str, Any]]] = self._submit

        real_options = options if isinstance(options, extension.SessionOptions) else extension.SessionOptions()
        for library in getattr(options, "_operator_libraries", ()):
            self._call(real_options.register_custom_ops_library, library)
        usable = {name: given for name, given in providers.items() if name in extension.get_available_providers()}
        session = self._call(extension.InferenceSession, real_options, source, isinstance(source, str), False)
        self._call(session.initialize_session, list(usable), list(usable.values()), set())
        self._session = session

        self.providers: Requested = {name: session.get_provider_options()[name] for name in session.get_providers()}
        self.inputs = [NodeArg(port.name, port.type, port.shape) for port in session.inputs_meta]
        self.outputs = [NodeArg(port.name, port.type, port.shape) for port in session.outputs_meta]
        fields = dataclasses.fields(ModelMetadata)
        self.metadata = ModelMetadata(**{field.name: getattr(session.model_meta, field.name) for field in fields})

    def _run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        names = [output.name for output in self.outputs]
        return dict(zip(names, self._call(self._session.run, names, dict(feed), None), strict=True))

    def _submit(self, feed: Mapping[str, Any]) -> Future[dict[str, Any]]:
        future: Future[dict[str, Any]] = Future()
        future.set_result(self._run(feed))
        return future

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            if getattr(self._extension, type(error).__name__, None) is type(error):
                raise _errors.translated(error) from None
            raise
