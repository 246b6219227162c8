"""What ONNX Runtime's tools make of a model. Each function writes `path`."""

import functools
import logging
import re
from pathlib import Path
from types import SimpleNamespace

import onnx
import onnxruntime

from bench.models.zoo.entry import Entry

CALIBRATION_SEEDS = (100, 101)
PER_CHANNEL_OPSET = 13

# Nodes whose results no one scale can serve: YOLO's decoding, which joins pixels and scores, and the products that
# hold MiniLM's outliers. With those quantised, ONNX Runtime's results have a cosine of 0.9 between its own modes.
LEFT_IN_FLOATS = re.compile(r"/model\.22/(?!cv).*|/encoder/layer\.\d+/(output/dense|attention/self)/MatMul")


def to_fp16(original: Entry, path: Path) -> None:
    from onnxruntime.transformers.onnx_model import OnnxModel

    converter = OnnxModel(onnx.load(original.path()))
    converter.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    converter.topological_sort()
    path.unlink(missing_ok=True)
    onnx.save(converter.model, path)


def save_from_session(source: Path, path: Path, level: str = "EXTENDED") -> Path:
    """The level above EXTENDED suits only the processor that it runs on."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath = str(path)
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.add_session_config_entry("session.disable_prepacking", "1")
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return path


def saved_by_session(original: Entry, path: Path) -> None:
    save_from_session(original.path(), path)


def fuse_transformer(source: Path, path: Path, kind: str) -> Path:
    from onnxruntime.transformers import optimizer

    optimizer.optimize_model(str(source), kind, opt_level=0).save_model_to_file(str(path))
    return path


def fused_bert(original: Entry, path: Path) -> None:
    fuse_transformer(original.path(), path, "bert")


def quantise(original: Entry, path: Path, form: str) -> None:
    """`form` is QDQ, QOperator or dynamic."""
    from onnxruntime import quantization as tools

    logging.disable(logging.WARNING)
    source = save_from_session(original.path(), path.with_suffix(".plain.onnx"), "BASIC")
    if form == "dynamic":
        tools.quantize_dynamic(source, path, weight_type=tools.QuantType.QUInt8)
    else:
        model = onnx.load(source)
        if next(opset.version for opset in model.opset_import if not opset.domain) < PER_CHANNEL_OPSET:
            onnx.save(onnx.version_converter.convert_version(model, PER_CHANNEL_OPSET), source)
        requests = [original.feeds(seed) for seed in CALIBRATION_SEEDS]
        tools.quantize_static(
            source,
            path,
            SimpleNamespace(get_next=functools.partial(next, iter(requests), None)),
            tools.QuantFormat[form],
            # A mask's range would leave nothing of the scores that it is added to.
            op_types_to_quantize=["MatMul", "Gather"] if "input_ids" in requests[0] else None,
            per_channel=True,
            # Without VNNI, ONNX Runtime's sums of uint8 by int8 saturate unless the weights have 7 bits.
            reduce_range=True,
            activation_type=tools.QuantType.QUInt8,
            nodes_to_exclude=[node.name for node in model.graph.node if LEFT_IN_FLOATS.fullmatch(node.name)],
        )
    source.unlink()
    logging.disable(logging.NOTSET)


qdq = functools.partial(quantise, form="QDQ")
qoperator = functools.partial(quantise, form="QOperator")
dynamic_int8 = functools.partial(quantise, form="dynamic")
