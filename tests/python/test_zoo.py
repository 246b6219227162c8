"""Small instances of common architectures, at other sizes than they were exported with, alone and in a batch."""

from dataclasses import replace

import onnx
import pytest
from zoo_checks import assert_swaps_show, cases_of, error_alone, error_in_a_burst, path_or_skip

from bench.models import zoo
from bench.models.zoo import conversions

# The dynamo exporter takes seconds for each.
BY_DYNAMO = [
    pytest.param(name, marks=[] if name.startswith("distilbert") else [pytest.mark.full])
    for name in zoo.SMALL_BY_DYNAMO
]


def check(runtime, entry, path):
    model = runtime.load(path, precision="fp32")
    cases = cases_of(entry, path, {"batch": 3}, {"batch": 3}, {"batch": 1}, entry.other_sizes)
    assert_swaps_show(entry, *cases[:2])
    error_alone(entry, "fp32", model, cases)
    error_in_a_burst(entry, "fp32", runtime, model, cases)


@pytest.mark.parametrize("name", [*zoo.SMALL, *BY_DYNAMO])
def test_exports(runtime, name):
    entry = (zoo.SMALL | zoo.SMALL_BY_DYNAMO)[name]
    check(runtime, entry, path_or_skip(entry))


@pytest.mark.parametrize("precision", ["default", "fp16"])
@pytest.mark.parametrize("name", zoo.SMALL)
def test_exports_with_rounding(tf32_runtime, name, precision):
    entry = zoo.SMALL[name]
    path = path_or_skip(entry)
    cases = cases_of(entry, path, {"batch": 3}, entry.other_sizes)
    error_alone(entry, precision, tf32_runtime.load(path, precision), cases)


@pytest.mark.parametrize("name", zoo.SMALL)
def test_files_saved_by_a_session(runtime, name, tmp_path):
    entry = zoo.SMALL[name]
    check(runtime, entry, conversions.save_from_session(path_or_skip(entry), tmp_path / "model.onnx"))


@pytest.mark.parametrize(("name", "kind"), [("bert", "bert"), ("gpt2_with_past", "gpt2"), ("vit", "vit")])
def test_files_saved_by_the_transformer_optimiser(runtime, name, kind, tmp_path):
    entry = zoo.SMALL[f"{name}.small"]
    path = conversions.fuse_transformer(path_or_skip(entry), tmp_path / "model.onnx", kind)
    assert any(node.domain == "com.microsoft" for node in onnx.load(path).graph.node)
    check(runtime, entry, path)


@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
@pytest.mark.parametrize("name", ["bert", "efficientnet", "unet"])
def test_quantised(runtime, name, form, tmp_path):
    entry, path = replace(zoo.SMALL[f"{name}.small"], comparison="cosine"), tmp_path / "model.onnx"
    path_or_skip(entry)
    conversions.quantise(entry, path, form)
    check(runtime, entry, path)
    check(runtime, entry, conversions.save_from_session(path, tmp_path / "optimised.onnx"))
