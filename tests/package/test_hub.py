"""hf://OWNER/NAME, from a cache that the test fills as huggingface_hub lays it out."""

import json
import os
import subprocess
import sys
import urllib.request

import pytest
from small_models import SCORER

import laneway

COMMIT = "a" * 40


@pytest.fixture
def offline(tmp_path, monkeypatch):
    for name, file in {"plain": "onnx/model.onnx", "odd": "variants/small [1].onnx"}.items():
        repository = tmp_path / f"models--owner--{name}"
        link = repository / "snapshots" / COMMIT / file
        for folder in (link.parent, repository / "refs", repository / "blobs"):
            folder.mkdir(parents=True)
        (repository / "blobs/0").write_bytes(SCORER)
        link.symlink_to(repository / "blobs/0")
        (repository / "refs/main").write_text(COMMIT)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return lambda *words: subprocess.run([sys.executable, *words], capture_output=True, text=True)


def test_load_and_the_command_find_the_file(offline):
    addresses = ["hf://owner/plain", "hf://owner/plain@main/", "hf://owner/odd/variants/small [1].onnx"]
    program = f"import laneway\nfor a in {addresses}: print(laneway.load(a, device='reference').outputs[0].name)"
    name = laneway.load(SCORER, device="reference").outputs[0].name
    assert offline("-c", program).stdout == f"{name}\n" * 3
    assert name in offline("-m", "laneway", "inspect", addresses[0]).stdout


def test_the_command_serves_it_under_its_name(offline):
    options = ["--device", "reference", "--http-port", "0", "--grpc-port", "off"]
    command = [sys.executable, "-m", "laneway", "serve", "hf://owner/plain", "renamed=hf://owner/plain", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env={**os.environ, "PATH": ""}) as server:
        try:
            address = server.stdout.readline().split()[-1]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            index = json.load(direct.open(f"http://{address}/v2/repository/index", b""))
        finally:
            server.terminate()
    assert [(entry["name"], entry["state"]) for entry in index] == [("plain", "READY"), ("renamed", "READY")]


@pytest.mark.parametrize(
    ("address", "cause"),
    [("hf://owner/odd", "has no model.onnx"), ("hf://owner/absent", "cannot fetch"), ("hf://plain", "expected hf://")],
)
def test_a_wrong_address_gives_one_line(offline, address, cause):
    refused = offline("-m", "laneway", "serve", address)
    assert (refused.returncode, refused.stderr.count("\n"), cause in refused.stderr) == (1, 1, True)
