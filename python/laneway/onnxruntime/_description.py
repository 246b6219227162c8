"""Inputs, outputs, element types and metadata, in ONNX Runtime's terms."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import laneway

# NumPy's name: ONNX's number and name.
ELEMENT_TYPES = {
    "float32": (1, "float"),
    "uint8": (2, "uint8"),
    "int8": (3, "int8"),
    "uint16": (4, "uint16"),
    "int16": (5, "int16"),
    "int32": (6, "int32"),
    "int64": (7, "int64"),
    "bool": (9, "bool"),
    "float16": (10, "float16"),
    "float64": (11, "double"),
    "uint32": (12, "uint32"),
    "uint64": (13, "uint64"),
    "bfloat16": (16, "bfloat16"),
}

_CONTAINERS = {"sequence": "seq", "map": "map", "optional": "optional"}
_NO_VERSION = 2**63 - 1


class NodeArg:
    def __init__(self, name: str, type: str, shape: list[int | str | None]) -> None:
        self.name = name
        self.type = type
        self._shape = shape

    @property
    def shape(self) -> list[int | str | None]:
        """A new list each time, since callers fill in the free sizes."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self._shape})"


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def type_string(dtype_name: str) -> str:
    return f"tensor({_element_name(dtype_name)})"


def _element_name(dtype_name: str) -> str:
    if dtype_name != "string" and dtype_name not in ELEMENT_TYPES:
        raise laneway.UnsupportedError(f"ONNX Runtime's module has its own way to pass {dtype_name} tensors")
    return ELEMENT_TYPES[dtype_name][1] if dtype_name in ELEMENT_TYPES else dtype_name


def _declared_type(info: laneway.TensorInfo) -> str:
    if info.element is None:
        return type_string(info.dtype_name)
    keys = "" if info.key_dtype_name is None else f"{_element_name(info.key_dtype_name)},"
    return f"{_CONTAINERS[info.dtype_name]}({keys}{_declared_type(info.element)})"


def node_arg(info: laneway.TensorInfo, sizes: Mapping[str, int]) -> NodeArg:
    declared = info.element.shape if info.element and info.dtype_name == "optional" else info.shape
    shape = [sizes.get(size, size) if isinstance(size, str) else size for size in declared or ()]
    return NodeArg(info.name, _declared_type(info), shape)


def copied(port: Any) -> NodeArg:
    """Of one of ONNX Runtime's own, which would keep its session alive."""
    return NodeArg(port.name, port.type, port.shape)


def model_metadata(found: laneway.Metadata) -> ModelMetadata:
    return ModelMetadata(
        producer_name=found.producer_name,
        graph_name=found.graph_name,
        domain=found.domain,
        description=found.description,
        graph_description=found.graph_description,
        version=_NO_VERSION if found.version is None else found.version,
        custom_metadata_map=found.properties,
    )
