"""What ONNX Runtime's tools make of a model. Each function writes `path`."""

import functools
import logging
from pathlib import Path
from types import SimpleNamespace

import onnx
import onnxruntime

from bench.models.zoo.entry import Entry

CALIBRATION_SEEDS = (100, 101)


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
    requests = [original.feeds(seed) for seed in CALIBRATION_SEEDS]
    # One scale cannot serve both YOLO's pixels and its scores, so its decoding stays in floats, as is usual.
    model = onnx.load(source)
    names = [node.name for node in model.graph.node]
    decoding = [name for name in names if name.startswith("/model.22/") and not name.startswith("/model.22/cv")]
    if form == "dynamic":
        tools.quantize_dynamic(source, path, weight_type=tools.QuantType.QUInt8, nodes_to_exclude=decoding)
    else:
        tools.quantize_static(
            source,
            path,
            SimpleNamespace(get_next=functools.partial(next, iter(requests), None)),
            tools.QuantFormat[form],
            # A mask's range would leave nothing of the scores that it is added to.
            op_types_to_quantize=["MatMul", "Gather"] if "input_ids" in requests[0] else None,
            per_channel=any(not opset.domain and opset.version >= 13 for opset in model.opset_import),
            # Without VNNI, ONNX Runtime's sums of uint8 by int8 saturate unless the weights have 7 bits.
            reduce_range=True,
            activation_type=tools.QuantType.QUInt8,
            nodes_to_exclude=decoding,
        )
    source.unlink()
    logging.disable(logging.NOTSET)


qdq = functools.partial(quantise, form="QDQ")
qoperator = functools.partial(quantise, form="QOperator")
dynamic_int8 = functools.partial(quantise, form="dynamic")
