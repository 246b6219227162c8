"""Runs `laneway bench` on the project's models, beside the ONNX Runtime that LANEWAY_ORT_CUDA_LIBRARY names."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import report
from bench.models import catalog
from bench.models.files import ROOT

RESULTS = ROOT / "bench" / "results"
PAGE = ROOT / "docs" / "performance.md"
PRECISIONS = ("default", "fp16", "fp32")
MODELS = catalog.FULL + catalog.SMALL


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.run", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=catalog.FULL)
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=("default", "fp16"))
    parser.add_argument("--setups", help="some of shared,sessions,expert, or none; all by default")
    parser.add_argument("--threads", default="1,16")
    parser.add_argument("--seconds", default="1.5")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--laneway", type=Path, default=ROOT / "build" / "laneway", help="the command")
    parser.add_argument("--results", type=Path, default=RESULTS, metavar="FOLDER", help="where GPU.json is updated")
    parser.add_argument("--docs", type=Path, metavar="JSON", help=f"run nothing: put these results in {PAGE.name}")
    return parser.parse_args()


def measure(arguments: argparse.Namespace, name: str, precision: str, ort: str | None) -> report.Run | None:
    """None if the command failed before it measured anything, in which case it has said why."""
    command = [arguments.laneway, "bench", catalog.path(name), "--precision", precision, "--device", arguments.device]
    command += ["--threads", arguments.threads, "--seconds", arguments.seconds]
    if ort:
        command += ["--against", ort, *(["--setups", arguments.setups] if arguments.setups else [])]
    if ort and precision == "fp16":
        command += ["--against-model", catalog.path(name, "fp16-fused" if name.startswith("roberta") else "fp16")]
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "run.json"
        subprocess.run([*command, "--json", output], stdout=subprocess.DEVNULL, check=False)
        if not output.is_file():
            return None
        run: report.Run = json.loads(output.read_text())
    return run | {key: Path(run[key]).name for key in ("model", "against_model") if run[key]}


def results_file_name(run: report.Run) -> str:
    """h100.json for an NVIDIA H100 80GB HBM3, and rtx-4090.json for an NVIDIA GeForce RTX 4090."""
    name = run["gpu"]["name"] if run["gpu"] else run["device"]
    words = re.findall(r"[a-z0-9]+", name.lower())
    return "-".join(word for word in words if not re.fullmatch(r"nvidia|geforce|tesla|\d+gb|hbm.*", word)) + ".json"


def save(run: report.Run, folder: Path) -> Path:
    """Replaces the earlier run of the same model and precision, and keeps the others."""

    def place(run: report.Run) -> tuple[int, int]:
        return PRECISIONS.index(run["precision"]), MODELS.index(Path(run["model"]).stem)

    file = folder / results_file_name(run)
    runs = {place(old): old for old in json.loads(file.read_text())} if file.is_file() else {}
    runs[place(run)] = run
    folder.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps([runs[key] for key in sorted(runs)], indent=1) + "\n")
    return file


def main() -> int:
    arguments = parse_arguments()
    if arguments.docs:
        PAGE.write_text(report.replace_section(PAGE.read_text(), json.loads(arguments.docs.read_text())))
        return 0

    ort = None if arguments.setups == "none" else os.environ.get("LANEWAY_ORT_CUDA_LIBRARY")
    if not ort:
        print("Laneway runs alone. To compare, name a CUDA build of ONNX Runtime in LANEWAY_ORT_CUDA_LIBRARY.")
    catalog.make(arguments.models)
    runs = []
    for precision in arguments.precisions:
        for name in arguments.models:
            if (run := measure(arguments, name, precision, ort)) is None:
                return 1
            runs.append(run)
            print(f"{name}, {precision}: saved in {save(run, arguments.results)}", flush=True)
    print(f"\n{report.markdown(runs)}")
    return 0 if all(run["ok"] for run in runs) else 1


if __name__ == "__main__":
    sys.exit(main())
