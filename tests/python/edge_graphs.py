"""Seeded graphs of any element type and opset, on empty and single-element tensors, ties, NaN, infinity and integers
near their limits.

A graph is evaluated node by node as it grows, and a node that ONNX Runtime refuses is dropped. Where ONNX Runtime
departs from the specification, ONNX's reference evaluator gives the value instead.
"""

from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from operator_cases import declare, make_model, run_oracle

SIZES = [0, 1, 1, 2, 2, 3, 3, 4, 5, 6, 8]
TYPES = ["float32"] * 6 + ["int32"] * 3 + ["int64"] * 3 + ["float16", "float64", "int8", "uint8", "uint32", "bool"]
OPSETS = [6, 7, 8, 9, 10, 11, 12, 13, 13, 14, 16, 17, 18, 18, 19, 20, 21, 22]
TOLERANCES = {"float16": 4e-3, "float32": 1e-4, "float64": 1e-6}
MICROSOFT = "com.microsoft."


@dataclass
class Value:
    name: str
    array: np.ndarray
    is_exact: bool = True  # every correct implementation has these very numbers, so more can be computed from them

    @property
    def shape(self):
        return list(self.array.shape)

    @property
    def is_float(self):
        return self.array.dtype.kind == "f"

    @property
    def has_nan(self):
        return bool(np.isnan(self.array).any())


class NoResultError(Exception):
    """The node has no defined result."""


def need(condition):
    if not condition:
        raise NoResultError


def has_few_digits(array):
    """Whether sums and products of a few such numbers need no rounding, even in float16."""
    finite = array[np.isfinite(array)].astype(np.float64)
    return bool((np.abs(finite) <= 64).all() and (finite * 8 % 1 == 0).all())


class EdgeGraph:
    """Each `grow_` method adds nodes that read the value `x`, and gives the last one's value."""

    MOST_ELEMENTS = 2000

    def __init__(self, seed, steps=8):
        self.random = np.random.default_rng(seed)
        self.opset = self.pick(OPSETS)
        self.falls_back = self.opset < 7
        self.free_share = self.pick([0, 0.5, 1])
        self.nodes, self.initializers, self.inputs, self.feeds = [], [], [], {}
        self.values = [self.input(self.data(self.draw_shape(), self.pick(TYPES)))]
        growers = [getattr(self, name) for name in dir(self) if name.startswith("grow_")]
        for _ in range(5 * steps):
            usable = [value for value in self.values if value.is_exact]
            self.attempt(self.pick(growers), usable[-1] if self.chance(0.6) else self.pick(usable))
            if len(self.values) > steps:
                break
        read = {name for node in self.nodes for name in node.input}
        self.outputs = [value for value in self.values if value.name not in read or self.chance(0.2)]
        if self.chance(0.15):
            self.outputs.append(self.pick(self.outputs))
        self.untyped = {value.name for value in self.outputs if value.name not in self.feeds and self.chance(0.1)}

    def attempt(self, grow, x):
        lists = (self.nodes, self.initializers, self.inputs, self.values)
        lengths = [len(items) for items in lists]
        try:
            grown = grow(x)
            need(grown.array.size <= self.MOST_ELEMENTS and grown.array.ndim <= 5)
            self.values.append(grown)
        except NoResultError:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            self.feeds = {port.name: self.feeds[port.name] for port in self.inputs}

    def model(self):
        def port(value):
            if value.name in self.untyped:
                return helper.make_empty_tensor_value_info(value.name)
            return helper.make_tensor_value_info(value.name, helper.np_dtype_to_tensor_dtype(value.array.dtype), None)

        return make_model(self.nodes, self.inputs, [port(v) for v in self.outputs], self.initializers, self.opset)

    def assert_agrees(self, outputs, subject):
        for value in self.outputs:
            got, wanted, where = outputs[value.name], value.array, f"{subject}, {value.name}"
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), where
            if value.is_exact:
                np.testing.assert_array_equal(got, wanted, where)
            else:
                tolerance = TOLERANCES[wanted.dtype.name]
                np.testing.assert_allclose(got, wanted, tolerance, tolerance, err_msg=where)

    # Drawing

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability):
        return bool(self.random.random() < probability)

    def flag(self):
        return self.pick([0, 1])

    def draw_shape(self):
        return [self.pick(SIZES) for _ in range(self.pick([0, 1, 1, 2, 2, 3, 3, 4]))]

    def axis(self, x):
        need(x.shape)
        return self.pick(range(-len(x.shape) if self.opset >= 11 else 0, len(x.shape)))

    def data(self, shape, dtype):
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return np.asarray(self.random.random(shape) < 0.5)
        if dtype.kind == "f":
            usual, rare = self.random.integers(-6, 7, shape) / 2, [np.nan, np.inf, -np.inf, -0.0]
        else:
            limits = np.iinfo(dtype)
            usual = self.random.integers(max(limits.min, -4), 6, shape)
            rare = [limits.min, limits.min + 1, limits.max, limits.max - 1, limits.max // 2 + 1, limits.max // 3]
        is_rare = self.random.random(shape) < self.pick([0, 0, 0.1, 0.5])
        return np.where(is_rare, self.random.choice(np.array(rare, dtype), shape), np.asarray(usual).astype(dtype))

    def input(self, array):
        name = f"x{len(self.inputs)}"
        shape = [f"{name}_{axis}" if self.chance(self.free_share) else size for axis, size in enumerate(array.shape)]
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape))
        self.feeds[name] = array
        return Value(name, array)

    def constant(self, values, dtype=None):
        array = np.asarray(values, dtype)
        self.initializers.append(numpy_helper.from_array(array, f"c{len(self.initializers)}"))
        return Value(self.initializers[-1].name, array)

    def operand(self, array):
        return self.input(array) if self.chance(0.5) else self.constant(array)

    def partner(self, x, dtype=None):
        """A value that broadcasts with `x`."""
        dtype = dtype or x.array.dtype
        alike = [v for v in self.values if v.is_exact and v.array.dtype == dtype and v.shape == x.shape]
        if alike and self.chance(0.3):
            return self.pick(alike)
        shape = [size if self.chance(0.7) else self.pick([1, 1, size if size != 1 else 3]) for size in x.shape]
        return self.operand(self.data(shape[self.pick(range(len(shape) + 1)) :], dtype))

    def steering(self, numbers):
        """An int64 vector that is a constant, an input, or computed from the sizes of an input."""
        array = np.array(numbers, np.int64)
        if self.chance(0.15):
            return self.input(array)
        if self.opset < 7 or not 0 < len(array) <= 4 or min(numbers) < -3 or max(numbers) > 8 or self.chance(0.7):
            return self.constant(array)
        offset = self.pick([0, 1]) + max(-min(numbers), 0)
        sizes = self.node("Shape", self.input(np.zeros(array + offset, np.float32)))
        return self.node("Sub", sizes, self.constant(offset)) if offset else sizes

    # Evaluating

    def node(self, operator, *operands, outputs=1, rounds=False, by_specification=False, **attributes):
        """With `rounds`, even a float result of few digits may be approximate."""
        domain, _, op_type = operator.rpartition(".")
        # Of two int64 with equal high halves, ONNX Runtime compares the low halves as if they were signed.
        compares_int64 = op_type in ("Min", "Max", "Clip") and operands[0].array.dtype == np.int64
        by_specification = (by_specification or compares_int64) and not self.falls_back
        names = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
        node = helper.make_node(op_type, [x.name for x in operands], names, domain=domain, **attributes)
        feeds = {x.name: x.array for x in operands}
        results = [helper.make_empty_tensor_value_info(name) for name in names]
        model = make_model([node], [declare(*feed) for feed in feeds.items()], results, opset=self.opset)
        try:
            # ONNX Runtime must have the operator for these types. Ones keep it from trapping on the least integer / -1.
            tame = by_specification and op_type in ("Div", "Mod")
            arrays = run_oracle(model, {name: np.ones_like(x) for name, x in feeds.items()} if tame else feeds)
            if by_specification:
                with np.errstate(all="ignore"):
                    specified = ReferenceEvaluator(model).run(None, feeds)
                arrays = [np.asarray(y).astype(own.dtype) for y, own in zip(specified, arrays, strict=True)]
        except Exception as error:
            raise NoResultError from error
        self.nodes.append(node)
        exact = [y.dtype.kind != "f" or (not rounds and has_few_digits(y)) for y in arrays]
        *others, last = map(Value, names, arrays, exact)
        self.values.extend(others)
        return last

    def moved(self, operator, x, moved_in, steering, **attributes):
        """For an operator whose attributes `steering` became inputs in the opset `moved_in`."""
        if self.opset < moved_in:
            need(all(steering.values()))
            return self.node(operator, x, **steering, **attributes)
        return self.node(operator, x, *map(self.steering, steering.values()), **attributes)

    def cast(self, x, dtype):
        return self.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    # Arithmetic

    def grow_unary(self, x):
        operator = self.pick(["Abs", "Neg", "Relu", "Floor", "Ceil", "Round", "Not", "BitwiseNot", "IsNaN", "IsInf"])
        return self.node(operator, x)

    def grow_function(self, x):
        functions = [
            "Exp",
            "Log",
            "Sqrt",
            "Reciprocal",
            "Tanh",
            "Sigmoid",
            "Erf",
            "Softplus",
            "Softsign",
            "Elu",
            "Selu",
        ]
        functions += ["LeakyRelu", "HardSigmoid", "HardSwish", "Mish", "Gelu", "Celu", "ThresholdedRelu", "Sign"]
        functions += [MICROSOFT + name for name in ["Gelu", "FastGelu", "QuickGelu"]]
        need(x.is_float)
        return self.node(self.pick(functions), x, rounds=True)

    def grow_binary(self, x):
        operators = ["Add", "Sub", "Mul", "Min", "Max", "Equal", "Less", "GreaterOrEqual", "And", "Xor", "BitwiseXor"]
        operator, y = self.pick(operators), self.partner(x)
        return self.node(operator, *((x, y) if self.flag() else (y, x)))

    def grow_division(self, x):
        y = self.partner(x)
        if x.is_float:
            # The sign of a zero that a minimum or a sum gives is not defined.
            need(y.name[0] != "v" or y.array.all())
            return self.node("Div", x, y) if self.flag() else self.node("Mod", x, y, fmod=1)
        need(y.array.all())
        # ONNX Runtime takes fmod of integers in double.
        operator, attributes = self.pick([("Div", {}), ("Mod", {}), ("Mod", {"fmod": 1})])
        return self.node(operator, x, y, by_specification=True, **attributes)

    def grow_power(self, x):
        need(x.is_float and (x.name[0] != "v" or x.array.all()))
        exponent = np.array(self.pick([0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.5]), x.array.dtype)
        return self.node("Pow", x, self.operand(exponent), rounds=True)

    def grow_cast(self, x):
        dtype = np.dtype(self.pick(TYPES))
        # A float that an integer type cannot hold has no defined result.
        need(
            not x.is_float
            or dtype.kind in "fb"
            or (np.isfinite(x.array) & ((x.array >= 0) | (dtype.kind == "i"))).all()
        )
        return self.cast(x, dtype)

    def grow_where(self, x):
        return self.node("Where", self.partner(x, "bool"), x, self.partner(x))

    def grow_clip(self, x):
        bounds = [self.pick([-1, 0, 2]), self.pick([1, 3])][: self.pick([1, 2])]
        if self.opset < 11:
            return self.node("Clip", x, **dict(zip(["min", "max"], map(float, bounds), strict=False)))
        return self.node("Clip", x, *(self.operand(np.array(bound).astype(x.array.dtype)) for bound in bounds))

    def grow_positions(self, x):
        """Arithmetic on sizes and positions, which the engine folds."""
        dtype = self.pick([np.int32, np.int64])
        y = self.cast(self.node(self.pick(["Shape", "Size"]), x), dtype)
        if not y.shape and self.chance(0.8):
            y = self.node("Range", self.constant(self.pick([0, -2]), dtype), y, self.constant(1, dtype))
        first = y
        for _ in range(self.pick(range(1, 7))):
            operator = self.pick(["Add", "Sub", "Mul", "Mul", "Mul", "Div", "Mod", "Max"])
            number = self.pick([2, 7, -3, 65537, 1103515245, -1640531535, 2**31 - 1, -(2**31)])
            other = (
                self.pick([y, first]) if operator in ("Mul", "Add") and self.flag() else self.constant(number, dtype)
            )
            y = self.node(operator, y, other, by_specification=operator in ("Div", "Mod"))
        return self.pick([lambda: y, lambda: self.cast(y, self.pick(TYPES)), lambda: self.node("Less", y, first)])()

    # Layout

    def grow_reshape(self, x):
        shape = self.pick([x.shape[::-1], [x.array.size], [1, *x.shape], [*x.shape[:1], -1], [-1, *x.shape[-1:]]])
        shape = [0 if x.shape[i : i + 1] == [size] and self.chance(0.4) else size for i, size in enumerate(shape)]
        # The specification forbids a size of 0 beside a -1.
        literal = {"allowzero": 1} if x.array.size == 0 and -1 not in shape and self.chance(0.8) else {}
        return self.node("Reshape", x, self.steering(shape), **literal)

    def grow_axes(self, x):
        axis = self.axis(x)
        if x.shape[axis] == 1 or self.flag():
            return self.moved("Squeeze" if x.shape[axis] == 1 else "Unsqueeze", x, 13, {"axes": [axis]})
        return self.node("Flatten", x, axis=axis)

    def grow_transpose(self, x):
        need(x.shape)
        return self.node("Transpose", x, perm=self.random.permutation(len(x.shape)).tolist())

    def grow_repeat(self, x):
        if self.flag():
            return self.node("Tile", x, self.steering([self.pick([0, 1, 1, 2, 2]) for _ in x.shape]))
        shape = [self.pick(SIZES) if size == 1 else self.pick([1, size]) for size in [1, *x.shape]]
        return self.node("Expand", x, self.steering(shape))

    def grow_slice(self, x):
        bounds = [*range(-4, 6), 99, -99, -(2**31), -(2**63)]
        step = self.pick([1, 1, 2, -1, -3, 2**40]) if self.opset >= 10 else 1
        # With a negative step, ONNX Runtime reads the largest integer as the front, and exporters rely on that.
        steering = {"starts": [self.pick([0, *bounds])], "ends": [self.pick([*bounds, *[2**31 - 1, 2**63 - 1] * 3])]}
        return self.moved(
            "Slice", x, 10, {**steering, "axes": [self.axis(x)], **({"steps": [step]} if step != 1 else {})}
        )

    def grow_split(self, x):
        axis = self.axis(x)
        first = self.pick(range(x.shape[axis] + 1))
        return self.moved("Split", x, 13, {"split": [first, x.shape[axis] - first]}, axis=axis, outputs=2)

    def grow_concat(self, x):
        axis, shape = self.axis(x), x.shape
        shape[axis] = self.pick(SIZES)
        parts = [x, self.operand(self.data(shape, x.array.dtype)), x][self.flag() : 2 + self.flag()]
        return self.node("Concat", *parts, axis=axis)

    def grow_pad(self, x):
        mode = self.pick(["constant", "constant", "edge", "reflect"])
        pads = [self.pick([0, 0, 1, 2, -1] if mode == "constant" else [0, 1]) for _ in 2 * x.shape]
        return self.moved("Pad", x, 11, {"pads": pads}, mode=mode)

    def grow_triangle(self, x):
        return self.node("Trilu", x, self.operand(self.data([], np.int64)), upper=self.flag())

    # Indexing and ordering

    def indices(self, shape, extent):
        need(extent > 0 or 0 in shape)
        low = -extent if self.opset >= 11 else 0
        return self.operand(np.asarray(self.random.integers(low, max(extent, 1), shape), np.int64))

    def grow_gather(self, x):
        axis, shape = self.axis(x), x.shape
        if self.flag():
            return self.node("Gather", x, self.indices(self.draw_shape()[:2], shape[axis]), axis=axis)
        if self.flag():
            return self.node("GatherND", x, self.indices([self.pick(SIZES), 1], shape[0]))
        shape[axis] = self.pick(SIZES)
        return self.node("GatherElements", x, self.indices(shape, x.shape[axis]), axis=axis)

    def grow_scatter(self, x):
        axis, shape = self.axis(x), x.shape
        shape[axis] = self.pick(SIZES)
        indices, updates = self.indices(shape, x.shape[axis]), self.operand(self.data(shape, x.array.dtype))
        reduction = self.pick(["add", "mul", "min", "max"])
        # The specification does not say what becomes of NaN in a minimum or maximum.
        need(reduction in ("add", "mul") or not (x.has_nan or updates.has_nan))
        attributes = {"reduction": reduction} if self.opset >= 18 else {}
        return self.node(
            "ScatterElements" if self.opset >= 11 else "Scatter", x, indices, updates, axis=axis, **attributes
        )

    def grow_top(self, x):
        axis = self.axis(x)
        # Nothing defines the order of NaN, and ONNX Runtime traps on a tensor without rows.
        need(x.array.size > 0 and not x.has_nan)
        k = self.pick(range(x.shape[axis] + 1))
        if self.opset < 10:
            return self.node("TopK", x, k=k, axis=axis, outputs=2)
        way = {"largest": self.flag()} if self.opset >= 11 else {}
        return self.node("TopK", x, self.steering([k]), axis=axis, outputs=2, **way)

    def grow_selection(self, x):
        operator = self.pick(["NonZero", "Compress", "Unique"])
        if operator == "Compress":
            axis = self.axis(x)
            return self.node(operator, x, self.operand(self.data([x.shape[axis]], bool)), axis=axis)
        # ONNX Runtime's Unique takes NaN to equal every number.
        need(operator == "NonZero" or not x.has_nan)
        return (
            self.node(operator, x) if operator == "NonZero" else self.node(operator, x, sorted=self.flag(), outputs=4)
        )

    # Reductions and products

    def grow_reduction(self, x):
        name = self.pick(["Sum", "Prod", "Max", "Min", "L1", "SumSquare", *(["Mean", "L2", "LogSumExp"] * x.is_float)])
        # ONNX Runtime takes sums and products of integers in double, and its extremes skip a NaN that is not first.
        by_specification = x.array.size > 0 and (not x.is_float or name in ("Max", "Min"))
        need(name != "Prod" or not x.is_float or x.array.size <= 16)
        steering = {"axes": sorted({self.axis(x) % len(x.shape) for _ in range(2)})}
        options = {"keepdims": self.flag(), "rounds": name in ("Mean", "L2", "LogSumExp")}
        return self.moved(
            "Reduce" + name, x, 13 if name == "Sum" else 18, steering, by_specification=by_specification, **options
        )

    def grow_position_of_extreme(self, x):
        need(x.array.size > 0)
        last = {"select_last_index": self.flag()} if self.opset >= 12 else {}
        # ONNX Runtime skips a NaN that is not first.
        return self.node(
            self.pick(["ArgMax", "ArgMin"]), x, axis=self.axis(x), keepdims=self.flag(), by_specification=True, **last
        )

    def grow_scan(self, x):
        return self.node("CumSum", x, self.constant(self.axis(x)), exclusive=self.flag(), reverse=self.flag())

    def grow_softmax(self, x):
        operator = self.pick(["Softmax", "LogSoftmax", "Hardmax"])
        # ONNX Runtime skips NaN in Hardmax, and in float64 its exponential is finite everywhere.
        need(np.isfinite(x.array).all() or (operator != "Hardmax" and x.array.dtype != np.float64))
        return self.node(operator, x, axis=self.axis(x), rounds=operator != "Hardmax")

    def grow_product(self, x):
        need(x.shape)
        weights = self.operand(self.data([x.shape[-1], self.pick(SIZES)], x.array.dtype))
        operator = self.pick(["MatMul", "Gemm", "Einsum", MICROSOFT + "FusedMatMul"])
        if operator == "Gemm":
            return self.node(operator, x, weights, self.operand(self.data(weights.shape[1:], x.array.dtype)), alpha=2.0)
        attributes = {"MatMul": {}, "Einsum": {"equation": "...i,ij->...j"}}.get(operator, {"alpha": 0.5})
        return self.node(operator, x, weights, **attributes)

    def grow_fused_layer(self, x):
        need(x.is_float and len(x.shape) in (2, 3) and np.isfinite(x.array).all())
        vector = self.constant(self.random.integers(-3, 4, x.shape[-1:]), x.array.dtype)
        if self.flag():
            return self.node(MICROSOFT + "BiasGelu", x, vector, rounds=True)
        need(x.shape[-1] > 0)
        return self.node(MICROSOFT + "SkipLayerNormalization", x, x, vector, epsilon=0.5, rounds=True)
