"""Trained models from the hub, beside the libraries that they were published for."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import openai
import pytest
from huggingface_hub import hf_hub_download, snapshot_download

pytestmark = pytest.mark.trained

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["A man is eating food.", "  Grüße aus KÖLN, 東京!\n", "", "the cat sat on the mat " * 70]


def test_embeddings_match_sentence_transformers(start, tmp_path):
    folder = shutil.copytree(snapshot_download(MINILM, allow_patterns="*.json"), tmp_path / "minilm")
    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder)
    server = start(folder, "--precision", "fp32")
    client = openai.OpenAI(base_url=f"http://{server.urls['http']}/v1", api_key="none")
    ours = [one.embedding for one in client.embeddings.create(model="minilm", input=SENTENCES).data]
    program = f"""from sentence_transformers import SentenceTransformer
print(SentenceTransformer({MINILM!r}, device="cpu").encode({SENTENCES!r}).tolist())"""
    apart = {"PYTHONPATH": str(Path(sys.prefix, "apart/optimum"))}
    theirs = subprocess.run([sys.executable, "-c", program], env=os.environ | apart, stdout=subprocess.PIPE, check=True)
    np.testing.assert_allclose(ours, json.loads(theirs.stdout), atol=2e-6)
