"""all-MiniLM-L6-v2, with its trained weights, on real sentences."""

import subprocess
import sys

import binding
import model_checks
import numpy as np
import onnx
import pytest
from model_checks import assert_agrees, assert_check_fails, ort_model, report
from onnxruntime.transformers.onnx_model import OnnxModel

from bench.models import minilm, variants
from examples.demo.run import SENTENCES, tokenise

# Trained weights have outliers: rounding each layer's result to bf16 alone gives an error of 5e-2, nearly
# what some skipped layers do. In bf16 it is the cosine that shows those.
TOLERANCES = model_checks.TOLERANCES | {"bf16": 1e-1}
LEAST_COSINE = 0.9999
LEAST_BF16_COSINE = 0.999
STATES = "last_hidden_state"


def find_or_skip(file):
    return minilm.find(file) or pytest.skip("needs MiniLM: run `python -m bench.models minilm`")


@pytest.fixture(scope="module")
def path():
    return find_or_skip(minilm.MODEL)


@pytest.fixture(scope="module")
def oracle(path):
    return ort_model(path)


@pytest.fixture(scope="module")
def sentences(device):
    tokens = tokenise(find_or_skip(minilm.TOKENIZER))
    return tokens[:3] if device == "reference" else tokens


def padded(sentences):
    length = max(map(len, sentences))
    ids = np.array([tokens + [0] * (length - len(tokens)) for tokens in sentences])
    return {"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64), "token_type_ids": np.zeros_like(ids)}


def least_cosine(inputs, actual, expected):
    """Of the embeddings, which are the means over each sentence's tokens."""
    mask = inputs["attention_mask"]
    a, b = ((outputs[STATES] * mask[..., None]).sum(1)[mask.any(1)] for outputs in (actual, expected))
    return ((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)).min()


def compare(model, oracle, inputs, tolerance):
    actual, expected = model.run(inputs), oracle(inputs)
    return assert_agrees(actual, expected, tolerance), least_cosine(inputs, actual, expected)


@pytest.mark.parametrize("precision", ["fp32", pytest.param("default", marks=pytest.mark.oldest), "fp16", "bf16"])
def test_embeddings_agree(runtime, path, oracle, sentences, precision):
    model = runtime.load(path, precision)
    batch_with_a_masked_row = padded([*sentences, []])
    requests = (batch_with_a_masked_row, padded(sentences[:1]))
    results = [compare(model, oracle, inputs, TOLERANCES[precision]) for inputs in requests]
    if runtime.device != "reference":
        model.warm(batch_with_a_masked_row)
        results.append(compare(model, oracle, batch_with_a_masked_row, TOLERANCES[precision]))
    errors, cosines = zip(*results, strict=True)
    report(f"{runtime.device.split(':')[0]} minilm {precision}: error {max(errors):.1e}, cosine {min(cosines):.7f}")
    assert min(cosines) >= (LEAST_BF16_COSINE if precision == "bf16" else LEAST_COSINE)


def test_an_fp16_file_agrees_with_its_original(runtime, path, oracle, sentences):
    converter = OnnxModel(onnx.load(path))
    converter.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    converter.topological_sort()
    error, cosine = compare(runtime.load(converter.model), oracle, padded(sentences), TOLERANCES["fp16"])
    report(f"{runtime.device.split(':')[0]} minilm fp16 file: error {error:.1e}, cosine {cosine:.7f}")
    assert cosine >= LEAST_COSINE


def test_the_checks_fail_when_any_layer_is_skipped(runtime, path, oracle, sentences):
    inputs = padded(sentences[:1])
    expected = oracle(inputs)
    for branch in range(12):
        mutant = onnx.load(path)
        variants.skip_branch(variants.residual_sums(mutant.graph)[branch])
        actual = runtime.load(mutant).run(inputs)
        assert_check_fails(actual, expected)
        assert least_cosine(inputs, actual, expected) < LEAST_BF16_COSINE


def test_the_checks_fail_when_outputs_are_swapped(runtime, path, oracle, sentences):
    """These two sentences mean the same, which is the hardest case."""
    inputs = padded(sentences[:2])
    swapped, expected = {STATES: runtime.load(path).run(inputs)[STATES][::-1]}, oracle(inputs)
    assert_check_fails(swapped, expected)
    assert least_cosine(inputs, swapped, expected) < LEAST_BF16_COSINE


def test_a_token_outside_the_vocabulary_is_an_error_and_the_next_run_works(runtime, path, oracle, sentences):
    model = runtime.load(path)
    with pytest.raises(binding.InvalidInput, match=r"(?i)index.*(range|bounds|outside)"):
        model.run(padded([[101, 30522, 102]]))
    compare(model, oracle, padded(sentences[:1]), TOLERANCES["default"])


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize("demo_device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_demo_pairs_each_sentence_with_its_paraphrase(build_dir, demo_device):
    command = [sys.executable, "-m", "examples.demo.run", build_dir / "laneway_demo", demo_device]
    lines = subprocess.run(command, cwd=binding.ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    for index, sentence in enumerate(SENTENCES):
        (line,) = (line for line in lines if line.startswith(sentence))
        assert line.endswith(SENTENCES[index ^ 1])
    figures = ["throughput", "latency", "batches", *(["budget"] if demo_device == "cuda" else []), "memory"]
    assert [line.split()[0] for line in lines[-len(figures) :]] == figures
