"""Strings, sequences, maps, optionals and narrow element types, as a model's own inputs and outputs."""

import gc
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import laneway


def parse(graph):
    header = '<ir_version: 13, opset_import: ["": 25, "ai.onnx.ml": 3]> model '
    return onnx.parser.parse_model(header + graph).SerializeToString()


# As sklearn-onnx writes a classifier, with a part for the engine between the two that only ONNX Runtime has.
CLASSIFIER = parse("""(map(string, float) features) => (string[1] label, seq(map(string, float)) scores)
    <float[3, 2] weights = {1, 0, 0, 1, 0, 2}> {
    row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b", "c"]>(features)
    logits = MatMul(row, weights)
    best = ArgMax<axis = 1, keepdims = 0>(logits)
    label = ai.onnx.ml.LabelEncoder<keys_int64s = [0, 1], values_strings = ["cat", "dog"]>(best)
    scores = ai.onnx.ml.ZipMap<classlabels_strings = ["cat", "dog"]>(logits)
}""")
WORDS = parse("(string[n, m] x) => (string[n, m] y) { y = Identity(x) }")
APPEND = parse("(seq(float[k]) items, float[k] x) => (seq(float[k]) y) { n = Neg(x) y = SequenceInsert(items, n) }")
MAYBE = parse("""(optional(float[2]) x) => (optional(float[2]) y, bool is_there) {
    y = Identity(x)
    is_there = OptionalHasElement(x)
}""")


def test_a_classifier_takes_a_dict_and_gives_labels_and_dicts(any_device):
    model = laneway.load(CLASSIFIER, device=any_device, precision="fp32")
    (features,), (label, scores) = model.inputs, model.outputs
    assert (features.dtype_name, features.key_dtype_name, features.element.dtype) == ("map", "string", np.float32)
    assert (label.dtype_name, label.dtype, label.shape) == ("string", object, (1,))
    assert (scores.dtype_name, scores.shape, scores.element.key_dtype_name) == ("sequence", None, "string")

    def check(count):
        outputs = model.submit({"features": {"a": 5, "c": count, "unknown": 1.5}}).result()
        assert outputs["label"].tolist() == ["dog" if count > 2 else "cat"]
        assert outputs["scores"] == [{"cat": 5, "dog": 2 * count}]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(16)))
    assert model.run({"features": {}})["scores"] == [{"cat": 0, "dog": 0}]


def test_strings_come_back_as_they_went_in(any_device):
    model = laneway.load(WORDS, device=any_device)
    words = [["", "naïve 🙂", "a\0b\0"], ["x" * 5000, "\udcff", " "]]
    short = [["a", "é"]]
    for given, wanted in [
        (words, words),
        (np.array(words, object).T, np.array(words, object).T.tolist()),
        (np.array(short), short),
        (np.array(short, np.dtypes.StringDType()), short),
        (np.char.encode(np.array(short)), short),
        (np.zeros((2, 0), object), [[], []]),
    ]:
        got = model.run({"x": given})["y"]
        assert (got.dtype, got.tolist()) == (object, wanted)


@pytest.mark.parametrize("items", [[], [[1, 2], np.float32([3]), np.zeros((0, 2), np.float32)]], ids=["empty", "some"])
def test_a_sequence_is_a_list(any_device, items):
    got = laneway.load(APPEND, device=any_device).run({"items": items, "x": [7]})["y"]
    assert [item.tolist() for item in got] == [*(np.asarray(item).tolist() for item in items), [-7]]
    assert {item.dtype for item in got} == {np.dtype(np.float32)}


def test_an_optional_is_its_value_or_none(any_device):
    model = laneway.load(MAYBE, device=any_device)
    assert model.run({}) == model.run({"x": None}) == {"y": None, "is_there": False}
    outputs = model.run({"x": (x := np.float32([1, 2]))})
    x[:] = 0
    assert (outputs["y"].tolist(), outputs["is_there"]) == ([1, 2], True)


def test_inputs_that_are_outputs_are_copied(any_device):
    ports = "(seq(int64[1]) items, string[1] word, optional(float[1]) maybe)"
    model = laneway.load(parse(f"{ports} => {ports} {{}}"), device=any_device)
    outputs = model.run({"items": [item := np.int64([4])], "word": ["w"]})
    item[:] = 0
    del model
    gc.collect()
    assert (outputs["items"], outputs["word"], outputs["maybe"]) == ([4], "w", None)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("int4", [-8, 7, -1, 0, 3]),
        ("uint4", [15, 0, 9]),
        ("int2", [-2, 1, -1, 0, 1]),
        ("uint2", [3, 0, 1, 2, 3]),
        ("float8_e4m3fn", [-1.5, 448]),
        ("float8_e5m2fnuz", [0.75]),
        ("float8_e8m0fnu", [0.25, 64]),
    ],
)
def test_narrow_types_are_those_of_ml_dtypes(any_device, name, values):
    dtype = np.dtype(getattr(ml_dtypes, name))
    code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    kind = onnx.TensorProto.DataType.Name(code).lower()
    graph = f"""({kind}[n] x) => (float[n] wide, {kind}[n] same) {{
        wide = Cast<to = 1>(x)
        kept = Min(wide, wide)
        same = Cast<to = {code}>(kept)
    }}"""
    model, x = laneway.load(parse(graph), device=any_device), np.array(values, dtype)
    assert model.inputs[0].dtype == dtype
    for out in [None, {"same": np.zeros_like(x)}]:
        outputs = model.run({"x": x}, out=out)
        assert (outputs["wide"].tolist(), outputs["same"].dtype, outputs["same"].tolist()) == (values, dtype, values)


@pytest.mark.parametrize(
    ("model", "inputs", "message"),
    [
        (WORDS, {"x": [["a", None]]}, 'input "x": expected strings, got NoneType'),
        (WORDS, {"x": ["a"]}, r"expected string \[n, m\], got string \[1\]"),
        (WORDS, {"x": np.ones((1, 1), np.float32)}, r"expected string \[n, m\], got float32 \[1, 1\]"),
        (WORDS, {"xx": [["a"]]}, 'unknown input "xx"; did you mean "x"'),
        (APPEND, {"items": [], "x": ["a"]}, 'input "x": expected float32, got strings'),
        (APPEND, {"items": {}, "x": [1]}, 'input "items": expected a list, got dict'),
        (APPEND, {"items": [[1], np.int64([2])], "x": [1]}, r"sequence of float32 \[k\], got int64 \[1\] as item 1"),
        (APPEND, {"x": [1]}, 'input "items" is missing: expected sequence of'),
        (CLASSIFIER, {"features": {1: 2.0}}, '"features", keys: expected strings, got int'),
        (CLASSIFIER, {"features": {"a": [1, 2]}}, "a number or a string as each key and each value"),
        (CLASSIFIER, {"features": np.ones(2)}, r"expected map from string to float32, got float64 \[2\]"),
        (MAYBE, {"x": [1, 2, 3]}, r"expected optional float32 \[2\], got float32 \[3\]"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_wrong_value_is_named(model, inputs, message):
    with pytest.raises(laneway.InvalidInputError, match=message):
        laneway.load(model, device="reference").run(inputs)


def test_only_a_run_makes_such_outputs(any_device):
    model, inputs = laneway.load(APPEND, device=any_device), {"items": [], "x": [1]}
    with pytest.raises(laneway.InvalidInputError, match="which only a run can make"):
        model.run(inputs, out={"y": np.zeros(1, np.float32)})
    assert [item.tolist() for item in model.run(inputs, output_memory="device")["y"]] == [[-1]]
    model.warm({"items": (), "x": (1,)})
    assert model.run(inputs)["y"] == [-1]


@pytest.mark.gpu
def test_items_may_be_on_the_gpu():
    model = laneway.load(APPEND, device="cuda")
    (x := model.runtime.device_empty(2)).copy_from(np.float32([1, 2]))
    assert [item.tolist() for item in model.run({"items": [x, [3]], "x": x})["y"]] == [[1, 2], [3], [-1, -2]]


def test_without_fallback_the_error_names_the_operators():
    with pytest.raises(laneway.UnsupportedError, match=r"(?s)is off.*DictVectorizer.*LabelEncoder.*ZipMap"):
        laneway.load(CLASSIFIER, device="reference", fallback=False)


def test_without_onnx_runtime_the_error_says_what_needs_it():
    with pytest.raises(laneway.UnsupportedError, match=r"(?s)needs ONNX Runtime.*ZipMap.*/nowhere"):
        laneway.Runtime("reference", ort_library="/nowhere/libonnxruntime.so").load(CLASSIFIER)


def test_a_region_holds_one_copy_of_its_weights(tmp_path):
    def private_bytes():
        return int(re.search(r"RssAnon:\s+(\d+) kB", Path("/proc/self/status").read_text())[1]) << 10

    table = np.arange(1 << 24, dtype=np.float32)
    graph = "(int64[1] at) => (float[1] y) { y = ai.onnx.ml.ArrayFeatureExtractor(table, at) }"
    proto = onnx.load_from_string(parse(graph))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True)
    laneway.load(WORDS, device="reference")  # and so ONNX Runtime itself
    before = private_bytes()
    model = laneway.load(tmp_path / "model.onnx", device="reference")
    assert model.run({"at": [12345]})["y"] == 12345
    assert private_bytes() - before < 1.25 * table.nbytes
