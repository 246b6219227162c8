"""One call of `quantize`, from the samples to the file."""

import os
import secrets
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import onnx
from onnx import external_data_helper
from tqdm import tqdm

import laneway
from laneway._quantize import QuantizeReport
from laneway._quantizer import samples as sampling
from laneway._quantizer.calibration import Calibration, calibrate
from laneway._quantizer.errors import Distance, Judge
from laneway._quantizer.graph import Graph, Width
from laneway._quantizer.rewriting import Imitation, Mix, lowered
from laneway._quantizer.samples import Sample
from laneway._quantizer.search import Search
from laneway._quantizer.timing import Timer

_Item = TypeVar("_Item")

_FORMAT_VERSION = "1"
# The search leaves this share of the tolerance unused, for the requests that it has not seen.
_MARGIN = 0.85
# The imitation holds the weights twice, and protobuf stops at 2 GiB.
_LARGEST_MODEL = 1000 << 20


@dataclass(frozen=True)
class _Candidate:
    mix: Mix
    model: onnx.ModelProto
    loaded: laneway.Model
    held_out: Distance
    failed_checks: int


def _runtimes(device: str | None) -> tuple[laneway.Runtime, laneway.Runtime]:
    """For the search, which is all float32, and for checking the file, which must be on the engine."""
    name = device or os.environ.get("LANEWAY_DEVICE") or "auto"
    try:
        chosen = laneway.Runtime(name, tf32=True if name == "reference" else None)
    except laneway.DeviceUnavailableError:
        if name != "auto":
            raise
        return _runtimes("reference")
    return chosen, laneway.Runtime("reference", tf32=True) if name == "auto" and chosen.device == "cpu" else chosen


class Job:
    def __init__(self, source: Path, output: Path, judge: Judge, device: str | None, shows_progress: bool) -> None:
        self._source, self._output, self._judge, self._shows_progress = source, output, judge, shows_progress
        self._searching, self._checking = _runtimes(device)
        self._search_samples: list[Sample] = []
        self._held_out: list[Sample] = []

    def _tracked(self, items: Sequence[_Item], title: str) -> Iterable[_Item]:
        bar: Iterable[_Item] = tqdm(items, title, disable=not self._shows_progress, mininterval=1)
        return bar

    def _load_exactly(self, model: onnx.ModelProto) -> laneway.Model:
        return self._searching.load(model.SerializeToString(), precision="fp32")

    def _read_model(self) -> onnx.ModelProto:
        model = onnx.load(self._source, format="protobuf", load_external_data=False)
        outside = (tensor for tensor in model.graph.initializer if external_data_helper.uses_external_data(tensor))
        files = {
            self._source,
            *(self._source.parent / external_data_helper.ExternalDataInfo(tensor).location for tensor in outside),
        }
        if self._output.exists() and any(map(self._output.samefile, files)):
            raise laneway.InvalidArgumentError(f"{self._output} is the model itself; write to another file")
        if sum(file.stat().st_size for file in files) > _LARGEST_MODEL:
            raise laneway.UnsupportedError(
                f"{self._source} passes the limit of {_LARGEST_MODEL >> 20} MiB for quantize"
            )
        # In the Hugging Face cache the data is a link, which onnx does not follow.
        for tensor in model.graph.initializer:
            if external_data_helper.uses_external_data(tensor):
                place = external_data_helper.ExternalDataInfo(tensor)
                with (self._source.parent / place.location).open("rb") as file:
                    file.seek(place.offset or 0)
                    tensor.raw_data = file.read(place.length or -1)
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")
        external_data_helper.load_external_data_for_model(model, str(self._source.parent))
        return model

    def run(self, given: str | os.PathLike[str] | Iterable[Mapping[str, Any]]) -> QuantizeReport:
        if self._output.is_dir() or not os.access(self._output.parent, os.W_OK):
            raise laneway.FileError(
                f"cannot write {self._output}: expected a file's name in a folder that can be written"
            )
        original = self._searching.load(self._source, precision="fp32")
        model = self._read_model()
        requests = sampling.read_requests(given)
        graph = Graph(model, {name for feeds in requests.values() for name in feeds})
        samples = [
            sampling.with_results(name, requests[name], original) for name in self._tracked(list(requests), "float32")
        ]
        del original
        self._judge.check_can_judge(samples[0])
        self._search_samples, self._held_out = sampling.split(samples)

        calibration = calibrate(graph, self._search_samples, self._load_exactly, self._tracked)
        if not calibration.profiles:
            return QuantizeReport(
                None, {"no file": "the model's own graph has no float32 convolution or matrix product"}
            )
        imitation = Imitation(graph, calibration)
        search = Search(calibration, imitation, self._load_exactly(imitation.model), self._search_samples)
        search.build_ladder(self._tracked)
        found = self._climb(search, graph, calibration)
        if found is None:
            return QuantizeReport(
                None, {"no file": f"nothing below float32 stays inside the tolerance of {self._judge.tolerance:g}"}
            )
        if not self._checking.device.startswith("cuda"):
            speed_up = search.seconds(dict.fromkeys(found.mix, Width.FLOAT32)) / max(search.seconds(found.mix), 1e-18)
            return self._finish(found, search, speed_up, "in these layers, estimated without a GPU", model.ByteSize())
        as_given = self._checking.load(self._source)
        timer = Timer(as_given, self._search_samples[0].feeds)
        found, rate = self._fastest(found, graph, calibration, timer)
        speed_up = rate / timer.requests_a_second(as_given)
        if speed_up <= 1:
            return QuantizeReport(None, {"no file": f"the best mix has {speed_up:.2f} times the speed of the original"})
        return self._finish(found, search, speed_up, timer.method, model.ByteSize())

    def _check(self, graph: Graph, calibration: Calibration, mix: Mix, failed_checks: int) -> _Candidate | Distance:
        """The distance of one that fails on any sample."""
        model = lowered(graph, calibration, mix)
        loaded = self._checking.load(model.SerializeToString())
        for title, samples in (("checking", self._search_samples), ("held out", self._held_out)):
            distance = self._judge.measure(
                (sample, loaded.run(sample.feeds)) for sample in self._tracked(samples, title)
            )
            if not self._judge.accepts(distance):
                return distance
        return _Candidate(mix, model, loaded, distance, failed_checks)

    def _climb(self, search: Search, graph: Graph, calibration: Calibration) -> _Candidate | None:
        rung, margin, failed_checks = 0, _MARGIN, 0
        while (rung := search.first_rung_inside(self._judge, margin, rung)) < len(search.ladder):
            if isinstance(found := self._check(graph, calibration, search.ladder[rung], failed_checks), _Candidate):
                return found
            rung, margin, failed_checks = rung + 1, margin * _MARGIN ** (failed_checks + 1), failed_checks + 1
        return None

    def _fastest(
        self, found: _Candidate, graph: Graph, calibration: Calibration, timer: Timer
    ) -> tuple[_Candidate, float]:
        """Converting to and from 8 bits can cost more than it gains, which only the GPU shows."""
        without_bytes = {
            layer: max(width, Width.FLOAT32 if Width.FP16 in calibration.profiles[layer].obstacles else Width.FP16)
            for layer, width in found.mix.items()
        }
        others = (
            [] if without_bytes == found.mix else [self._check(graph, calibration, without_bytes, found.failed_checks)]
        )
        rates = [(one, timer.requests_a_second(one.loaded)) for one in (found, *others) if isinstance(one, _Candidate)]
        return max(rates, key=lambda timed: timed[1])

    def _write(self, found: _Candidate) -> None:
        facts = {"version": _FORMAT_VERSION, "tolerance": self._judge.tolerance, "error": found.held_out.error}
        facts |= {"metric": "custom" if self._judge.metric else "relative_l2", "held_out_samples": len(self._held_out)}
        if found.held_out.agreement is not None:
            facts |= {"least_agreement": self._judge.agreement, "agreement": found.held_out.agreement}
        earlier = {
            entry.key: entry.value
            for entry in found.model.metadata_props
            if not entry.key.startswith("laneway.quantize.")
        }
        onnx.helper.set_model_props(
            found.model, earlier | {f"laneway.quantize.{key}": str(value) for key, value in facts.items()}
        )
        partial = self._output.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            with partial.open("xb") as file:
                file.write(found.model.SerializeToString())
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self._output)
        except OSError as error:
            raise laneway.FileError(f"cannot write {self._output}: {error.strerror}") from None
        finally:
            partial.unlink(missing_ok=True)

    def _finish(
        self, found: _Candidate, search: Search, speed_up: float, method: str, bytes_before: int
    ) -> QuantizeReport:
        self._write(found)
        distance, counts = found.held_out, Counter(found.mix.values())
        summary = {
            "wrote": str(self._output),
            "error": f"{distance.error:.3g} at worst, on {len(self._held_out)} held-out samples",
            "tolerance": f"{self._judge.tolerance:g}",
        }
        if distance.agreement is not None:
            summary["agreement"] = (
                f"{distance.agreement:.2%} of the discrete outputs; {self._judge.agreement:.2%} is needed"
            )
        if found.failed_checks:
            summary["note"] = f"{found.failed_checks} faster mixes failed a check, so these samples were tried again"
        summary |= {
            "speed-up": f"{speed_up:.2f} times, {method}",
            "size": f"{found.model.ByteSize() / 2**20:.1f} MiB, from {bytes_before / 2**20:.1f}",
            "layers": ", ".join(f"{counts[width]} {width}" for width in Width),
        }
        layers = tuple((layer.name, str(width), search.reason_for(layer, width)) for layer, width in found.mix.items())
        return QuantizeReport(self._output, summary, distance.error, distance.agreement, speed_up, layers)
