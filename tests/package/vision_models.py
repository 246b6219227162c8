"""Tiny detectors and classifiers that are built by hand, and frames for them to look at."""

import numpy as np
import onnx.numpy_helper
import onnx.parser

DETECTOR_SIZE, CLASSIFIER_SIZE = (48, 64), (40, 36)
CELLS, LABELS = 48, 7


def build(graph, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
    for name, weight in weights.items():
        array = np.asarray(weight)
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(array.astype("f4") if array.dtype == "f8" else array, name)
        )
    return model.SerializeToString()


def detector(kind="yolov8", batch=1):
    """Each cell of 8 by 8 pixels has a box of its own, and a score for each colour that grows with its brightness.

    Neighbours' boxes overlap, and some pass the edge.
    """
    random = np.random.default_rng(0)
    centres = np.stack(np.meshgrid(np.arange(4, 64, 8), np.arange(4, 48, 8)), -1).reshape(CELLS, 2)
    boxes = np.hstack([centres + random.uniform(-2, 2, (CELLS, 2)), random.uniform(12, 26, (CELLS, 2))])[None]
    # No two cells of one colour tie.
    weights = {"flat": [0, 3, CELLS], "gains": random.uniform(0.9, 1, (1, 3, CELLS)), "zero": 0.0}
    start = f"""(float[{batch}, 3, 48, 64] images) => (float[{batch}, ?, ?] first SECOND) {{
        means = AveragePool<kernel_shape = [8, 8], strides = [8, 8]>(images)
        rows = Reshape(means, flat)
        scores = Mul(rows, gains)
        most = ReduceMax<axes = [1]>(scores)
        none = Mul(most, zero)
        across = Add(none, boxes)"""
    turned = "Transpose<perm = [0, 2, 1]>"
    if kind == "yolov8":
        end = "cubes = Pow(scores, three)\nfirst = Concat<axis = 1>(across, cubes)"
    elif kind == "yolov5":
        end = f"squares = Mul(scores, scores)\nall = Concat<axis = 1>(across, most, squares)\nfirst = {turned}(all)"
    else:
        start = start.replace("SECOND", f", float[{batch}, ?, ?] second")
        end = f"""other = Add(none, three)
            sharp = Mul(scores, three)
            all = Concat<axis = 1>(sharp, other)
            first = {turned}(all)
            second = {turned}(across)"""
        boxes = boxes / (DETECTOR_SIZE[::-1] * 2)
    if kind != "yolov5":
        weights["three"] = 3.0
    return build(f"detector {start.replace('SECOND', '')}\n{end}\n}}", boxes=boxes.transpose(0, 2, 1), **weights)


def classifier(batch="batch"):
    """Its logits depend on where in the crop each colour lies."""
    return build(
        f"""classifier (float[{batch}, 3, 40, 36] x) => (float[{batch}, {LABELS}] y) {{
            means = AveragePool<kernel_shape = [10, 9], strides = [10, 9]>(x)
            features = Flatten(means)
            y = MatMul(features, weights)
        }}""",
        weights=np.random.default_rng(1).normal(0, 0.15, (48, LABELS)),
    )


def frame(seed, height=135, width=240, patches=8):
    """Bright patches on dark noise."""
    random = np.random.default_rng(seed)
    pixels = random.integers(0, 90, (height, width, 3), np.uint8)
    for _ in range(patches):
        top, left = random.integers(0, [height * 0.8, width * 0.8])
        pixels[top : top + height // 4, left : left + width // 4, random.integers(3)] = random.integers(200, 256)
    return pixels
