"""Random graphs with a batch axis. Some keep their rows apart, and others mix them in every way that we know of."""

import math

import numpy as np
from onnx import TensorProto
from random_graphs import ROWS, SIZES, RandomGraph

END = 1 << 40


class IndependentRows(RandomGraph):
    """A shape has 1 for the free batch size. Between steps that axis is the first; a detour moves or folds it."""

    MOST_ELEMENTS = 2_000
    batch = ROWS
    batch_axis = 0

    def build(self):
        self.start()
        self.extend(self.methods("grow_", "detour_"), 7)

    def start(self):
        shape = [1, *(self.pick(SIZES[:-2]) for _ in range(self.pick([1, 2, 2, 3, 3])))]
        declared = [f"n{axis}" if self.chance(0.2) else size for axis, size in enumerate(shape)]
        self.values.append((self.input([self.batch, *shape[1:]], [self.batch, *declared[1:]]), shape))

    def axes(self, shape):
        return [axis for axis in range(len(shape)) if axis != self.batch_axis]

    def reshape(self, x, shape):
        return self.node("Reshape", x, self.constant(shape))

    def slice(self, x, start, end, axis=0, step=1):
        return self.node("Slice", x, *(self.constant([n]) for n in (start, end, axis, step)))

    def row_count(self):
        return self.node("Shape", "x0", start=0, end=1)

    def steps_around(self, x, shape, batch_axis):
        """A few steps that leave `batch_axis` where it is."""
        names = ["activation", "bias", "residual", "slice", "concat", "pad", "gather", "reduction", "softmax", "scan"]
        names += ["linear"] * 3 if batch_axis < len(shape) - 1 else []
        outer, self.values, self.batch_axis = self.values, [(x, shape)], batch_axis
        self.extend([getattr(self, f"grow_{name}") for name in names], self.pick([1, 2]))
        result, self.values, self.batch_axis = self.values[-1], outer, 0
        return result

    def grow_transpose(self, x, shape):
        order = [0, *self.random.permutation(self.axes(shape)).tolist()]
        return self.node("Transpose", x, perm=order), [shape[axis] for axis in order]

    def grow_reshape(self, x, shape):
        elements = math.prod(shape)
        factor = self.pick([factor for factor in SIZES if elements % factor == 0])
        row = self.pick([[elements], [elements // factor, factor], [factor, 1, elements // factor]])
        if self.chance(0.5):
            return self.reshape(x, [self.pick([0, -1]), *row]), [1, *row]
        return self.node("Reshape", x, self.node("Concat", self.row_count(), self.constant(row), axis=0)), [1, *row]

    def grow_attention(self, x, shape):
        return super().grow_attention(x, shape) if len(shape) > 2 else None

    def grow_heads(self, x, shape):
        """As exporters write it, with a mask and a head size that the fused kernel takes."""
        if len(shape) != 3 or shape[1] > 33:
            return None

        def heads(order):
            projected = self.node("MatMul", self.node("Tanh", x), self.weights([shape[2], 16], shape[2]))
            return self.node("Transpose", self.reshape(projected, [0, 0, 2, 8]), perm=order)

        scores = self.node("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1]))
        masked = self.node("Add", scores, self.input([self.batch, 1, 1, shape[1]]))
        mixed = self.node("MatMul", self.node("Softmax", masked), heads([0, 2, 1, 3]))
        return self.reshape(self.node("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, 16]), [1, shape[1], 16]

    def grow_embedding(self, x, shape):
        ids = self.input([self.batch, *shape[1:-1]], limit=9)
        return self.node("Add", x, self.node("Gather", self.weights([9, shape[-1]]), ids)), shape

    def grow_choice(self, x, shape):
        axis = self.axis(shape)
        limit, shape[axis] = shape[axis], self.pick(SIZES[:4])
        return self.node("GatherElements", x, self.input([self.batch, *shape[1:]], limit=limit), axis=axis), shape

    def grow_shared_input(self, x, shape):
        if self.chance(0.3):
            return self.node("MatMul", x, self.input([shape[-1], 2])), [*shape[:-1], 2]
        return self.node(self.pick(["Add", "Mul"]), x, self.input(self.pick([[], [1], shape[-1:]]))), shape

    def detour_move(self, x, shape):
        order = self.random.permutation(len(shape)).tolist()
        x, shape = self.steps_around(self.node("Transpose", x, perm=order), [shape[a] for a in order], order.index(0))
        back = np.argsort(order).tolist()
        return self.node("Transpose", x, perm=back), [shape[axis] for axis in back]

    def detour_fold(self, x, shape):
        if len(shape) < 3:
            return None
        x, (_, *rest) = self.steps_around(self.reshape(x, [-1, *shape[2:]]), [1, *shape[2:]], 0)
        return self.reshape(x, [-1, shape[1], *rest]), [1, shape[1], *rest]

    def detour_time_major(self, x, shape):
        """The batch axis is the faster part of a folded one."""
        if len(shape) != 3:
            return None
        folded = self.reshape(self.node("Transpose", x, perm=[1, 0, 2]), [-1, shape[2]])
        x, (_, width) = self.steps_around(folded, [1, shape[2]], 0)
        return self.node("Transpose", self.reshape(x, [shape[1], -1, width]), perm=[1, 0, 2]), [1, shape[1], width]


class MixedRows(IndependentRows):
    """One step among harmless ones makes a row depend on the others, on their number or on its own place."""

    def build(self):
        self.start()
        harmless = self.methods("grow_", "detour_")
        self.extend(harmless, self.pick(range(4)))
        x, shape = self.values[-1]
        if self.chance(0.25):
            self.values.append((self.pick(self.methods("end_"))(x, shape), None))
        else:
            self.values.append((self.pick(self.methods("mix_"))(x, shape), shape))
            self.extend(harmless, self.pick(range(4)))

    def column(self, x, shape):
        return self.reshape(self.node("Cast", x, to=TensorProto.FLOAT), [-1] + [1] * (len(shape) - 1))

    def row_numbers(self):
        return self.node("Range", self.constant(0), self.node("Squeeze", self.row_count()), self.constant(1))

    def mix_softmax(self, x, _):
        return self.node(self.pick(["Softmax", "LogSoftmax"]), x, axis=0)

    def mix_reduction(self, x, shape):
        axes = self.constant(self.pick([[0], [0, self.axis(shape)]]))
        return self.node("Add", x, self.node(self.pick(["ReduceMean", "ReduceMax", "ReduceSum"]), x, axes))

    def mix_scale(self, x, _):
        largest = self.node("ReduceMax", self.node("Abs", x), keepdims=0)
        return self.node("Div", x, self.node("Add", largest, self.constant(np.float32(0.5))))

    def mix_scan(self, x, _):
        return self.node("CumSum", x, self.constant(0), reverse=self.pick([0, 1]), exclusive=self.pick([0, 1]))

    def mix_flip(self, x, _):
        return self.slice(x, -1, -END, step=-1)

    def mix_roll(self, x, _):
        return self.node("Concat", self.slice(x, -1, END), self.slice(x, 0, -1), axis=0)

    def mix_shift(self, x, shape):
        padded = self.node("Pad", x, self.constant([1] + [0] * (2 * len(shape) - 1)))
        return self.node("Add", x, self.slice(padded, 0, -1))

    def mix_one_row(self, x, _):
        return self.node("Add", x, self.node("Gather", x, self.constant(self.pick([0, -1, [0]]))))

    def mix_chosen_rows(self, x, _):
        return self.node("Gather", x, self.input([self.batch], limit=1))

    def mix_product(self, x, shape):
        rows = self.node("Tanh", self.node("Flatten", x))
        scores = self.node("MatMul", rows, self.node("Transpose", rows))
        scores = self.node("Softmax", scores) if self.chance(0.5) else scores
        return self.reshape(self.node("MatMul", scores, rows), [-1, *shape[1:]])

    def mix_row_count(self, x, shape):
        return self.node("Div", x, self.column(self.row_count(), shape))

    def mix_row_number(self, x, shape):
        return self.node("Add", x, self.column(self.row_numbers(), shape))

    def mix_table_by_row(self, x, shape):
        table = self.weights([64, *shape[1:]])
        if self.chance(0.5):
            return self.node("Add", x, self.node("Gather", table, self.row_numbers()))
        return self.node("Add", x, self.node("Slice", table, self.constant([0]), self.row_count()))

    def mix_triangle(self, x, shape):
        return self.reshape(self.node("Trilu", self.node("Flatten", x)), [-1, *shape[1:]])

    def mix_scramble(self, x, shape):
        """A reshape where a transpose was due."""
        columns = self.reshape(x, [math.prod(shape), -1])
        mixed = self.node("Transpose", columns) if self.chance(0.5) else self.node("Softmax", columns, axis=0)
        return self.reshape(mixed, [-1, *shape[1:]])

    def mix_window(self, x, shape):
        image = self.reshape(x, [1, 1, -1, math.prod(shape)])
        window = {"kernel_shape": [3, 1], "pads": [1, 0, 1, 0]}
        filters = [self.weights([1, 1, 3, 1])] if self.chance(0.5) else []
        return self.reshape(self.node("Conv" if filters else "MaxPool", image, *filters, **window), [-1, *shape[1:]])

    def end_transposed(self, x, _):
        return self.node("Transpose", x)

    def end_folded(self, x, shape):
        return self.reshape(x, self.pick([[-1], [-1, shape[-1]], [1, -1]]))

    def end_reduced(self, x, _):
        return self.node("ReduceMean", x, self.constant([0]), keepdims=self.pick([0, 1]))

    def end_some_rows(self, x, _):
        return self.slice(x, 0, self.pick([1, 2, END]), step=self.pick([1, 2]))

    def end_doubled(self, x, _):
        return self.node("Concat", x, self.node("Neg", x), axis=0)

    def end_shape(self, x, _):
        return self.node("Cast", self.node("Shape", x), to=TensorProto.FLOAT)

    def end_constant(self, _, shape):
        return self.node("Identity", self.weights(shape))


class OneRow(MixedRows):
    """As exported with the batch size fixed at 1."""

    batch = 1
