"""DETR and ResNet-50 with their trained weights from the Hugging Face hub, exported to ONNX on first use."""

import json
import warnings
from dataclasses import dataclass
from pathlib import Path

DETECTOR = "facebook/detr-resnet-50"
CLASSIFIER = "microsoft/resnet-50"


@dataclass(frozen=True)
class Trained:
    path: Path
    labels: dict[int, str]


def fetch(repository: str, folder: Path) -> Trained:
    path = folder / f"{repository.replace('/', '--')}.onnx"
    labels = path.with_suffix(".json")
    if not labels.is_file():
        print(f"exporting {repository} to {path}", flush=True)
        folder.mkdir(parents=True, exist_ok=True)
        labels.write_text(json.dumps(_export(repository, path)))
    return Trained(path, {int(number): name.split(",")[0] for number, name in json.loads(labels.read_text()).items()})


def _export(repository: str, path: Path) -> dict[int, str]:
    import torch
    import transformers

    if repository == DETECTOR:
        network = transformers.DetrForObjectDetection.from_pretrained(repository)
        size, outputs = 800, ["logits", "pred_boxes"]
    else:
        network = transformers.AutoModelForImageClassification.from_pretrained(repository)
        size, outputs = 224, ["logits"]

    network.register_forward_hook(lambda module, inputs, result: tuple(result[name] for name in outputs))
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            network.eval(),
            (torch.zeros(1, 3, size, size),),
            path,
            input_names=["pixel_values"],
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in ("pixel_values", *outputs)},
            opset_version=17,
            dynamo=False,
        )
    return dict(network.config.id2label)
