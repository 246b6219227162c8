"""One of Laneway's devices, as what runs a session's model."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import laneway
from laneway.onnxruntime import _description, _keys, _options
from laneway.onnxruntime._execution import Delivery, Reusable, Targets, execute, on_host
from laneway.onnxruntime._feeds import Feeds
from laneway.onnxruntime._options import RunOptions, SessionOptions
from laneway.onnxruntime._ort_module import OnDemand, OnOrtModule
from laneway.onnxruntime._providers import CPU, CUDA, CudaOptions, Requested, full_name


class OnLaneway:
    def __init__(
        self,
        runtime: laneway.Runtime,
        source: str | bytes,
        options: SessionOptions,
        cuda: CudaOptions,
        provider_options: dict[str, str],
        real: OnDemand,
        *,
        fallback: str | None,
    ) -> None:
        self.model = model = runtime._load(
            source,
            precision=cuda.precision(runtime.device),
            deterministic=options.use_deterministic_compute,
            fallback=fallback,
            seed=_options.seed,
            external_data_folder=_options.entry(options, _keys.WEIGHTS_FOLDER) or None,
        )
        self._feeds = Feeds(model, real)
        self._stream = cuda.stream

        self.device = model.device
        # A request that overflows in fp16 is run again wide, which cannot be done on a stream.
        self._may_enqueue = self.device.startswith("cuda") and not cuda.use_fp16
        sizes = getattr(options, "_sizes", {})
        self.inputs = [_description.node_arg(info, sizes) for info in model.inputs]
        self.outputs = [_description.node_arg(info, sizes) for info in model.outputs]
        self.metadata = _description.model_metadata(model.metadata)

        kind, _, detail = self.device.partition(":")
        self.providers: Requested = {}
        if kind == "cuda" or detail == "CUDA":
            self.providers[CUDA] = cuda.report(int(detail) if kind == "cuda" else cuda.device_id)
        elif kind == "ort":
            self.providers[full_name(detail)] = provider_options
        self.providers[CPU] = {}

    def run(self, names: Sequence[str], feed: Mapping[str, Any], options: RunOptions | None) -> list[Any]:
        if self._feeds.is_plain(feed):
            results, _ = self.model._native.run(feed, None, None, None, None, _terminate_flag(options))
        else:
            results, _ = self.run_into(dict.fromkeys(names, "cpu"), {}, feed, options)
        return [results[name] for name in names]

    def submit(self, names: Sequence[str], feed: Mapping[str, Any], options: RunOptions | None) -> Future[list[Any]]:
        ordered: Future[list[Any]] = Future()

        def finish(future: Future[dict[str, Any]]) -> None:
            try:
                ordered.set_result([future.result()[name] for name in names])
            except Exception as error:
                ordered.set_exception(error)

        self.model.submit(on_host(self._feeds.adapted(feed))).add_done_callback(finish)
        return ordered

    def run_into(
        self, targets: Targets, reusable: Reusable, feed: Mapping[str, Any], options: RunOptions | None
    ) -> Delivery:
        waits = options is None or not _options.is_set(options, _keys.NO_SYNCHRONIZE)
        return execute(
            self.model,
            self._feeds.adapted(feed),
            targets,
            reusable,
            self._stream,
            _terminate_flag(options),
            may_enqueue=self._may_enqueue,
            waits=waits,
        )


Backend = OnLaneway | OnOrtModule


def _terminate_flag(options: RunOptions | None) -> Callable[[], bool] | None:
    return None if options is None else lambda: options.terminate
