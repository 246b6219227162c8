"""The hub's trained weights, whose outliers no seeded model has, on `reference`. Run with `pytest -m trained -s`."""

from dataclasses import replace

import onnx
import pytest
from model_checks import report, runtime_of
from zoo_checks import cases_of, error_alone

from bench.models import zoo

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
