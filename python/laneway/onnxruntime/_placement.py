"""Chooses what runs a model, and says so when that is not the caller's first choice."""

import contextlib
from typing import Any

import laneway
from laneway.onnxruntime import _errors, _keys, _options, _real
from laneway.onnxruntime._backend import Backend, OnLaneway
from laneway.onnxruntime._options import SessionOptions, is_set
from laneway.onnxruntime._ort_module import OnDemand, OnOrtModule
from laneway.onnxruntime._plugin import PLUGIN, register_plugin
from laneway.onnxruntime._providers import (
    CPU,
    NVIDIA,
    SUFFIX,
    CudaOptions,
    Requested,
    forced_device,
    full_name,
    is_engine,
)


class Placement:
    """`keywords` are for ONNX Runtime's own sessions."""

    def __init__(self, source: str | bytes, options: SessionOptions, providers: Requested, **keywords: Any) -> None:
        self._source, self._options, self._keywords = source, options, keywords
        self._cuda = CudaOptions.of(providers)
        self._devices = _candidates(providers, self._cuda)
        self._first_choice = next(iter(self._devices))
        self._has_own_providers = not providers and options.has_providers()
        self._ort_providers = {
            full_name(device.removeprefix("ort:")): given
            for device, given in self._devices.items()
            if device.startswith("ort:") and not self._has_own_providers
        }
        self.may_use_cpu = not is_set(options, _keys.NO_CPU_FALLBACK)
        self.real = OnDemand(source, options, self._ort_providers, self._cuda.stream)

    def open(self, *, may_lack_device: bool) -> Backend:
        if _real.package is not None and (option := self._ort_only_option()):
            backend = self._on_ort_module()
            cause = laneway.UnsupportedError(f"only ONNX Runtime honours {option}")
            return backend if self._first_choice == "cpu" else self._announced(backend, cause)
        found = self._first_that_loads(may_lack_device)
        if isinstance(found, OnLaneway):
            self._finish(found)
        return found

    def _ort_only_option(self) -> str | None:
        if self._has_own_providers:
            return "the providers of SessionOptions"
        return "enable_profiling" if self._options.enable_profiling else _options.ort_only_call(self._options)

    def _first_that_loads(self, may_lack_device: bool) -> Backend:
        cause: laneway.Error | None = None  # why the first choice failed
        is_refused = False
        for device, in_regions in _attempts(list(self._devices)):
            if cause is not None and (device == "cpu" or in_regions) and not self.may_use_cpu:
                break
            if in_regions and not is_refused:
                continue
            try:
                backend = self._on_device(device, in_regions)
            except (laneway.UnsupportedError, laneway.InvalidModelError) as error:
                # ONNX Runtime has the last word on what is invalid, and also reads a format of its own.
                cause, is_refused = cause or error.with_traceback(None), True
            except laneway.DeviceUnavailableError as error:
                if cause is None and (forced_device() or not may_lack_device):
                    raise _errors.translated(error) from None
                cause = cause or error.with_traceback(None)
            except laneway.Error as error:
                if cause is None or device == "cpu":
                    raise _errors.translated(error) from None
            else:
                # Loading has named the operators that run in regions.
                return backend if cause is None or in_regions else self._announced(backend, cause)

        assert cause is not None
        if is_refused and self.may_use_cpu and _real.package is not None:
            return self._announced(self._with_plugin() or self._on_ort_module(), cause)
        if isinstance(cause, laneway.UnsupportedError) and self.may_use_cpu:
            cause = laneway.UnsupportedError(f"{cause}\nWith `pip install onnxruntime`, the model would run on that.")
        raise _errors.translated(cause)

    def _on_device(self, device: str, in_regions: bool) -> Backend:
        given = self._devices[device]
        runtime = laneway.Runtime(
            device, provider_options=given, shared=True, memory_share=self._cuda.memory_limit or 0
        )
        fallback = None if in_regions else "late" if self.may_use_cpu else "off"
        return OnLaneway(runtime, self._source, self._options, self._cuda, given, self.real, fallback=fallback)

    def _on_ort_module(self) -> OnOrtModule:
        return OnOrtModule(self._source, self._options, self._ort_providers, self._cuda.stream, **self._keywords)

    def _with_plugin(self) -> OnOrtModule | None:
        """Where the whole model would go to the CPU, the engine takes what it can from inside ONNX Runtime."""
        has_others = not self._ort_providers.keys().isdisjoint(_real.package.get_available_providers())
        if has_others or not (self._first_choice == "auto" or is_engine(self._first_choice)):
            return None
        with contextlib.suppress(laneway.Error, RuntimeError, *_errors.ORT_ERRORS):
            device = laneway.Runtime(self._first_choice, shared=True).device
            if is_engine(device) and register_plugin():
                given = {
                    "device": device,
                    "precision": self._cuda.precision(device),
                    "deterministic": str(self._options.use_deterministic_compute).lower(),
                    "memory_share": str(self._cuda.memory_limit or 0),
                } | ({} if _options.seed is None else {"seed": str(_options.seed)})
                return OnOrtModule(self._source, self._options, {PLUGIN: given}, self._cuda.stream, **self._keywords)
        return None

    def _finish(self, backend: OnLaneway) -> None:
        """Has ONNX Runtime write the files that the options name, and resolve the denotations of sizes."""
        options = self._options
        writes = options.optimized_model_filepath or is_set(options, _keys.WRITE_CONTEXT)
        if _real.package is None:
            if writes or options.enable_profiling:
                _errors.warn_once("a profile or an optimised model is written only after `pip install onnxruntime`")
        elif writes or getattr(options, "_has_denotations", False):
            level = options.graph_optimization_level
            # The higher levels would tie a GPU's model to the CPU provider that optimised it.
            if int(level) > 1 and not set(backend.providers) <= set(_real.package.get_available_providers()):
                options.graph_optimization_level = _real.state.GraphOptimizationLevel.ORT_ENABLE_BASIC
            try:
                real = self._on_ort_module()
            finally:
                options.graph_optimization_level = level
            backend.inputs, backend.outputs = real.inputs, real.outputs
        if not isinstance(options, SessionOptions):
            _errors.warn_once(
                "these SessionOptions are the real package's, which do not show the initializers that were added to "
                "them; if there are any, use laneway.onnxruntime.SessionOptions"
            )

    def _announced(self, backend: Backend, cause: laneway.Error) -> Backend:
        provider = next(iter(backend.providers))
        runner = f"Laneway's engine on {backend.device}" if is_engine(backend.device) else f"ONNX Runtime's {provider}"
        problem = "is not available" if isinstance(cause, laneway.DeviceUnavailableError) else "cannot run it"
        subject = "Laneway's engine" if self._first_choice == "auto" else f"the device {self._first_choice}"
        _errors.warn(f"this model runs on {runner}, since {subject} {problem}: {cause}")
        return backend


def _candidates(providers: Requested, cuda: CudaOptions) -> dict[str, dict[str, str]]:
    """Devices in order of preference, each with the options of its ONNX Runtime provider."""
    gpu = f"cuda:{cuda.device_id}"
    devices: dict[str, dict[str, str]] = {}
    if forced := forced_device():
        devices[gpu if forced == "cuda" or (forced == "auto" and cuda.device_id) else forced] = {}
    elif not providers:
        devices["auto"] = {}
    else:
        for name, options in providers.items():
            if name == CPU:
                break
            devices.setdefault(*((gpu, {}) if name in NVIDIA else (f"ort:{name.removesuffix(SUFFIX)}", options)))

    for device in list(devices):
        if device.startswith(("cuda", "auto", "ort:CUDA")):
            ordinal = device.removeprefix("cuda:") if device.startswith("cuda:") else str(cuda.device_id)
            limit = {} if cuda.memory_limit is None else {"gpu_mem_limit": str(cuda.memory_limit)}
            devices["ort:CUDA"] = {"device_id": ordinal} | limit
    return devices | {"cpu": {}}


def _attempts(devices: list[str]) -> list[tuple[str, bool]]:
    """ORT's CUDA provider may have the operators that the engine lacks. If not, only they go to the CPU."""
    engines = [device for device in devices if device == "auto" or is_engine(device)]
    return (
        [(device, False) for device in devices if device != "cpu"]
        + [(device, True) for device in engines]
        + [("cpu", False)]
    )
