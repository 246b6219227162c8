"""Uses one library as its documentation does, and saves what it gave and what ran its models.

usage: libraries.py NAME FOLDER real|laneway
"""

import io
import json
import os
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np

from bench.models.zoo.feeds import utterance

WORDS = ["Laneway runs models", "Invoice 20481"]
SENTENCES = ["A dog runs in the park.", "Interest rates rose again this quarter, the bank said.", "Yes."]
YOLO_SIZE = 160


def rapidocr(folder):
    import cv2
    from rapidocr import RapidOCR

    image = np.full((96, 352, 3), 255, np.uint8)
    for row, line in enumerate(WORDS):
        cv2.putText(image, line, (8, 34 + 44 * row), cv2.FONT_HERSHEY_DUPLEX, 0.9, (0, 0, 0), 2, cv2.LINE_AA)
    # By default the image is scaled up to 736 pixels, which takes minutes on the reference device.
    result = RapidOCR(params={"Det.limit_side_len": 96})(image)
    return {"labels": list(result.txts), "scores": list(result.scores), "boxes": result.boxes.tolist()}


def fastembed(folder):
    from fastembed import TextEmbedding

    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=str(folder / "minilm"))
    return {"scores": [vector.tolist() for vector in model.embed(SENTENCES)]}


def silero_vad(folder, opset=16):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    rate = 16000
    pause = np.zeros(rate // 2)
    speech = np.concatenate([pause, utterance(1, rate), pause, pause, utterance(0.75, rate), pause])
    # A recording has a noise floor. Without one, rounding is all that there is in the quiet bands.
    audio = torch.from_numpy(speech + np.random.default_rng(0).normal(0, 0.005, speech.shape))
    model = load_silero_vad(onnx=True, opset_version=opset)
    spans = get_speech_timestamps(audio.float(), model)
    return {"labels": spans, "scores": model.audio_forward(audio.float()[None], rate).tolist()}


def silero_vad_opset_15(folder):
    return silero_vad(folder, opset=15)


def magika(folder):
    from magika import Magika

    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr(zipfile.ZipInfo("words.txt"), " ".join(SENTENCES) * 20)
    table = json.dumps([{"id": index, "text": text} for index, text in enumerate(SENTENCES * 5)], indent=2)
    identify = Magika().identify_bytes
    results = [identify(contents) for contents in (Path(__file__).read_bytes(), table.encode(), archive.getvalue())]
    return {"labels": [str(result.output.label) for result in results], "scores": [result.score for result in results]}


def ultralytics(folder):
    from ultralytics import ASSETS, YOLO

    # On a GPU, it binds torch's pointers.
    device = 0 if os.environ.get("LANEWAY_DEVICE", "").startswith("cuda") else "cpu"
    model = YOLO(folder / "yolov8n.onnx", task="detect")
    boxes = model.predict(ASSETS / "bus.jpg", imgsz=YOLO_SIZE, device=device, verbose=False)[0].boxes
    found = sorted(zip(boxes.cls.tolist(), boxes.xyxy.tolist(), boxes.conf.tolist(), strict=True))
    return dict(zip(("labels", "boxes", "scores"), zip(*found, strict=True), strict=True))


def watch_sessions():
    """Installs the drop-in. Gives how often each session has run, which fills in as they do."""
    import laneway.onnxruntime as ort

    ort.install()
    runs = {}

    def counted(method):
        def count(session, *arguments, **keywords):
            runs[session] = runs.get(session, 0) + 1
            return method(session, *arguments, **keywords)

        return count

    ort.InferenceSession.run = counted(ort.InferenceSession.run)
    ort.InferenceSession.run_with_iobinding = counted(ort.InferenceSession.run_with_iobinding)
    return runs


def main(name, folder, package):
    runs = watch_sessions() if package == "laneway" else {}
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        results = globals()[name](Path(folder))
    models = [session.laneway_model for session in runs]
    report = {
        "results": results,
        "devices": [model.device for model in models],
        "calls": sum(runs.values()),
        "served": sum(runtime.stats()["succeeded"] for runtime in {model.runtime for model in models}),
        "warnings": [str(warning.message) for warning in seen if str(warning.message).startswith("laneway")],
    }
    (Path(folder) / f"{name}.{package}.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
