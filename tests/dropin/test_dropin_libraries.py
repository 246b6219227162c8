"""Unmodified libraries give the same results through install() as with onnxruntime. See requirements/dropin.txt."""

import functools
import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from libraries import WORDS

from bench.models import minilm
from bench.models.files import ROOT

pytestmark = pytest.mark.full

# How many models each runs, and what it must find.
CASES = {
    "rapidocr": (3, lambda found: found["labels"] == WORDS),
    "fastembed": (1, lambda found: np.allclose(np.linalg.norm(found["scores"], axis=1), [1, 1, 1])),
    "silero_vad": (1, lambda found: len(found["labels"]) == 2),
    "silero_vad_opset_15": (1, lambda found: len(found["labels"]) == 2),
    "magika": (1, lambda found: found["labels"] == ["python", "json", "zip"]),
    "ultralytics": (1, lambda found: len(found["labels"]) >= 15),
}


def run_script(script, *arguments, **variables):
    command = [sys.executable, Path(__file__).with_name(script), *arguments]
    variables["PYTHONPATH"] = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr


def write_minilm(folder):
    """The files that fastembed reads."""
    files = [minilm.find(file) for file in (minilm.MODEL, minilm.TOKENIZER)]
    if None in files:
        pytest.skip("MiniLM is missing; run `python -m bench.models minilm`")
    folder.mkdir()
    for file in files:
        (folder / file.name).symlink_to(file)
    (folder / "config.json").write_text('{"pad_token_id": 0}')
    (folder / "tokenizer_config.json").write_text('{"model_max_length": 512, "pad_token": "[PAD]"}')
    (folder / "special_tokens_map.json").write_text("{}")


@pytest.fixture(scope="module")
def use(tmp_path_factory):
    """Gives what a library reports on a device, or with the real onnxruntime."""
    folder = tmp_path_factory.mktemp("libraries")
    offline = {"YOLO_AUTOINSTALL": "false", "YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(folder)}
    offline |= {"FASTEMBED_CACHE_PATH": str(folder / "cache"), "ORT_DISABLE_TELEMETRY": "1"}

    @functools.cache
    def report(name, device=None):
        if name == "ultralytics" and not (folder / "yolov8n.onnx").exists():
            run_script("seeded_yolo.py", folder, **offline)
        if name == "fastembed" and not (folder / "minilm").exists():
            write_minilm(folder / "minilm")
        package = "laneway" if device else "real"
        run_script("libraries.py", name, folder, package, **offline, LANEWAY_DEVICE=device or "")
        return json.loads((folder / f"{name}.{package}.json").read_text())

    return report


@pytest.mark.parametrize("name", CASES)
def test_a_library_gives_the_same_results(name, any_device, use):
    package = name.removesuffix("_opset_15")
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"{package} is not installed; see requirements/dropin.txt")
    model_count, is_right = CASES[name]
    wanted, report = use(name)["results"], use(name, any_device)
    found = report["results"]
    assert is_right(wanted), wanted

    assert (report["devices"], report["warnings"]) == ([any_device] * model_count, [])
    assert report["served"] == report["calls"] > 0

    # As for whole models: the largest error over the largest magnitude, for TF32 and for fp32.
    tolerance = 1e-2 if any_device.startswith("cuda") else 1e-4
    assert found.get("labels") == wanted.get("labels")
    np.testing.assert_allclose(
        found["scores"], wanted["scores"], rtol=0, atol=tolerance * np.abs(wanted["scores"]).max()
    )
    np.testing.assert_allclose(found.get("boxes", []), wanted.get("boxes", []), rtol=0, atol=1)
