"""The inner modules of onnxruntime from which libraries import names."""

from laneway.onnxruntime import _real
from laneway.onnxruntime.capi import _pybind_state, onnxruntime_inference_collection, onnxruntime_pybind11_state

__all__ = ["_pybind_state", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"]

if _real.package is not None:
    __path__.extend(_real.package.capi.__path__)
    _real.lend_names(globals(), _real.package.capi)
