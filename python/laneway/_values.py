"""A caller's Python objects as the extension module takes them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laneway import _core
from laneway._errors import InvalidInputError
from laneway._types import CODES, MAP, OPTIONAL, SEQUENCE, STRING, TensorInfo

Operand = NDArray[Any] | _core.Buffer


def as_input(declared: Mapping[str, TensorInfo], name: str, value: Any) -> Operand:
    what = f'input "{name}"'
    if name in declared:
        return as_operand(value, declared[name], what)
    # An initializer may be fed, as an array. The library refuses any other name, and suggests the nearest.
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OSUT":
        return _as_plain_array(np.asarray(value), what)
    return _core.create_container(OPTIONAL, ())


def as_operand(value: Any, declared: TensorInfo, what: str) -> Operand:
    """It waits for the work that produces another library's tensor."""
    code = CODES[declared.dtype_name]
    if declared.element is None:
        if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
            return _core.Buffer.from_dlpack(value, what, writable=False)
        return _as_elements(value, code, what)

    element = declared.element
    if code == OPTIONAL:
        return _core.create_container(OPTIONAL, ()) if value is None else as_operand(value, element, what)
    if code == SEQUENCE:
        if not isinstance(value, list | tuple):
            raise InvalidInputError(f"{what}: expected a list, got {type(value).__name__}")
        items = (as_operand(item, element, f"{what}, item {i}") for i, item in enumerate(value))
        return _core.create_container(SEQUENCE, tuple(items))
    if not isinstance(value, Mapping):
        raise InvalidInputError(f"{what}: expected a dict, got {type(value).__name__}")
    keys = _as_elements(list(value), CODES[declared.key_dtype_name or "int64"], f"{what}, keys")
    values = _as_elements(list(value.values()), CODES[element.dtype_name], f"{what}, values")
    if len(keys.shape) != 1 or len(values.shape) != 1:
        raise InvalidInputError(f"{what}: expected a number or a string as each key and each value")
    return _core.create_container(MAP, (keys, values))


def _as_elements(value: Any, declared: int, what: str) -> Operand:
    try:
        if declared == STRING:
            return _as_strings(value)
        array = np.asarray(value)
        # Python's numbers have no width, so they take the model's. Arrays are never cast.
        if isinstance(value, int | float | list | tuple) and not isinstance(value, np.generic):
            dtype = _core.numpy_dtype(declared)
            kinds = {"b": "b", "i": "biu", "u": "biu"}.get(dtype.kind, "biu" if "int" in dtype.name else "biuf")
            if array.size == 0 or array.dtype.kind in kinds:
                array = np.asarray(value, dtype)
    except (ValueError, OverflowError) as error:
        raise InvalidInputError(f"{what}: {error}") from None
    if array.dtype.kind in "SUT":
        raise InvalidInputError(f"{what}: expected {_core.dtype_name(declared)}, got strings")
    return _as_plain_array(array, what)


def _as_plain_array(array: NDArray[Any], what: str) -> NDArray[Any]:
    array = np.require(array, array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="), ["C", "A"])
    try:
        _core.dtype_code(array.dtype)
    except InvalidInputError as error:
        raise InvalidInputError(f"{what}: {error}") from None
    return array


def _as_strings(value: Any) -> _core.Buffer:
    array = np.asarray(value, object)
    strings = []
    for item in array.ravel().tolist():
        if not isinstance(item, str | bytes):
            raise ValueError(f"expected strings, got {type(item).__name__}")
        strings.append(item.encode(errors="surrogateescape") if isinstance(item, str) else item)
    return _core.create_strings(strings, array.shape)
