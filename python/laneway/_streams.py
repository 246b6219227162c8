"""Callers' streams, and requests that are ordered on them."""

import sys
from typing import Any, Protocol

from laneway import _core

LEGACY_STREAM = 1


class _TorchStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...


class _CupyStream(Protocol):
    @property
    def ptr(self) -> int: ...


class _CudaStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


StreamLike = int | _TorchStream | _CupyStream | _CudaStream


def handle_of(stream: Any) -> int:
    """The cudaStream_t. The null stream becomes the legacy stream's other handle, since DLPack forbids 0."""
    if isinstance(stream, int):
        handle = stream
    elif hasattr(stream, "cuda_stream"):
        handle = stream.cuda_stream
    elif hasattr(stream, "ptr"):
        handle = stream.ptr
    elif hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        handle = None
    if isinstance(handle, bool) or not isinstance(handle, int) or not 0 <= handle < 1 << 64:
        raise TypeError(f"stream: expected a torch or CuPy stream, or a cudaStream_t as an int, got {stream!r}")
    return handle or LEGACY_STREAM


def keeper_of(handle: int) -> object:
    """What keeps a consumer's stream alive. Torch never destroys its streams, but CuPy does."""
    cupy = sys.modules.get("cupy")
    if cupy is None or handle == LEGACY_STREAM:
        return None
    current = cupy.cuda.get_current_stream()
    return current if current.ptr == handle else None


class StreamOutputs(dict[str, Any]):
    """The outputs of `run(stream=...)`. Later work on that stream sees them; the host does after `wait`."""

    def __init__(self, outputs: dict[str, Any], request: _core.Receipt | None = None) -> None:
        super().__init__(outputs)
        self._request = request

    def ready(self) -> bool:
        return self._request is None or self._request.ready()

    def wait(self) -> None:
        """Waits for the request, and raises its error, such as an index out of range."""
        if self._request is not None:
            self._request.wait()
