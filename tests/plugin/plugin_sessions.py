"""Sessions of the real onnxruntime package, with the plugin."""

import ctypes

import binding
import onnxruntime as ort

PLUGIN = binding.BUILD_DIR / "liblaneway_ort_plugin.so"
HOST = "LanewayExecutionProvider"
DEVICE = "LanewayDeviceExecutionProvider"
ORT_MINOR = int(ort.__version__.split(".")[1])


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


def stats(device):
    """Of the runtime that the plugin's sessions share."""
    plugin = ctypes.CDLL(str(PLUGIN))
    plugin.laneway_ort_runtime.restype = ctypes.c_void_p
    figures = binding.Stats(ctypes.sizeof(binding.Stats))
    if runtime := plugin.laneway_ort_runtime(device.encode()):
        assert plugin.laneway_runtime_stats(ctypes.c_void_p(runtime), ctypes.byref(figures)) == 0
    return figures
