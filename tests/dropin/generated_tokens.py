"""Generates from an exported folder with Laneway, and from its source with transformers, and prints both.

usage: generated_tokens.py SOURCE FOLDER DEVICE
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import transformers

import laneway
from bench.models.zoo.feeds import utterance

TEXTS = ["translate English to German: The bridge is closed.", "The three largest rivers of Europe are", "Why?"]
NEW_TOKENS = 10


def requests_for(source):
    """Gives the model, and for each request its arguments to Laneway's `generate` and to transformers'."""
    config = transformers.AutoConfig.from_pretrained(source)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    if config.model_type != "whisper":
        kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
        prompts = [tokenizer(text, return_tensors="pt").input_ids for text in TEXTS]
        return kind.from_pretrained(source, dtype=torch.float32), [
            ({"prompt_ids": x}, {"input_ids": x}) for x in prompts
        ]
    extractor = transformers.AutoFeatureExtractor.from_pretrained(source)
    start = tokenizer.convert_tokens_to_ids(["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"])
    requests = []
    for seconds in (2, 5):
        sound = utterance(seconds, 16000) + np.random.default_rng(0).normal(0, 0.005, seconds * 16000)
        features = dict(extractor(sound, sampling_rate=16000, return_tensors="pt"))
        requests.append(
            ({"prompt_ids": start, "inputs": features}, features | {"decoder_input_ids": torch.tensor([start])})
        )
    return transformers.AutoModelForSpeechSeq2Seq.from_pretrained(source), requests


def main(source, folder, device):
    model, requests = requests_for(source)
    generator = laneway.Generator(folder, device=device, precision="fp32")
    weights = generator.runtime.stats()["weight_bytes"]

    def theirs(request, beams=1):
        # Not Whisper's own, which cuts sound into segments and drops the stop token.
        tokens = transformers.GenerationMixin.generate(
            model, **request[1], max_new_tokens=NEW_TOKENS, do_sample=False, num_beams=beams
        )
        given = request[1].get("decoder_input_ids", torch.zeros(1, 1))
        return tokens[0, (given if model.config.is_encoder_decoder else request[1]["input_ids"]).shape[1] :].tolist()

    def ours(request, beams=1):
        return list(generator.generate(**request[0], max_new_tokens=NEW_TOKENS, beams=beams))

    with ThreadPoolExecutor(len(requests)) as pool:
        report = {"alone": list(map(ours, requests)), "together": list(pool.map(ours, requests))}
    report |= {"expected": list(map(theirs, requests)), "beams": [ours(requests[0], 3), theirs(requests[0], 3)]}
    print(json.dumps(report | {"weights": generator.runtime.stats()["weight_bytes"] / weights}))


if __name__ == "__main__":
    main(*sys.argv[1:])
