"""ONNX's standard backend interface. It needs the onnx package.

outputs = laneway.backend.prepare(model, "CUDA").run(inputs)
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import laneway

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

Device = str | laneway.Runtime | None


class BackendRep(base.BackendRep):
    """A loaded model. Safe from any thread."""

    def __init__(self, model: laneway.Model) -> None:
        self.model = model
        self._outputs = base.namedtupledict("Outputs", [info.name for info in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list in the model's order, a dict, or a lone array. The outputs can be indexed by position or name.

        `kwargs` go to `laneway.Model.run`.
        """
        names = [info.name for info in self.model.inputs]
        outputs = self.model.run(_named(inputs, names), **kwargs)
        return self._outputs(*(outputs[info.name] for info in self.model.outputs))


class Backend(base.Backend):
    """`device` is ONNX's "CPU", "CUDA" or "CUDA:N", any of Laneway's devices, or a `laneway.Runtime`.

    By default it is LANEWAY_DEVICE, else "auto". Other options, such as `fallback`, go to `laneway.Runtime.load`.
    """

    @classmethod
    def supports_device(cls, device: Device) -> bool:
        try:
            _runtime(device)
        except (laneway.DeviceUnavailableError, laneway.InvalidArgumentError):
            return False
        return True

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: Device = None, **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except (laneway.UnsupportedError, laneway.DeviceUnavailableError):
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto | str | bytes, device: Device = None, **kwargs: Any) -> BackendRep:
        """Takes a model, its bytes or its path."""
        # ONNX's test runner passes a case's tolerances along.
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return BackendRep(_runtime(device).load(source, **options))

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto | str | bytes, inputs: Any, device: Device = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: Device = None,
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Takes a value for each input that the node names. Without `outputs_info`, ONNX infers the outputs' types.

        `opset_version` is that of the node's domain; by default the one in which the operator last changed.
        """
        feeds = _named(inputs, [name for name in node.input if name])
        names = [name for name in node.output if name]
        if outputs_info is None:
            outputs = [helper.make_empty_tensor_value_info(name) for name in names]
        else:
            types = (_tensor_type(np.dtype(dtype), shape) for dtype, shape in outputs_info)
            outputs = [helper.make_value_info(*output) for output in zip(names, types, strict=True)]
        declared = [helper.make_value_info(name, _type_of(name, value)) for name, value in feeds.items()]
        opsets = [helper.make_opsetid(node.domain, kwargs.pop("opset_version", None) or _latest_opset(node))]
        model = helper.make_model(
            helper.make_graph([node], node.op_type, declared, outputs),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets, ignore_unknown=True),
        )
        if outputs_info is None:
            model = onnx.shape_inference.infer_shapes(model)
        return cls.run_model(model, feeds, device, **kwargs)


def _runtime(device: Device) -> laneway.Runtime:
    if isinstance(device, laneway.Runtime):
        return device
    is_onnx_name = device is not None and device.partition(":")[0] in ("CPU", "CUDA")
    return laneway.default_runtime(device.lower() if device and is_onnx_name else device)


def _named(inputs: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise laneway.InvalidInputError(f"expected a value for each of the inputs {list(names)}, got {len(values)}")
    return dict(zip(names, values, strict=True))


def _latest_opset(node: onnx.NodeProto) -> int:
    is_known = onnx.defs.has(node.op_type, node.domain)
    return onnx.defs.get_schema(node.op_type, node.domain).since_version if is_known else 1


def _tensor_type(dtype: np.dtype[Any], shape: Sequence[int] | None) -> onnx.TypeProto:
    element = onnx.TensorProto.STRING if dtype.kind in "OSUT" else helper.np_dtype_to_tensor_dtype(dtype)
    return helper.make_tensor_type_proto(element, shape)


def _type_of(name: str, value: Any) -> onnx.TypeProto:
    if isinstance(value, np.ndarray | np.generic):
        return _tensor_type(value.dtype, value.shape)
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        return helper.make_sequence_type_proto(_tensor_type(value[0].dtype, None))
    raise laneway.InvalidInputError(
        f'input "{name}": expected an array or a list of arrays, which shows its type, got {type(value).__name__}'
    )


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
