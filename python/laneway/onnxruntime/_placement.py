"""Chooses what runs a model, and says so when that is not the caller's first choice."""

import laneway
from laneway._runtime import Precision
from laneway.onnxruntime import _errors, _keys, _real
from laneway.onnxruntime._backends import Backend, OnLaneway, OnOrtModule
from laneway.onnxruntime._options import SessionOptions, is_set
from laneway.onnxruntime._providers import CPU, CUDA, NVIDIA, SUFFIX, CudaOptions, Requested, forced_device
from laneway.onnxruntime._runtimes import is_engine, shared_runtime


def place(
    source: str | bytes, options: SessionOptions, providers: Requested, cuda: CudaOptions, *, may_lack_device: bool
) -> Backend:
    devices = _candidates(providers, cuda)
    may_use_cpu = not is_set(options, _keys.NO_CPU_FALLBACK)
    cause: laneway.Error | None = None  # why the first choice failed
    is_unsupported = False
    for device, in_regions in _attempts(list(devices)):
        if cause is not None and (device == "cpu" or in_regions) and not may_use_cpu:
            break
        if in_regions and not is_unsupported:
            continue
        provider_options = devices[device]
        try:
            shared = shared_runtime(device, provider_options)
            precision = _precision(shared.runtime.device, cuda)
            backend = OnLaneway(shared, source, options, cuda, precision, provider_options, in_regions=in_regions)
        except laneway.UnsupportedError as error:
            cause, is_unsupported = cause or error.with_traceback(None), True
        except laneway.DeviceUnavailableError as error:
            if cause is None and (forced_device() or not may_lack_device):
                raise _errors.translated(error) from None
            cause = cause or error.with_traceback(None)
        except laneway.Error as error:
            if cause is None or device == "cpu":
                raise _errors.translated(error) from None
        else:
            # Loading has named the operators that run in regions.
            return backend if cause is None or in_regions else _announced(backend, next(iter(devices)), cause)

    assert cause is not None
    if is_unsupported and may_use_cpu and (extension := _real.extension()) is not None:
        wanted = {CUDA: devices["ort:CUDA"]} if "ort:CUDA" in devices else {}
        last_resort = OnOrtModule(extension, source, options, wanted | {CPU: {}})
        return _announced(last_resort, next(iter(devices)), cause)
    if is_unsupported and may_use_cpu:
        cause = laneway.UnsupportedError(f"{cause}\nWith `pip install onnxruntime`, the model would run on that.")
    raise _errors.translated(cause)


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


def _precision(device: str, cuda: CudaOptions) -> Precision:
    if cuda.use_fp16 and is_engine(device):
        return "fp16"
    return "default" if cuda.use_tf32 else "fp32"


def _announced(backend: Backend, first_choice: str, cause: laneway.Error) -> Backend:
    provider = next(iter(backend.providers))
    runner = f"Laneway's engine on {backend.device}" if is_engine(backend.device) else f"ONNX Runtime's {provider}"
    problem = "cannot run it" if isinstance(cause, laneway.UnsupportedError) else "is not available"
    subject = "Laneway's engine" if first_choice == "auto" else f"the device {first_choice}"
    _errors.warn(f"this model runs on {runner}, since {subject} {problem}: {cause}")
    return backend
