"""Waiting for the work that writes a raw pointer, which, unlike a DLPack tensor, cannot say where that work is."""

import sys
import time

from laneway import _cuda

_REFUSED_DURING_CAPTURE = 900
_PATIENCE_SECONDS = 1


def wait_for_producers(device: str, user_stream: int | None) -> None:
    """Without a stream of the session's, libraries such as Ultralytics count on the current one without saying so."""
    gpu = _cuda.gpu_named(device)
    streams = {user_stream} if user_stream is not None else _current_streams(gpu.ordinal)
    for stream in streams:
        gpu.wait_for(stream or _cuda.LEGACY_STREAM)


def _current_streams(ordinal: int) -> set[int]:
    streams = {0}
    if (torch := sys.modules.get("torch")) is not None and torch.cuda.is_initialized():
        streams.add(torch.cuda.current_stream(ordinal).cuda_stream)
    if (cupy := sys.modules.get("cupy")) is not None:
        streams.add(cupy.cuda.get_current_stream(ordinal).ptr)
    return streams


def wait_for_gpu(device: str) -> None:
    """The wait is refused while another thread captures a graph, which takes Laneway about a millisecond."""
    driver = _cuda.gpu_named(device).driver
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (result := driver._call(driver._library.cuCtxSynchronize)) == _REFUSED_DURING_CAPTURE:
        if time.monotonic() > deadline:
            break
    driver._check(result, "wait for the GPU")
