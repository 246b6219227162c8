"""Common architectures against ONNX Runtime, at other sizes than they were exported with, alone and in a batch."""

import functools
import zlib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from bursts import run_burst
from model_checks import TOLERANCES, assert_agrees, ort_model, relative_error
from operator_cases import run_oracle

pytestmark = pytest.mark.full

TEXT = ["bert", "distilbert", "gpt2_with_past", "t5_encoder"]
NAMES = [*TEXT, "whisper_encoder", "wav2vec2", "mobilenet_v3", "efficientnet", "convnext", "vit", "detr", "unet"]
LEAST_QUANTISED_COSINE = 0.999


@functools.cache
def specimen_of(name):
    return pytest.importorskip("zoo").create(name)


@pytest.fixture(scope="module")
def exported(build_dir):
    """Gives the path of an export, which is kept until the builders change."""
    folder = build_dir / "zoo" / str(zlib.crc32(Path(__file__).with_name("zoo.py").read_bytes()))
    folder.mkdir(parents=True, exist_ok=True)

    def path_of(name, exporter="torchscript"):
        path = folder / f"{name}.{exporter}.onnx"
        if not path.exists():
            if exporter == "dynamo":
                pytest.importorskip("onnxscript")
            pytest.importorskip("zoo").export(specimen_of(name), path.with_suffix(".part"), exporter == "dynamo")
            path.with_suffix(".part").rename(path)
        return path

    return path_of


def requests_of(name):
    feeds = specimen_of(name).feeds
    return [feeds(1, 1), feeds(3, 1), feeds(2, 0), feeds(3, 1)]


def check(runtime, path, name):
    model, oracle, requests = runtime.load(path, precision="fp32"), ort_model(path), requests_of(name)
    for feeds, batched in zip(requests, run_burst(runtime, model, requests)[0], strict=True):
        expected = oracle(feeds)
        assert_agrees(model.run(feeds), expected, TOLERANCES["fp32"])
        assert_agrees(batched, expected, TOLERANCES["fp32"])
    rows = next(iter(expected.values()))
    assert relative_error(rows[0], rows[1]) > 10 * TOLERANCES["fp32"], "the result hardly depends on the input"


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize("name", NAMES)
def test_exports(runtime, exported, name, exporter):
    check(runtime, exported(name, exporter), name)


def save_optimised(source, path, level="EXTENDED"):
    """The level above EXTENDED suits only the processor that it runs on."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return path


@pytest.mark.parametrize("name", NAMES)
def test_files_saved_by_a_session(runtime, exported, name, tmp_path):
    check(runtime, save_optimised(exported(name), tmp_path / "model.onnx"), name)


@pytest.mark.parametrize(("name", "kind"), [("bert", "bert"), ("gpt2_with_past", "gpt2"), ("vit", "vit")])
def test_files_saved_by_the_transformer_optimiser(runtime, exported, name, kind, tmp_path):
    optimizer = pytest.importorskip("onnxruntime.transformers.optimizer")
    optimised = optimizer.optimize_model(str(exported(name)), kind, num_heads=4, hidden_size=32, opt_level=0)
    assert any(node.domain == "com.microsoft" for node in optimised.nodes())
    optimised.save_model_to_file(str(tmp_path / "model.onnx"))
    check(runtime, tmp_path / "model.onnx", name)


def quantise(source, path, form, requests):
    tools = pytest.importorskip("onnxruntime.quantization")
    # Without VNNI, the oracle's sums of uint8 by int8 saturate unless the weights have 7 bits.
    if form == "dynamic":
        return tools.quantize_dynamic(source, path, weight_type=tools.QuantType.QUInt8)

    class Reader(tools.CalibrationDataReader):
        get_next = functools.partial(next, iter(requests), None)

    options = {"activation_type": tools.QuantType.QUInt8, "per_channel": True, "reduce_range": True}
    if "input_ids" in requests[0]:  # a mask's range would leave nothing of the scores that it is added to
        options["op_types_to_quantize"] = ["MatMul", "Gather"]
    return tools.quantize_static(source, path, Reader(), tools.QuantFormat[form], **options)


@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
@pytest.mark.parametrize("name", ["bert", "efficientnet", "unet"])
def test_quantised(runtime, exported, name, form, tmp_path):
    path, requests = tmp_path / "model.onnx", requests_of(name)
    quantise(save_optimised(exported(name), tmp_path / "plain.onnx", "BASIC"), path, form, requests[1::2])
    for file in [path, save_optimised(path, tmp_path / "optimised.onnx")]:
        model = runtime.load(file, precision="fp32")
        for feeds, outputs in zip(requests, run_burst(runtime, model, requests)[0], strict=True):
            got, wanted = outputs["y"].ravel(), run_oracle(onnx.load(file), feeds)[0].ravel()
            assert got @ wanted > LEAST_QUANTISED_COSINE * np.linalg.norm(got) * np.linalg.norm(wanted)
