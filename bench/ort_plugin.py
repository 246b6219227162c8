"""What ONNX Runtime's plugin costs beside Laneway's own API, and gains over ONNX Runtime's CUDA provider.

Each side runs in a process of its own, from 1 and from 16 threads of C++. Every thread's last result is checked
against ONNX Runtime's CPU provider.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from bench.models import catalog
from bench.models.requests import request

THREADS = 16
TOLERANCE = 1e-2
BUILD_DIR = Path(os.environ.get("LANEWAY_BUILD_DIR", "build")).resolve()
CPU_LIBRARY = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*"))


@dataclass(frozen=True)
class Figures:
    microseconds: float
    rate: float
    weight_bytes: float
    error: float


class Subject:
    def __init__(self, name: str, folder: Path, device: str) -> None:
        self.name, self.folder, self.device = name, folder / name, device
        self.path = catalog.path(name)
        self.folder.mkdir()
        oracle = onnxruntime.InferenceSession(self.path, providers=["CPUExecutionProvider"])
        feeds = [request(name, thread, 1, 16 if name.endswith("_small") else 128) for thread in range(THREADS)]
        self.expected = [oracle.run(None, feed)[0].ravel() for feed in feeds]
        for thread, feed in enumerate(feeds):
            for key, array in feed.items():
                array.tofile(self.folder / f"{thread}.{key}")
        rows = [(key, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), *x.shape) for key, x in feeds[0].items()]
        (self.folder / "inputs").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))

    def measure(self, side: str, seconds: float, warm_up: float) -> Figures:
        library = os.environ["LANEWAY_ORT_CUDA_LIBRARY"] if side == "ort-cuda" else CPU_LIBRARY
        plugin = BUILD_DIR / "liblaneway_ort_plugin.so"
        words = [BUILD_DIR / "laneway_plugin_bench", side, self.path, self.folder, library, plugin, seconds, warm_up]
        environment = os.environ | {"LANEWAY_DEVICE": self.device, "ORT_DISABLE_TELEMETRY": "1"}
        printed = subprocess.run(list(map(str, words)), stdout=subprocess.PIPE, env=environment, check=True).stdout
        median, rate, weight_bytes = map(float, printed.split())
        errors = [
            np.abs(np.fromfile(self.folder / f"{thread}.{side}", np.float32) - wanted).max() / np.abs(wanted).max()
            for thread, wanted in enumerate(self.expected)
        ]
        return Figures(1e6 * median, rate, weight_bytes, float(np.max(errors)))


def goals(name: str, found: dict[str, Figures]) -> dict[str, bool]:
    own, plugin = found["laneway"], found["plugin"]
    extra, share = plugin.microseconds - own.microseconds, plugin.rate / own.rate
    verdicts = {f"one caller pays {extra:.1f} µs more, of at most 15": extra <= 15}
    if not name.startswith("mlp"):
        verdicts[f"16 threads reach {share:.0%} of Laneway's own API, of at least 90%"] = share >= 0.9
    if "ort-cuda" in found:
        gain = plugin.rate / found["ort-cuda"].rate
        verdicts[f"16 threads reach {gain:.1f} times the CUDA provider, of at least 5"] = gain >= 5
    if "sessions" in found:
        times = found["sessions"].weight_bytes / plugin.weight_bytes
        verdicts[f"ten sessions hold the weights {times:.2f} times"] = times == 1
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["mlp", "resnet50", "roberta"])
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--seconds", type=float, default=0.8, help="of each measurement")
    parser.add_argument("--tune", type=float, default=30, help="seconds in which all sides fill the cache")
    parser.add_argument("--device-memory", action="store_true", help="also measure LanewayDeviceExecutionProvider")
    arguments = parser.parse_args()

    is_right = True
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2 * len(arguments.models)) as pool:
        subjects = list(pool.map(lambda name: Subject(name, Path(folder), arguments.device), arguments.models))
        tuned = [(subject, side) for subject in subjects for side in ("laneway", "plugin") if arguments.tune]
        list(pool.map(lambda job: job[0].measure(job[1], 0, arguments.tune), tuned))
        print(f"{'model':16}{'side':12}{'p50 µs, 1 thread':>18}{'a second, 16':>14}{'weights MiB':>13}{'error':>10}")
        for subject in subjects:
            sides = ["laneway", "plugin", *(["device"] if arguments.device_memory else [])]
            if subject.name.startswith("mlp"):
                sides += ["sessions", *(["ort-cuda"] if os.environ.get("LANEWAY_ORT_CUDA_LIBRARY") else [])]
            found = {side: subject.measure(side, arguments.seconds, 2) for side in sides}
            for side, figures in found.items():
                numbers = f"{figures.microseconds:18.1f}{figures.rate:14,.0f}{figures.weight_bytes / 2**20:13.1f}"
                print(f"{subject.name:16}{side:12}{numbers}{figures.error:10.1e}")
                is_right = is_right and figures.error <= TOLERANCE
            for goal, is_met in goals(subject.name, found).items():
                print(f"  {'met   ' if is_met else 'MISSED'} {goal}", flush=True)
    sys.exit(None if is_right else f"an error is over {TOLERANCE}")


if __name__ == "__main__":
    main()
