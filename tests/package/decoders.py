"""Small decoders with a past, in the spellings that exporters use, and ONNX Runtime's loop over them."""

import json
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime

VOCABULARY, WIDTH, HEADS, LAYERS = 50, 32, 4, 2
FEATURES = WIDTH // HEADS
LONGEST = 700


@dataclass(frozen=True)
class Spelling:
    positions: str = "learned"  # rotary, sliced rotary, counted, alibi
    attention: str = "matmul"  # folded, operator, widened
    key_heads: int = HEADS
    mask: str = "causal"  # window, none
    keeps: int | None = None  # so many tokens of the past
    gives_weights: bool = False
    half: bool = False
    has_encoder: bool = False


class _Graph:
    def __init__(self, spelling):
        self.spelling, self.lines, self.weights = spelling, [], {}
        self.dtype = np.float16 if spelling.half else np.float32

    def __call__(self, operator, *inputs, outputs=1):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        results = [f"v{len(self.lines)}_{i}" for i in range(outputs)]
        self.lines.append(f"{', '.join(results)} = {operator}({', '.join(names)})")
        return results[0] if outputs == 1 else results

    def constant(self, value, name=None):
        value = np.asarray(value)
        name = name or f"c{len(self.weights)}"
        self.weights[name] = value.astype(self.dtype) if value.dtype.kind == "f" else value
        return name

    def weight(self, name, *shape):
        random = np.random.default_rng(list(name.encode()))
        return self.constant(random.normal(0, 1 if name.endswith("table") else shape[0] ** -0.5, shape), name)

    def size(self, x, axis):
        return self("Gather", self("Shape", x), axis)

    def heads(self, x, name, count):
        projected = self("MatMul", x, self.weight(name, WIDTH, count * FEATURES))
        return self("Transpose<perm = [0, 2, 1, 3]>", self("Reshape", projected, [0, 0, count, FEATURES]))

    def as_float(self, x):
        return self(f"Cast<to = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))}>", x)

    def hidden_where(self, is_hidden):
        return self("Where", is_hidden, float(np.finfo(self.dtype).min), 0.0)

    def padding(self, mask):
        return self("Unsqueeze", self("Equal", mask, 0), [1, 2])

    def bias(self, past, total):
        keys = self("Range", 0, total, 1)
        distance = self("Sub", self("Unsqueeze", self("Range", past, total, 1), [1]), keys)
        is_hidden = self("Less", distance, -LONGEST if self.spelling.mask == "none" else 0)
        if self.spelling.mask == "window":
            is_hidden = self("Or", is_hidden, self("Greater", distance, 5))
        if not self.spelling.has_encoder:
            is_hidden = self("Or", is_hidden, self.padding("attention_mask"))
        bias = self.hidden_where(is_hidden)
        if self.spelling.positions != "alibi":
            return bias
        return self("Sub", bias, self("Mul", self.as_float(distance), 0.5 ** np.arange(1.0, HEADS + 1)[:, None, None]))

    def rotation(self, positions, total):
        angles = np.tile(np.arange(LONGEST)[:, None] * 0.3 ** np.arange(FEATURES // 2), 2)
        tables = [np.cos(angles), np.sin(angles)]
        if self.spelling.positions == "sliced rotary":
            tables = [self("Slice", table, [0], self("Unsqueeze", total, [0])) for table in tables]
        cos, sin = (self("Unsqueeze", self("Gather", table, positions), [1]) for table in tables)

        def rotate(x):
            low, high = self("Split<axis = -1, num_outputs = 2>", x, outputs=2)
            return self("Add", self("Mul", x, cos), self("Mul", self("Concat<axis = -1>", self("Neg", high), low), sin))

        return rotate

    def repeated(self, x):
        if (sharing := HEADS // self.spelling.key_heads) == 1:
            return x
        return self(
            "Reshape", self("Expand", self("Unsqueeze", x, [2]), [1, 1, sharing, 1, 1]), [0, HEADS, -1, FEATURES]
        )

    def attend(self, queries, keys, values, bias):
        if self.spelling.attention == "folded":
            folded = self("Concat<axis = 0>", self("Mul", self.size(queries, [0]), [HEADS]), [-1, FEATURES])
            queries, keys, values = (self("Reshape", x, folded) for x in (queries, keys, values))
            scores = self("MatMul", queries, self("Transpose<perm = [0, 2, 1]>", keys))
            weights = self("Softmax", self("Add", self("Mul", scores, FEATURES**-0.5), self("Squeeze", bias, [1])))
            return self("Unsqueeze", self("MatMul", weights, values), [0]), weights
        scores = self("MatMul", queries, self("Transpose<perm = [0, 1, 3, 2]>", keys))
        scores = self("Add", self("Mul", scores, FEATURES**-0.5), bias)
        if self.spelling.attention == "widened":
            weights = self("Softmax", self("Cast<to = 1>", scores))
            return self.as_float(self("MatMul", weights, self("Cast<to = 1>", values))), weights
        weights = self("Softmax", scores)
        return self("MatMul", weights, values), weights

    def add_mixed(self, x, mixed, name):
        merged = self("Reshape", self("Transpose<perm = [0, 2, 1, 3]>", mixed), [0, 0, WIDTH])
        added = self("Add", x, self("MatMul", merged, self.weight(name, WIDTH, WIDTH)))
        return self("LayerNormalization", added, np.ones(WIDTH))

    def layers(self, has_past=True):
        """Gives the outputs by name."""
        spelling, outputs = self.spelling, {}
        past = self.size('"past_key_values.0.key"', 2) if has_past else self("Identity", 0)
        total = self("Add", past, self.size("input_ids", 1))
        positions = "position_ids"
        if spelling.positions == "counted":
            counts = self("Sub", self("CumSum", "attention_mask", 1), 1)
            positions = self("Slice", counts, self("Unsqueeze", past, [0]), [2**62], [1])
        x = self("Gather", self.weight("token_table", VOCABULARY, WIDTH), "input_ids")
        if spelling.positions in ("learned", "counted"):
            x = self("Add", x, self("Gather", self.weight("position_table", LONGEST, WIDTH), positions))
        rotate = self.rotation(positions, total) if "rotary" in spelling.positions else lambda same: same
        bias = self.bias(past, total)
        for i in range(LAYERS):
            queries = rotate(self.heads(x, f"q{i}", HEADS))
            both = [rotate(self.heads(x, f"k{i}", spelling.key_heads)), self.heads(x, f"v{i}", spelling.key_heads)]
            pasts = [f'"past_key_values.{i}.{kind}"' for kind in ("key", "value")]
            if spelling.attention == "operator":
                mixed, *both = self("Attention<is_causal = 1>", queries, *both, bias, *pasts, outputs=3)
            else:
                both = [self("Concat<axis = 2>", *pair) for pair in zip(pasts, both, strict=True)] if has_past else both
                mixed, weights = self.attend(queries, *map(self.repeated, both), bias)
            if spelling.keeps:
                both = [self("Slice", joined, [-spelling.keeps], [2**62], [2]) for joined in both]
            outputs |= {f"present.{i}.key": both[0], f"present.{i}.value": both[1]}
            x = self.add_mixed(x, mixed, f"o{i}")
            if spelling.has_encoder:
                x = self.read_encoder(x, i, has_past, outputs)
        logits = {"logits": self("MatMul", x, self.weight("head", WIDTH, VOCABULARY))}
        return logits | outputs | ({"weights": weights} if spelling.gives_weights else {})

    def read_encoder(self, x, layer, has_past, outputs):
        both = []
        for kind in ("key", "value"):
            name = f"{layer}.encoder.{kind}"
            both.append(
                f'"past_key_values.{name}"'
                if has_past
                else self.heads("encoder_hidden_states", f"x{kind}{layer}", HEADS)
            )
            outputs[f"present.{name}"] = self("Identity", np.zeros((0, HEADS, 1, FEATURES))) if has_past else both[-1]
        bias = self.hidden_where(self.padding("encoder_attention_mask"))
        return self.add_mixed(x, self.attend(self.heads(x, f"xq{layer}", HEADS), *both, bias)[0], f"xo{layer}")

    def model(self, inputs, outputs, body):
        ports = f"({', '.join(inputs)}) => ({', '.join(outputs)})"
        model = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1]> decoder {ports} {{ {body} }}'
        )
        model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in self.weights.items())
        return model.SerializeToString()


def decoder(**options):
    """With `has_encoder` it is merged, as optimum exports it."""
    spelling = Spelling(**options)
    graph, real = _Graph(spelling), "float16" if spelling.half else "float"
    outputs = graph.layers()
    ranks = {"logits": f"[batch, tokens, {VOCABULARY}]", "weights": "[batch, heads, tokens, total]"}
    declared = [f'{real}{ranks.get(name, f"[batch, ?, ?, {FEATURES}]")} "{name}"' for name in outputs]
    inputs = ["int64[batch, tokens] input_ids"]
    inputs += ["int64[batch, tokens] position_ids"] * (spelling.positions not in ("counted", "alibi"))
    for name in outputs:
        if name.startswith("present"):
            shape = f"[batch, {spelling.key_heads}, {'encoded' if 'encoder' in name else 'past'}, {FEATURES}]"
            inputs.append(f'{real}{shape} "past_key_values{name.removeprefix("present")}"')
    if not spelling.has_encoder:
        body = " ".join([*graph.lines, *(f'"{name}" = Identity({value})' for name, value in outputs.items())])
        return graph.model([*inputs, "int64[batch, total] attention_mask"], declared, body)

    inputs += [f"float[batch, encoded, {WIDTH}] encoder_hidden_states", "int64[batch, encoded] encoder_attention_mask"]
    later = len(graph.lines)
    first = graph.layers(has_past=False)
    branches = [
        f"{branch} = g () => ({', '.join(f'float[] {value}' for value in results.values())}) {{ {' '.join(lines)} }}"
        for branch, results, lines in (
            ("then_branch", outputs, graph.lines[:later]),
            ("else_branch", first, graph.lines[later:]),
        )
    ]
    names = ", ".join(f'"{name}"' for name in outputs)
    return graph.model(
        [*inputs, "bool[1] use_cache_branch"], declared, f"{names} = If<{', '.join(branches)}>(use_cache_branch)"
    )


def encoder():
    graph = _Graph(Spelling())
    rows = graph("Gather", graph.weight("encoder_table", VOCABULARY, WIDTH), "input_ids")
    inputs = ["int64[batch, tokens] input_ids", "int64[batch, tokens] attention_mask"]
    return graph.model(inputs, [f"float[batch, tokens, {WIDTH}] hidden"], f"{graph.lines[0]} hidden = Tanh({rows})")


def export(folder, settings=None, **options):
    """Writes a folder as optimum does."""
    has_encoder = options.get("has_encoder", False)
    (folder / ("decoder_model_merged.onnx" if has_encoder else "model.onnx")).write_bytes(decoder(**options))
    if has_encoder:
        (folder / "encoder_model.onnx").write_bytes(encoder())
    (folder / "generation_config.json").write_text(json.dumps(settings or {}))
    return folder


def export_as_genai_speech(folder):
    """Its encoder also gives the keys and values that the decoder attends to, of a fixed length."""
    graph, cross, own = (
        _Graph(Spelling()),
        f"float[batch, {HEADS}, 5, {FEATURES}]",
        f"float[batch, {HEADS}, ?, {FEATURES}]",
    )
    keys, values = (graph.heads("audio_features", name, HEADS) for name in ("xk", "xv"))
    body = f"""{" ".join(graph.lines)} hidden_states = Identity(audio_features)
        present_key_cross_0 = Identity({keys}) present_value_cross_0 = Identity({values})"""
    outputs = [
        f"float[batch, 5, {WIDTH}] hidden_states",
        f"{cross} present_key_cross_0",
        f"{cross} present_value_cross_0",
    ]
    (folder / "encoder.onnx").write_bytes(graph.model([f"float[batch, 5, {WIDTH}] audio_features"], outputs, body))

    graph = _Graph(Spelling())
    table, head = graph.weight("table", VOCABULARY, WIDTH), graph.weight("head", WIDTH, VOCABULARY)
    body = f"""x = Gather({table}, input_ids)
        y, present_key_self_0, present_value_self_0 = com.microsoft.MultiHeadAttention<num_heads = {HEADS},
            unidirectional = 1>(x, x, x, , , , past_key_self_0, past_value_self_0)
        z = com.microsoft.MultiHeadAttention<num_heads = {HEADS}>(y, past_key_cross_0, past_value_cross_0)
        sum = Sum(x, x, y, z) logits = MatMul(sum, {head})"""
    inputs = [f"{own} past_{kind}_self_0, {cross} past_{kind}_cross_0" for kind in ("key", "value")]
    outputs = [f"float[batch, tokens, {VOCABULARY}] logits", f"{own} present_key_self_0", f"{own} present_value_self_0"]
    (folder / "decoder.onnx").write_bytes(graph.model(["int32[batch, tokens] input_ids", *inputs], outputs, body))
    parts = {part: {"filename": f"{part}.onnx"} for part in ("encoder", "decoder")}
    (folder / "genai_config.json").write_text(json.dumps({"model": parts}))


def on_ort(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class Oracle:
    """Feeds each run's presents back by hand."""

    def __init__(self, session, **fixed):
        self.session, self.fixed, self.position = session, fixed, 0
        self.past = {
            port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float16 if "16" in port.type else np.float32)
            for port in session.get_inputs()
            if port.name.startswith("past")
        }

    def run(self, ids, **given):
        count, cached = np.shape(ids)[1], next(iter(self.past.values())).shape[2]
        feeds = {
            "input_ids": np.asarray(ids),
            "attention_mask": np.ones((1, cached + count), np.int64),
            "position_ids": self.position + np.arange(count)[None],
            "use_cache_branch": np.array([self.position > 0]),
        }
        feeds |= self.past | self.fixed | given
        results = self.session.run(None, {port.name: feeds[port.name] for port in self.session.get_inputs()})
        outputs = dict(zip((port.name for port in self.session.get_outputs()), results, strict=True))
        for name in self.past:
            present = outputs.pop(name.replace("past_key_values", "present").replace("past", "present"))
            if "encoder" not in name or self.position == 0:
                self.past[name] = present
        self.position += count
        return outputs


def tokens(count, seed=0):
    return np.random.default_rng([seed, count]).integers(0, VOCABULARY, (1, count))


def assert_close(actual, expected, tolerance=2e-5):
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        assert np.shape(actual[name]) == wanted.shape
        error = np.abs(np.float32(actual[name]) - wanted).max() / np.abs(np.float32(wanted)).max()
        assert error <= tolerance, f"{name} is off by {error}"
