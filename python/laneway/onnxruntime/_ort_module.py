"""ONNX Runtime's own Python module, as what runs the models and the requests that Laneway cannot."""

import contextlib
import dataclasses
import functools
import os
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np

import laneway
from laneway.onnxruntime import _keys, _real
from laneway.onnxruntime._description import ModelMetadata, NodeArg, copied
from laneway.onnxruntime._errors import ORT_ERRORS
from laneway.onnxruntime._execution import Delivery, Reusable, Targets, delivered, wait_for_producers
from laneway.onnxruntime._options import RunOptions, SessionOptions, entry
from laneway.onnxruntime._plugin import PLUGIN
from laneway.onnxruntime._providers import CPU, Requested
from laneway.onnxruntime._value import OrtValue, content_of, is_real

_CARRIED = ("graph_optimization_level", "intra_op_num_threads", "inter_op_num_threads", "log_severity_level")


class OnOrtModule:
    device = "onnxruntime"
    model: laneway.Model | None = None

    def __init__(
        self, source: str | bytes, options: SessionOptions, providers: Requested, stream: int | None, **keywords: Any
    ) -> None:
        usable = [
            entry for entry in providers.items() if entry[0] in (PLUGIN, *_real.package.get_available_providers())
        ]
        default = None if options.has_providers() else [CPU]
        self.session = _real.package.InferenceSession(source, options, usable or default, **keywords)
        self._stream = stream
        self._options = options  # they keep added initializers alive

        reported = self.session.get_provider_options()
        self.providers: Requested = {name: reported.get(name, {}) for name in self.session.get_providers()}
        self.inputs = list(map(copied, self.session.get_inputs()))
        self.outputs = list(map(copied, self.session.get_outputs()))
        found = self.session.get_modelmeta()
        fields = dataclasses.fields(ModelMetadata)
        self.metadata = ModelMetadata(**{field.name: getattr(found, field.name) for field in fields})

    def run(self, names: Sequence[str], feed: Mapping[str, Any], options: RunOptions | None) -> list[Any]:
        results: list[Any] = self.session.run(names, self._real_feed(feed), options)
        return results

    def submit(self, names: Sequence[str], feed: Mapping[str, Any], options: RunOptions | None) -> Future[list[Any]]:
        future: Future[list[Any]] = Future()
        future.set_result(self.run(names, feed, options))
        return future

    def run_into(
        self, targets: Targets, reusable: Reusable, feed: Mapping[str, Any], options: RunOptions | None
    ) -> Delivery:
        values = self._real_feed(feed)
        # Only the first takes strings and containers, and only the second gives types that NumPy lacks.
        has_objects = not all(isinstance(value, OrtValue) or is_real(value) for value in values.values())
        run = self.session.run if has_objects else self.session.run_with_ort_values
        results = map(content_of, run(list(targets), values, options))
        wait_for_producers([*targets.values(), *reusable.values()], self._stream)
        return delivered(dict(zip(targets, results, strict=True)), targets, reusable), None

    def _real_feed(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        values = {name: value if is_real(value) else content_of(value) for name, value in feed.items()}
        wait_for_producers(values.values(), self._stream)
        for name, value in values.items():
            if isinstance(value, laneway.Tensor):
                values[name] = OrtValue(value) if value.device == "cpu" else OrtValue.ortvalue_from_numpy(value.numpy())
        return values


class OnDemand:
    """A second session of a model that Laneway runs, made when a request or a method first needs it."""

    def __init__(self, source: str | bytes, options: SessionOptions, providers: Requested, stream: int | None) -> None:
        self._source = source if isinstance(source, bytes) else str(Path(source).absolute())
        self._providers = providers
        self._stream = stream
        # The program may change its options afterwards, for another session.
        self._entries = getattr(options, "_entries", {}) | {_keys.WRITE_CONTEXT: "0"}
        self._attributes = {name: getattr(options, name) for name in _CARRIED}
        if folder := entry(options, _keys.WEIGHTS_FOLDER):
            self._entries[_keys.WEIGHTS_FOLDER] = str(Path(folder).absolute())
        self._made_at = time.time_ns()
        self._lock = threading.Lock()  # guards _backend
        self._backend: OnOrtModule | None = None

    def get(self) -> OnOrtModule:
        """Raises UnsupportedError where there can be none."""
        with self._lock:
            self._backend = self._backend or self._open()
            return self._backend

    @functools.cached_property
    def overridable_initializers(self) -> list[NodeArg]:
        with contextlib.suppress(laneway.UnsupportedError, *ORT_ERRORS):
            self._check()
            # This reads the graph, and prepares nothing.
            source, read = self._source, _real.package.capi._pybind_state.InferenceSession
            return list(
                map(copied, read(self._options(), source, isinstance(source, str), False).overridable_initializers)
            )
        return []

    def may_override(self, name: str) -> bool:
        return any(port.name == name for port in self.overridable_initializers)

    def output_ranks(self, feed: Mapping[str, Any]) -> dict[str, int]:
        """Empty if the request fails. It keeps no session."""
        with contextlib.suppress(laneway.UnsupportedError, RuntimeError, ValueError, *ORT_ERRORS):
            backend = self._backend or self._open()
            names = [port.name for port in backend.outputs]
            results = zip(names, backend.run(names, feed, None), strict=True)
            return {name: result.ndim for name, result in results if isinstance(result, np.ndarray)}
        return {}

    def _open(self) -> OnOrtModule:
        self._check()
        return OnOrtModule(self._source, self._options(), self._providers, self._stream)

    def _options(self) -> SessionOptions:
        options = SessionOptions()
        for name, value in self._attributes.items():
            setattr(options, name, value)
        for key, value in self._entries.items():
            options.add_session_config_entry(key, value)
        return options

    def _check(self) -> None:
        if _real.package is None:
            raise laneway.UnsupportedError("this needs `pip install onnxruntime`")
        if self._files_have_changed():
            raise laneway.UnsupportedError("ONNX Runtime cannot load the model again, since its files have changed")

    def _files_have_changed(self) -> bool:
        model, folder = self._source, self._entries.get(_keys.WEIGHTS_FOLDER)
        if isinstance(model, str) and (not Path(model).exists() or self._is_new(Path(model))):
            return True
        if folder is None and isinstance(model, str):
            folder = Path(model).parent
        names = [os.fsencode(file.name) for file in Path(folder).glob("*") if self._is_new(file)] if folder else []
        if not names:
            return False
        # A model holds the name of each file of its weights.
        encoded = Path(model).read_bytes() if isinstance(model, str) else model
        return any(name in encoded for name in names)

    def _is_new(self, file: Path) -> bool:
        with contextlib.suppress(OSError):
            return file.is_file() and max(file.stat().st_ctime_ns, file.lstat().st_ctime_ns) > self._made_at
        return False
