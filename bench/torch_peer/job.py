"""What a worker is asked to do."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass

from bench.companion import Companion
from bench.torch_peer.rows import Row


@dataclass(frozen=True)
class Job(Row):
    device: str
    seconds: float  # of each side's timing
    with_peer: bool = True
    tune_alone: bool = True  # whether Laneway loads only in the worker's turn, when nothing else uses the GPU
    sequence: int = 128

    def start(self, environment: Mapping[str, str]) -> Companion:
        return Companion("bench.torch_peer.worker", json.dumps(dataclasses.asdict(self)), environment=environment)
