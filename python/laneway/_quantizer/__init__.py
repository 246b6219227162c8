"""`laneway.quantize`, which needs onnx and so is imported at its first call."""
