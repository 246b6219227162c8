"""Programs that others wrote and built give their own results under `laneway exec`. See requirements/programs.txt."""

import importlib.util
import os
import re
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
from plugin_sessions import under_exec

from bench.models import catalog
from bench.models.zoo.feeds import utterance

pytestmark = pytest.mark.full

PROGRAMS = Path(os.environ.get("LANEWAY_PROGRAMS", Path(__file__).parents[2] / ".venv/apart/programs"))


def test_sherpa_onnx_finds_the_same_speech(device, tmp_path):
    """A C++ program with a libonnxruntime of its own, which is built for the CPU alone."""
    silero = importlib.util.find_spec("silero_vad")
    if silero is None or not PROGRAMS.exists():
        pytest.skip("run `make setup-dropin setup-programs`")
    rate = 16000
    pause = np.zeros(rate)
    speech = np.concatenate([pause, utterance(1, rate), pause, utterance(0.75, rate), pause])
    noisy = speech + np.random.default_rng(0).normal(0, 0.005, speech.shape)
    with wave.open(str(tmp_path / "in.wav"), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((noisy * 32767).clip(-32768, 32767).astype("<i2"))

    def words(provider):
        model = Path(silero.origin).with_name("data") / "silero_vad.onnx"
        options = [f"--silero-vad-model={model}", f"--vad-provider={provider}"]
        return [PROGRAMS / "bin/sherpa-onnx-vad", *options, tmp_path / "in.wav", tmp_path / f"{provider}.wav"]

    variables = {"LD_LIBRARY_PATH": f"{PROGRAMS}/sherpa_onnx/lib:{os.environ.get('LD_LIBRARY_PATH', '')}"}
    theirs = subprocess.run(words("cpu"), capture_output=True, text=True, env=os.environ | variables, check=True)
    ours = under_exec("--", *words("cuda"), **variables)
    assert re.findall(r"laneway: .*", ours.stderr) == ["laneway: took silero_vad.onnx"]
    spans = [re.findall(r"^[\d.]+ -- [\d.]+$", result.stderr, re.M) for result in (ours, theirs)]
    assert spans[0] == spans[1]
    assert len(spans[0]) == 2
    assert (tmp_path / "cuda.wav").read_bytes() == (tmp_path / "cpu.wav").read_bytes()


def test_ort_s_own_tool_runs_a_model(device):
    tool = [sys.executable, "-m", "onnxruntime.tools.onnxruntime_test", catalog.path("mlp_small"), "3"]
    result = under_exec("--", *tool, "--symbolic_dims", "batch=2")
    assert "iterations: 3" in result.stdout
    assert "laneway: took mlp_small.onnx" in result.stderr.splitlines()
