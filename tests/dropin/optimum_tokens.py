"""Generates with optimum as its documentation does, and prints the tokens and what ran the models.

usage: optimum_tokens.py FOLDER real|reference|cuda:0 merged|apart
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np

from bench.models.zoo.feeds import utterance

SENTENCES = ["translate English to German: The bridge is closed.", "translate English to French: Good morning!"]


def main(folder, device, layout):
    if device != "real":
        import laneway.onnxruntime

        laneway.onnxruntime.install()
        warnings.filterwarnings("error", "laneway:")
    import transformers
    from optimum.onnxruntime import ORTModelForSeq2SeqLM, ORTModelForSpeechSeq2Seq

    if "whisper" in folder.name:
        sound = utterance(2, 16000) + np.random.default_rng(0).normal(0, 0.005, 32000)
        features = transformers.AutoFeatureExtractor.from_pretrained(folder)
        kind, inputs = ORTModelForSpeechSeq2Seq, features(sound, sampling_rate=16000, return_tensors="pt")
        options = {"language": "en"}
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        kind, inputs, options = ORTModelForSeq2SeqLM, tokenizer(SENTENCES, padding=True, return_tensors="pt"), {}

    provider = "CUDAExecutionProvider" if device.startswith("cuda") else "CPUExecutionProvider"
    model = kind.from_pretrained(folder, use_merged=layout == "merged", provider=provider)
    report = {"parts": len(model.parts)}
    for way in ("plain",) if device == "real" else ("plain", "bound"):
        model.use_io_binding = way == "bound"
        report[way] = model.generate(**inputs.to(model.device), **options, max_new_tokens=5, num_beams=1).tolist()
    if device != "real":
        report["devices"] = sorted({part.session.laneway_model.device for part in model.parts})
    print(json.dumps(report))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
