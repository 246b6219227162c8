"""The hub's trained weights, whose outliers no seeded model has, on `reference`. Run with `pytest -m trained -s`."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from model_checks import ort_model, relative_error, report, runtime_of
from zoo_checks import cases_of, error_alone

from bench.models import zoo
from bench.models.zoo.comparisons import spectrum
from bench.models.zoo.entry import TOLERANCES
from bench.models.zoo.exporters import kokoro

pytestmark = pytest.mark.trained

# For each architecture, the entry whose exporter and inputs it takes.
LIKE = {name: name for name in ("bert", "distilbert", "gpt2_with_past", "t5_encoder", "whisper_encoder", "wav2vec2")}
LIKE |= {"vit": "vit", "detr": "detr", "resnet50": "mobilenet_v3"}


@pytest.mark.parametrize("name", LIKE)
def test_a_trained_model_agrees(name, tmp_path):
    entry, path = replace(zoo.MODELS[LIKE[name]], name=f"{name}.trained"), tmp_path / "model.onnx"
    onnx.save(entry.source.export(entry), path)
    cases = cases_of(entry, path, entry.other_sizes)
    model = runtime_of("reference").load(path, "fp32")
    path.unlink()
    report(f"reference trained {name} fp32: {error_alone(entry, 'fp32', model, cases):.1e}")


@pytest.fixture
def flan_t5():
    """Its feed-forward layers pass the range of float16. Gives the model and a request."""
    import torch
    import transformers

    from bench.models.zoo.exporters import pytorch

    def logits(model, ids, mask, answer):
        return model(input_ids=ids, attention_mask=mask, decoder_input_ids=answer, use_cache=False).logits

    name = "google/flan-t5-small"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    request = dict(tokenizer(["Translate to German: the river is wide, and the old bridge is closed for the winter."]))
    request["decoder_input_ids"] = [[0, *tokenizer("Der Fluss ist breit, und die alte").input_ids[:-1]]]
    model = transformers.T5ForConditionalGeneration.from_pretrained(name, attn_implementation="eager")
    specimen = pytorch.Specimen(model, lambda name: {1: "answer" if "decoder" in name else "sequence"}, logits)
    with torch.no_grad():
        graph = pytorch.trace(specimen, {name: torch.tensor(ids) for name, ids in request.items()}, dynamo=False)
    return graph.SerializeToString(), {name: np.array(ids) for name, ids in request.items()}


def test_flan_t5_is_right_in_fp16(flan_t5):
    model, feeds = flan_t5
    actual, expected = runtime_of("reference").load(model, "fp16").run(feeds)["y"], ort_model(model)(feeds)["y"]
    report(f"reference trained flan-t5-small fp16: {relative_error(actual, expected):.1e}")
    assert relative_error(actual, expected) < TOLERANCES["fp16"]
    np.testing.assert_array_equal(actual.argmax(-1), expected.argmax(-1))


def mean_style(model):
    """A random style gives noise. Training moves each weight by its bias's step times the style, a real voice."""
    tensors = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer if ".fc." in t.name}
    halves = [
        sum(
            tensors[name.replace("bias", "weight")].T @ b for name, b in tensors.items() if part in name and b.ndim == 1
        )
        for part in ("decoder", "predictor")
    ]
    return np.concatenate([half / np.linalg.norm(half) for half in halves])[None]


def test_kokoro_is_as_right_in_fp16_as_in_tf32():
    """It sums a pitch into phases, and takes the phase of empty bins, so even float32 moves the wave by 2e-2.

    What is heard is compared, beside the precision that ONNX Runtime's CUDA provider has.
    """
    model = kokoro.trained()
    source = model.SerializeToString()
    phonemes = [0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 16, 81, 102, 61, 4, 0]
    feeds = {"input_ids": np.array([phonemes]), "style": mean_style(model), "speed": np.float32([1.5])}
    (expected,) = spectrum(ort_model(kokoro.with_real_bins(model).SerializeToString())(feeds)["waveform"])
    errors = {}
    for precision in ("default", "fp16"):
        sound = runtime_of("reference", tf32="true").load(source, precision).run(feeds)["waveform"]
        errors[precision] = np.linalg.norm(spectrum(sound)[0] - expected) / np.linalg.norm(expected)
        report(f"reference trained Kokoro {precision}: spectrogram {errors[precision]:.1e}")
    assert errors["fp16"] <= 2 * errors["default"] < 0.2
