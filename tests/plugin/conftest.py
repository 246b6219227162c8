"""Fixtures for the tests of ONNX Runtime's plugin, and of `laneway exec`."""

import gc
import os

import binding
import onnxruntime as ort
import pytest
from plugin_sessions import DEVICE, HOST, PLUGIN

os.environ.setdefault("LANEWAY_CACHE_DIR", str(binding.BUILD_DIR / "kernel-cache"))


@pytest.fixture(params=["reference", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    monkeypatch.setenv("LANEWAY_DEVICE", request.param)
    monkeypatch.delenv("LANEWAY_MEMORY_BUDGET", raising=False)
    return request.param


@pytest.fixture
def runtime(device):
    """Registers the plugin, and gives the runtime that its sessions share."""
    # The drop-in may have registered it, under this name, for another device.
    if any(found.ep_name == HOST for found in ort.get_ep_devices()):
        ort.unregister_execution_provider_library("laneway")
    gc.collect()
    ort.register_execution_provider_library("laneway", str(PLUGIN))
    return binding.Runtime(device, shared="true")


@pytest.fixture(params=[HOST, DEVICE])
def provider(request, runtime):
    return request.param
