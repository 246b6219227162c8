"""Waiting for the work that writes a raw pointer, which, unlike a DLPack tensor, cannot say where that work is."""

import sys

from laneway import _cuda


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
