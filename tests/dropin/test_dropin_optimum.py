"""Trained models as optimum exports them: in optimum itself through install(), and in Laneway's Generator."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from bench.models.files import ROOT

pytestmark = pytest.mark.trained

MODELS = {
    "t5-small": ("google-t5/t5-small", "text2text-generation-with-past"),
    "whisper-tiny": ("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
    "flan-t5-small": ("google/flan-t5-small", "text2text-generation-with-past"),
    "SmolLM2-135M-Instruct": ("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past"),
    "distilgpt2": ("distilbert/distilgpt2", "text-generation-with-past"),
}


def python(*arguments):
    path = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    command, variables = [sys.executable, *arguments], os.environ | {"PYTHONPATH": path}
    result = subprocess.run(command, capture_output=True, text=True, env=variables, timeout=1800)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def exported(request, build_dir):
    if importlib.util.find_spec("optimum") is None:
        pytest.skip("optimum is not installed; see requirements/optimum.txt")
    (source, task), folder = MODELS[request.param], build_dir / "optimum" / request.param
    if not folder.exists():
        unfinished = folder.with_suffix(".part")
        python("-m", "optimum.exporters.onnx", "--model", source, "--task", task, unfinished)
        unfinished.rename(folder)
    return folder


@pytest.mark.parametrize("exported", ["t5-small", "whisper-tiny"], indirect=True)
@pytest.mark.parametrize(("layout", "parts"), [("merged", 2), ("apart", 3)])
def test_optimum_generates_the_same_tokens_with_and_without_io_binding(exported, layout, parts, engine):
    script = Path(__file__).with_name("optimum_tokens.py")
    real, ours = (json.loads(python(script, exported, on, layout).splitlines()[-1]) for on in ("real", engine))
    assert len(real["plain"][0]) >= 2
    assert ours == {"parts": parts, "plain": real["plain"], "bound": real["plain"], "devices": [engine]}


@pytest.mark.parametrize(
    ("exported", "layout"),
    [
        *((name, "whole") for name in MODELS if name != "t5-small"),
        ("flan-t5-small", "apart"),
        ("whisper-tiny", "apart"),
    ],
    indirect=["exported"],
)
def test_the_generator_gives_the_tokens_of_transformers(exported, layout, engine, tmp_path):
    for file in exported.iterdir():
        if layout == "whole" or "merged" not in file.name:
            (tmp_path / file.name).symlink_to(file)
    script = Path(__file__).with_name("generated_tokens.py")
    report = json.loads(python(script, MODELS[exported.name][0], tmp_path, engine).splitlines()[-1])
    assert len(report["expected"][0]) >= 2
    assert report["alone"] == report["together"] == report["expected"]
    assert report["beams"][0] == report["beams"][1]
    assert report["weights"] < 1.02
