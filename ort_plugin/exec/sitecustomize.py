"""What `laneway exec` puts on Python's path: sessions of the onnxruntime package get the plugin.

That package has ONNX Runtime linked in, so the preloaded library cannot reach it. This file does what takeover.cpp
does, in any Python, and so imports nothing of Laneway's.
"""

from __future__ import annotations

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
NVIDIA = ("TensorrtExecutionProvider", CUDA, "NvTensorRTRTXExecutionProvider")
HOST, DEVICE = "LanewayExecutionProvider", "LanewayDeviceExecutionProvider"
HAS_OWN_WEIGHTS = "laneway.exec.add_initializer"
ASKED_FOR_CPU = "the program asked for the CPU; see --cpu"

# From this release on, a plugin's provider can be asked for by its name.
FIRST_WITH_NAMES = 25


def report_left(reason: str) -> None:
    try:
        descriptor = os.open(os.environ["LANEWAY_EXEC_REPORT"], os.O_WRONLY | os.O_APPEND)
    except (KeyError, OSError):
        return
    os.write(descriptor, f"-{reason}\n".encode())
    os.close(descriptor)


def has_own_weights(options: Any) -> bool:
    try:
        return bool(options.get_session_config_entry(HAS_OWN_WEIGHTS))
    except (AttributeError, RuntimeError):
        return False


class Takeover:
    def __init__(self, ort: Any, minor: int) -> None:
        import threading

        self.ort, self.minor = ort, minor
        self.plugin = os.environ["LANEWAY_EXEC_PLUGIN"]
        self.lock = threading.Lock()  # so that the plugin is registered once

    def install(self) -> None:
        ort, collection = self.ort, self.ort.capi.onnxruntime_inference_collection
        available = list(dict.fromkeys([*NVIDIA[:2], *ort.get_available_providers()]))
        ort.get_available_providers = lambda: list(available)
        ort.get_device = lambda: "GPU"

        create = ort.InferenceSession._create_inference_session
        add_initializer = ort.SessionOptions.add_initializer
        synchronize = ort.IOBinding.synchronize_inputs

        def create_session(session: Any, providers: Any, provider_options: Any, *rest: Any) -> None:
            names, options = collection.check_and_normalize_provider_args(providers, provider_options, available)
            self.open(session, dict(zip(names, options)), lambda chosen: create(session, chosen, None, *rest))  # noqa: B905

        def note_initializer(options: Any, *arguments: Any) -> None:
            add_initializer(options, *arguments)
            if not has_own_weights(options):
                options.add_session_config_entry(HAS_OWN_WEIGHTS, "1")

        def synchronize_inputs(binding: Any) -> None:
            import ctypes

            ctypes.CDLL(self.plugin).laneway_ort_synchronize()
            synchronize(binding)

        ort.InferenceSession._create_inference_session = create_session
        ort.SessionOptions.add_initializer = note_initializer
        ort.IOBinding.synchronize_inputs = synchronize_inputs

    def devices_of(self, provider: str) -> list[Any]:
        return [device for device in self.ort.get_ep_devices() if device.ep_name == provider]

    def open(self, session: Any, providers: dict[str, dict[str, str]], create: Any) -> None:
        names = list(providers)
        wanted = [name for name in names[: names.index(CPU) if CPU in names else None] if name in NVIDIA]
        others: list[Any] = [entry for entry in providers.items() if entry[0] not in NVIDIA]
        is_wanted = wanted or "LANEWAY_EXEC_CPU" in os.environ
        if not is_wanted or has_own_weights(session._sess_options):
            report_left("the program replaces weights with AddInitializer" if is_wanted else ASKED_FOR_CPU)
            create(others or ([CPU] if providers else None))
            return

        asked = {key: value for name in reversed(wanted) for key, value in providers[name].items()}
        device, options = self.choose(asked, wants_gpu=bool(wanted))
        given = session._sess_options
        # ONNX Runtime cannot save a model with a plugin's nodes in it, so a session of its own writes the file.
        if saved_at := given and given.optimized_model_filepath:
            create([CPU])
            given.optimized_model_filepath = ""
        session._sess_options = given
        try:
            create(self.add(session, device, options))
        finally:
            if saved_at:
                given.optimized_model_filepath = saved_at
        # Libraries bind the GPU's memory where they find this name.
        if DEVICE in session._providers:
            session._providers = [CUDA, CPU]
            session._provider_options = {CUDA: {"device_id": "0", **asked}, CPU: {}}

    def add(self, session: Any, device: Any, options: dict[str, str]) -> list[Any] | None:
        """Gives the session's list of providers."""
        if self.minor >= FIRST_WITH_NAMES and device.ep_metadata == self.devices_of(device.ep_name)[0].ep_metadata:
            return [(device.ep_name, options), CPU]
        # The options cannot be copied, so they keep the provider for the program's later sessions.
        session._sess_options = session._sess_options or self.ort.SessionOptions()
        if not session._sess_options.has_providers():
            session._sess_options.add_provider_for_devices([device], options)
        return None

    def choose(self, asked: dict[str, str], *, wants_gpu: bool) -> tuple[Any, dict[str, str]]:
        """A program that asks for CUDA may bind the GPU's memory, and one that asks for the CPU the host's."""
        with self.lock:
            if not self.devices_of(HOST):
                self.ort.register_execution_provider_library("laneway", self.plugin)
        picks_gpu = os.environ.get("LANEWAY_DEVICE", "auto") in ("auto", "cuda")
        gpu = int(asked["device_id"]) if picks_gpu and asked.get("device_id", "").isdecimal() else 0

        def is_on(key: str, default: bool) -> bool:
            return asked.get(key, str(default)).lower() in ("1", "true")

        precision = "fp16" if is_on("trt_fp16_enable", False) else "default" if is_on("use_tf32", wants_gpu) else "fp32"
        options = {"precision": os.environ.get("LANEWAY_EXEC_PRECISION", precision)}
        gpus = self.devices_of(DEVICE)
        if wants_gpu and gpu < len(gpus) and "LANEWAY_EXEC_HOST_MEMORY" not in os.environ:
            return gpus[gpu], {**options, **{key: asked[key] for key in asked.keys() & {"user_compute_stream"}}}
        return self.devices_of(HOST)[0], {**options, **({"device": f"cuda:{gpu}"} if gpu else {})}


class Finder:
    """Takes onnxruntime over as soon as it has been imported."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "onnxruntime" else None
        if spec is None or spec.loader is None or "LANEWAY_EXEC_PLUGIN" not in os.environ:
            return None
        execute = spec.loader.exec_module

        def execute_and_take_over(module: Any) -> None:
            execute(module)
            major, minor = map(int, module.__version__.split(".")[:2])
            if (major, minor) >= (1, 23):
                Takeover(module, minor).install()
            else:
                report_left(f"the program has ONNX Runtime {module.__version__}, and plugins need 1.23")

        spec.loader.exec_module = execute_and_take_over  # type: ignore[method-assign]
        return spec


def run_hidden_file() -> None:
    """Python runs only the first sitecustomize on its path."""
    here = os.path.dirname(__file__)  # noqa: PTH120
    sys.path[:] = [folder for folder in sys.path if folder != here]
    spec = PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, Finder())
run_hidden_file()
