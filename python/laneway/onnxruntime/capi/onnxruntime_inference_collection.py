from laneway.onnxruntime._binding import IOBinding
from laneway.onnxruntime._session import InferenceSession, Session
from laneway.onnxruntime._value import OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session"]
