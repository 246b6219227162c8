"""Sessions of the real onnxruntime package, with the plugin."""

import os
import subprocess

import binding
import onnxruntime as ort
import pytest

PLUGIN = binding.BUILD_DIR / "liblaneway_ort_plugin.so"
HOST = "LanewayExecutionProvider"
DEVICE = "LanewayDeviceExecutionProvider"
COMMAND = binding.BUILD_DIR / "laneway"
ORT_MINOR = int(ort.__version__.split(".")[1])
NAMES_CUDA = pytest.mark.skipif(ORT_MINOR < 30, reason='before 1.30, the CPU package has another meaning for "cuda"')


def ep_devices(provider):
    return [device for device in ort.get_ep_devices() if device.ep_name == provider]


def session_options(provider=HOST, *, whole=False, **options):
    """With `whole`, a node that Laneway leaves is an error."""
    made = ort.SessionOptions()
    made.intra_op_num_threads = 1
    made.log_severity_level = 4
    made.add_provider_for_devices(ep_devices(provider)[:1], {key: str(value) for key, value in options.items()})
    if whole:
        made.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return made


def session(model, provider=HOST, **options):
    return ort.InferenceSession(model, session_options(provider, **options), enable_fallback=0)


def on_cpu(model):
    return ort.InferenceSession(model, providers=["CPUExecutionProvider"])


def under_exec(*words, status=0, **variables):
    """Runs `laneway exec`."""
    command = [COMMAND, "exec", *map(str, words)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, env=os.environ | variables)
    assert result.returncode == status, result.stdout + result.stderr
    return result
