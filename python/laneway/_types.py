"""What a model's file declares about its inputs and outputs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from laneway import _core

# laneway_dtype
STRING = 8
SEQUENCE = 128
MAP = 129
OPTIONAL = 130

CODES = {name: code for code in range(OPTIONAL + 1) if (name := _core.dtype_name(code)) != "unknown"}


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output, as the file declares it."""

    name: str
    dtype_name: str
    """NumPy's or ml_dtypes' name, such as "float32" or "bfloat16"; or "string", "sequence", "map" or "optional"."""
    shape: tuple[int | str | None, ...] | None
    """A free dimension is its name, or None if it has none. The whole is None if the file gives no rank."""
    element: TensorInfo | None = None
    """What a sequence or an optional holds, or a map's values."""
    key_dtype_name: str | None = None
    """Of a map's keys."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """`object` for strings and containers. A type that NumPy lacks needs the ml_dtypes package."""
        return _core.numpy_dtype(CODES[self.dtype_name]) if is_flat(self) else np.dtype(object)


def is_flat(info: TensorInfo) -> bool:
    """Whether its values are blocks of memory, which can lie anywhere and be allocated ahead."""
    return CODES[info.dtype_name] not in (STRING, SEQUENCE, MAP, OPTIONAL)


def describe(port: _core._Description) -> TensorInfo:
    name, dtype, sizes, labels, element, key_dtype = port
    shape = tuple(size if size >= 0 else label or None for size, label in zip(sizes or (), labels, strict=True))
    return TensorInfo(
        name,
        _core.dtype_name(dtype),
        None if sizes is None else shape,
        None if element is None else describe(element),
        _core.dtype_name(key_dtype) if dtype == MAP else None,
    )
