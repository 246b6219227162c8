"""Callers' streams, and requests that are ordered on them."""

import sys
import warnings
from typing import Any, Protocol

from laneway import _core
from laneway._backlog import wait_until
from laneway._cuda import LEGACY_STREAM, Gpu, Pooled
from laneway._errors import Error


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


class Enqueued:
    """A request that has been put on a stream."""

    def __init__(self, gpu: Gpu, ticket: _core.Ticket, end: Pooled | None) -> None:
        self._gpu = gpu
        self._ticket = ticket
        self._end = end
        self._is_watched = False

    def ready(self) -> bool:
        return self._end is None or self._gpu.has_passed(self._end)

    def wait(self) -> None:
        self._is_watched = True
        wait_until(self.ready)
        self._gpu.backlog.collect()
        self._ticket.wait()

    def order_before(self, stream: int) -> None:
        # A capture can wait for nothing outside it, and need not: its graph is launched later.
        if self._end is not None and not self._gpu.driver.is_capturing(stream):
            self._gpu.driver.make_wait(stream, self._end.handle)

    def retire(self) -> None:
        """Warns of an error that the caller has not asked about, since the outputs are then wrong."""
        try:
            self._ticket.wait()
        except Error as error:
            if not self._is_watched:
                warnings.warn(f"an earlier request on a stream failed: {error}", RuntimeWarning, stacklevel=1)


class StreamOutputs(dict[str, Any]):
    """The outputs of `run(stream=...)`. Later work on that stream sees them; the host does after `wait`."""

    _request: Enqueued | None = None
    _captured: object = None  # the memory that the caller's graph names

    def ready(self) -> bool:
        return self._request is None or self._request.ready()

    def wait(self) -> None:
        """Waits for the request, and raises its error, such as an index out of range."""
        if self._request is not None:
            self._request.wait()
