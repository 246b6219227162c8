"""Finds objects in a frame and classifies the crops, from pinned arrays that the GPU reads with no staging."""

import numpy as np

import laneway
import laneway.onnxruntime as ort
from examples.from_ort.models import classifier, detector

CELL = 32
OBJECTS = 4

find = ort.InferenceSession(detector())
classify = ort.InferenceSession(classifier())

# Allocate once, and decode or crop straight into them.
frame = laneway.pinned_empty((1, 3, 256, 320))
crops = laneway.pinned_empty((OBJECTS, 3, CELL, CELL))
frame[:] = np.random.default_rng(0).normal(size=frame.shape)

scores = find.run(None, {"frame": frame})[0][0, 0]
rows, columns = np.unravel_index(np.argsort(scores, axis=None)[-OBJECTS:], scores.shape)
for crop, top, left in zip(crops, rows * CELL, columns * CELL, strict=True):
    crop[:] = frame[0, :, top : top + CELL, left : left + CELL]
classes = classify.run(None, {"crops": crops})[0]

ordinary = classify.run(None, {"crops": crops.copy()})[0]
assert classify.laneway_model is not None
print(f"device: {classify.laneway_model.device}")
print(f"classes: {classes.argmax(axis=1)}")
print(f"largest difference from ordinary arrays: {np.abs(classes - ordinary).max():.2g}")
