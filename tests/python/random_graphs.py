"""Seeded graphs that mix layouts, reductions and products, to reach fusions that no written case thinks of."""

import math
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from operator_cases import make_model

SIZES = [1, 2, 3, 4, 5, 8, 12, 16, 33]
ROWS = "batch"


@dataclass
class Input:
    shape: list  # with ROWS for a size that each request chooses
    declared: list
    limit: int | None  # of an index; None for floats


def assert_close(outputs, expected, subject, tolerance=1e-4):
    for (name, got), wanted in zip(outputs.items(), expected, strict=True):
        assert got.shape == wanted.shape, f"{subject}, {name}"
        # A sum that cancels is only as exact as its terms, which are near 1.
        assert np.abs(got - wanted).max() <= tolerance * max(np.abs(wanted).max(), 0.1), f"{subject}, {name}"


class RandomGraph:
    """Each `grow_` method adds to the value `x`, and gives the new value's name and shape, or None if it cannot."""

    MOST_ELEMENTS = 40_000

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.initializers, self.inputs, self.values = [], [], {}, []
        self.build()
        self.outputs = [name for name, _ in self.values[1:-1] if self.chance(0.2)] + [self.values[-1][0]]

    def build(self):
        shape = [self.pick(SIZES[:-1]) for _ in range(self.pick([2, 3, 4, 4]))]
        declared = [f"n{axis}" if self.chance(0.3) else size for axis, size in enumerate(shape)]
        self.values.append((self.input(shape, declared), shape))
        self.extend(self.methods("grow_"), 12)

    def extend(self, growers, steps):
        goal = len(self.values) + steps
        while len(self.values) < goal:
            x, shape = self.values[-1] if self.chance(0.8) else self.pick(self.values)
            grown = self.pick(growers)(x, list(shape))
            if grown and math.prod(grown[1]) <= self.MOST_ELEMENTS:
                self.values.append(grown)

    def methods(self, *prefixes):
        return [getattr(self, name) for name in dir(self) if name.startswith(prefixes)]

    def model(self):
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.INT64 if given.limit else TensorProto.FLOAT, given.declared)
            for name, given in self.inputs.items()
        ]
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in self.outputs]
        return make_model(self.nodes, inputs, outputs, self.initializers)

    def feeds(self, rows=1):
        """New data at each call."""

        def draw(given):
            shape = [rows if size == ROWS else size for size in given.shape]
            if given.limit:
                return self.random.integers(-given.limit, given.limit, shape)
            return self.random.standard_normal(shape).astype(np.float32)

        return {name: draw(given) for name, given in self.inputs.items()}

    def input(self, shape, declared=None, limit=None):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = Input(list(shape), list(declared or shape), limit)
        return name

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability):
        return self.random.random() < probability

    def axes(self, shape):
        """Those that a step may work along."""
        return range(len(shape))

    def axis(self, shape):
        return self.pick(self.axes(shape))

    def constant(self, array):
        self.initializers.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def weights(self, shape, fan_in=1):
        return self.constant((self.random.standard_normal(shape) / math.sqrt(fan_in)).astype(np.float32))

    def node(self, operator, *inputs, **attributes):
        self.nodes.append(helper.make_node(operator, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def grow_activation(self, x, shape):
        return self.node(self.pick(["Relu", "Tanh", "Sigmoid", "Neg"]), x), shape

    def grow_bias(self, x, shape):
        own = [size if self.chance(0.5) else 1 for size in shape]
        return self.node(self.pick(["Add", "Mul"]), x, self.weights(own)), shape

    def grow_residual(self, x, shape):
        def fits(other):
            return len(other) == len(shape) and all(a == b or 1 in (a, b) for a, b in zip(shape, other, strict=True))

        y, other = self.pick([value for value in self.values if fits(value[1])])
        return self.node(self.pick(["Add", "Max", "Mul"]), x, y), list(np.broadcast_shapes(shape, other))

    def grow_transpose(self, x, shape):
        order = self.random.permutation(len(shape)).tolist()
        return self.node("Transpose", x, perm=order), [shape[axis] for axis in order]

    def grow_reshape(self, x, shape):
        axis = self.axis(shape)
        if len(shape) > 2 and axis > 0:
            shape[axis - 1 : axis + 1] = [shape[axis - 1] * shape[axis]]
        elif len(shape) < 5:
            factor = self.pick([factor for factor in SIZES if shape[axis] % factor == 0])
            shape[axis : axis + 1] = [shape[axis] // factor, factor]
        return self.node("Reshape", x, self.constant([*shape[:-1], -1])), shape

    def grow_slice(self, x, shape):
        axis, step = self.axis(shape), self.pick([1, 1, 2, -1])
        start, end = self.pick(range(shape[axis])), 1000 * step
        shape[axis] = len(range(shape[axis])[start:end:step])
        return self.node("Slice", x, *(self.constant([n]) for n in (start, end, axis, step))), shape

    def grow_concat(self, x, shape):
        axis = self.axis(shape)
        y, _ = self.pick([value for value in self.values if value[1] == shape])
        shape[axis] *= 2
        return self.node("Concat", x, y, axis=axis), shape

    def grow_pad(self, x, shape):
        pads = [self.pick([0, 0, 1, 2]) if axis in self.axes(shape) else 0 for axis in 2 * [*range(len(shape))]]
        padded = [size + pads[axis] + pads[axis + len(shape)] for axis, size in enumerate(shape)]
        return self.node("Pad", x, self.constant(pads), mode=self.pick(["constant", "edge"])), padded

    def grow_gather(self, x, shape):
        axis, count = self.axis(shape), self.pick(SIZES)
        indices = self.constant(self.random.integers(-shape[axis], shape[axis], count))
        shape[axis] = count
        return self.node("Gather", x, indices, axis=axis), shape

    def grow_reduction(self, x, shape):
        axes = sorted({self.axis(shape), self.axis(shape)})
        reduced = self.node(self.pick(["ReduceMean", "ReduceMax"]), x, self.constant(axes))
        if self.chance(0.6):
            return self.node("Add", x, reduced), shape
        return reduced, [1 if axis in axes else size for axis, size in enumerate(shape)]

    def grow_softmax(self, x, shape):
        return self.node("Softmax", x, axis=self.axis(shape)), shape

    def grow_scan(self, x, shape):
        return self.node("CumSum", x, self.constant(self.axis(shape))), shape

    def grow_linear(self, x, shape):
        width = self.pick(SIZES)
        return self.node("MatMul", x, self.weights([shape[-1], width], shape[-1])), [*shape[:-1], width]

    def grow_attention(self, x, shape):
        last = len(shape) - 1
        bounded = self.node("Tanh", x)
        scores = self.node("MatMul", bounded, self.node("Transpose", bounded, perm=[*range(last - 1), last, last - 1]))
        return (self.node("MatMul", self.node("Softmax", scores), x), shape) if shape[-2] <= 100 else None

    def grow_window(self, x, shape):
        if len(shape) != 4:
            return None
        size, stride = self.pick([1, 3, 3, 5]), self.pick([1, 2])
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        counts = [(length - 1) // stride + 1 for length in shape[2:]]
        if self.chance(0.3):
            return self.node(self.pick(["MaxPool", "AveragePool"]), x, **window), [*shape[:2], *counts]
        groups = self.pick([1, *(groups for groups in (1, 2, shape[1]) if shape[1] % groups == 0)])
        filters, channels = groups * self.pick([1, 4, 5]), shape[1] // groups
        weights = self.weights([filters, channels, size, size], channels * size * size)
        return self.node("Conv", x, weights, group=groups, **window), [shape[0], filters, *counts]
