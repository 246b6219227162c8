"""Compares one model at one batch, in a process of its own, by replaying CUDA graphs of each side."""

import json
import math
import warnings
from collections.abc import Callable
from typing import Any

import onnx
import torch

from bench.companion import Measure, serve
from bench.models import zoo
from bench.models.requests import Tensors
from bench.torch_peer import laneway_side
from bench.torch_peer.job import Job
from bench.torch_peer.replays import Replays
from bench.torch_peer.subject import Subject, subject_named
from bench.torch_peer.torch_side import TorchSide

LONGEST_FAILURE = 400


class Comparison:
    def __init__(self, job: Job, subject: Subject) -> None:
        self._job, self._subject = job, subject
        self._on_gpu = job.device.startswith("cuda")
        if self._on_gpu:
            torch.cuda.set_device(int(job.device.partition(":")[2] or 0))
        place = "cuda" if self._on_gpu else "cpu"
        self._names = [port.name for port in onnx.load(subject.path, load_external_data=False).graph.output]
        requests = [subject.request(seed, job.batch) for seed in range(job.streams)]
        self._requests = [{name: torch.from_numpy(x).to(place) for name, x in tensors.items()} for tensors in requests]
        inputs = [list(tensors.values()) for tensors in self._requests]
        peer = TorchSide(job.model, subject, place)
        self._expected = in_float32 = [self._by_name(peer.in_float32(x)) for x in inputs]
        if not subject.has_weights_of_file:
            self._expected = laneway_side.on_onnx_runtime(subject.path, requests, job.batch)
        self._sides = {"torch": self._side(lambda: peer.compiled(inputs), in_float32)} if job.with_peer else {}
        if not job.tune_alone:
            self._add_laneway()

    def _by_name(self, outputs: list[torch.Tensor]) -> Tensors:
        return {name: y.float().cpu().numpy() for name, y in zip(self._names, outputs, strict=True)}

    def _side(self, make: Callable[[], Replays], expected: list[Tensors]) -> Measure:
        """Does all but the timing now. If one side fails, the other is still measured."""
        # Other workers share the card.
        torch.cuda.empty_cache()
        try:
            replays = make()
            error = max(map(self._subject.error, map(self._by_name, replays.outputs()), expected))
        except Exception as cause:
            failure = f"{type(cause).__name__}: {' '.join(str(cause).split())}"[:LONGEST_FAILURE]
            return lambda: {"failure": failure}
        checked = {"largest_error": error if math.isfinite(error) else None, "captured": replays.is_captured}
        return lambda: {"items_per_second": replays.per_second(self._job.seconds) * self._job.batch, **checked}

    def _add_laneway(self) -> None:
        path, device = self._subject.path, self._job.device
        self._sides["laneway"] = self._side(
            lambda: laneway_side.warmed(path, device, [*self._requests]), self._expected
        )

    def measure(self) -> dict[str, Any]:
        if self._job.tune_alone:
            self._add_laneway()
        return {
            "device": self._job.device,
            "gpu": {"name": torch.cuda.get_device_name()} if self._on_gpu else None,
            "torch_version": torch.__version__,
            "batch": self._job.batch,
            **{name: time_side() for name, time_side in self._sides.items()},
        }


def prepare(job_as_json: str) -> Measure:
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    job = Job(**json.loads(job_as_json))
    try:
        subject = subject_named(job.model, job.sequence)
    except (ModuleNotFoundError, zoo.UnavailableError) as error:
        skipped = {"skipped": str(error)}
        return lambda: skipped
    return Comparison(job, subject).measure


if __name__ == "__main__":
    serve(prepare)
