from laneway.onnxruntime import _real
from laneway.onnxruntime._binding import IOBinding
from laneway.onnxruntime._session import InferenceSession, Session
from laneway.onnxruntime._value import OrtValue, copy_tensors

__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session", "copy_tensors"]
_real.lend_names(globals(), _real.package and _real.package.capi.onnxruntime_inference_collection)
