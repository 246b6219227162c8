"""What ONNX Runtime takes as a feed, in the form that Laneway takes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

import laneway
from laneway._types import is_flat
from laneway.onnxruntime._ort_module import OnDemand
from laneway.onnxruntime._value import content_of, is_real, reshaped

# ONNX Runtime would take seconds to load and run a larger model, only to show its outputs' ranks.
_MOST_WEIGHT_BYTES_TO_TRY = 256 << 20

_as_text = np.frompyfunc(lambda item: item if isinstance(item, str | bytes) else str(item), 1, 1)


class Feeds:
    """Raises UnsupportedError for a feed that only ONNX Runtime's own module can run."""

    def __init__(self, model: laneway.Model, real: OnDemand) -> None:
        self._model = model
        self._real = real
        self._declared = {info.name: info for info in model.inputs}
        self._flat = {info.name for info in model.inputs if is_flat(info)}
        self._scalars = {info.name for info in model.inputs if info.shape == ()}
        self._acts_as_scalars: dict[frozenset[tuple[str, int]], bool] = {}

    def is_plain(self, feed: Mapping[str, Any]) -> bool:
        """Whether it needs no adapting."""
        for name, value in feed.items():
            if type(value) is not np.ndarray or name not in self._flat or (value.ndim and name in self._scalars):
                return False
        return True

    def adapted(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        values = {name: self._adapted(name, value) for name, value in feed.items() if self._counts(name, value)}
        ranks = {
            name: len(value.shape)
            for name, value in values.items()
            if name in self._scalars and getattr(value, "shape", ()) != ()
        }
        if not ranks:
            return values
        # ONNX Runtime checks no shape against a scalar's, and computes with the one that it gets.
        if any(math.prod(values[name].shape) != 1 for name in ranks) or not self._keeps_ranks(values, ranks):
            raise laneway.UnsupportedError(f"the inputs {list(ranks)} are declared as scalars, and are given as arrays")
        return values | {name: reshaped(values[name], ()) for name in ranks}

    def _counts(self, name: str, value: Any) -> bool:
        """ONNX Runtime passes over any name that is fed None."""
        declared = self._declared.get(name)
        if value is None and declared is not None and declared.dtype_name != "optional":
            raise laneway.UnsupportedError(f'input "{name}" is None')
        return value is not None

    def _adapted(self, name: str, value: Any) -> Any:
        declared = self._declared.get(name)
        value = content_of(value)
        if declared is None:
            # Laneway does not list the initializers that may be fed, so only ONNX Runtime knows what to convert to.
            has_type = isinstance(value, laneway.Tensor) or (
                isinstance(value, np.ndarray) and value.dtype.kind in "biufV"
            )
            if not has_type and self._real.may_override(name):
                raise laneway.UnsupportedError(
                    f'the initializer "{name}" is fed something other than numbers in an array'
                )
            return value
        if is_real(value):
            raise laneway.UnsupportedError(f'input "{name}" is an OrtValue that only ONNX Runtime can read')
        if declared.dtype_name == "string" and isinstance(value, list | np.ndarray):
            # Any object's text counts, such as that of the NaN which pandas has for a missing string.
            array = np.asarray(value, object if isinstance(value, list) else None)
            return np.asarray(_as_text(array), object) if array.dtype == object else array
        if is_flat(declared) and isinstance(value, list):
            try:
                return np.asarray(value, declared.dtype)
            except (TypeError, ValueError, OverflowError) as error:
                raise laneway.InvalidInputError(f'input "{name}": {error}') from None
        return value

    def _keeps_ranks(self, values: Mapping[str, Any], ranks: Mapping[str, int]) -> bool:
        """Whether inputs of one element give the outputs that scalars give. The first such request shows it."""
        key = frozenset(ranks.items())
        if key not in self._acts_as_scalars:
            is_small = self._model.runtime.stats()["weight_bytes"] <= _MOST_WEIGHT_BYTES_TO_TRY
            found = self._real.output_ranks(values) if is_small else {}
            self._acts_as_scalars[key] = all(
                info.shape is None or found.get(info.name, len(info.shape)) == len(info.shape)
                for info in self._model.outputs
            )
        return self._acts_as_scalars[key]
