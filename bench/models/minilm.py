"""all-MiniLM-L6-v2 with its trained weights: from the Hugging Face hub, or from the offline kit."""

import gzip
import shutil
from pathlib import Path

from bench.models.files import MODELS, OFFLINE_KIT, refresh

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FOLDER = MODELS / "minilm"
MODEL = "onnx/model.onnx"
TOKENIZER = "tokenizer.json"

# Each part of the kit stays under 45 MB, for machines that limit the size of a transfer.
KIT_PARTS = {
    MODEL: ("minilm-1", "minilm-2"),
    TOKENIZER: ("minilm-1",),
}


def kit_parts(file: str) -> list[Path]:
    return [OFFLINE_KIT / part / f"{Path(file).name}.gz" for part in KIT_PARTS[file]]


def find(file: str) -> Path | None:
    """The file, if it can be had without a network."""
    path = FOLDER / Path(file).name
    parts = kit_parts(file)
    if not path.is_file() and all(part.is_file() for part in parts):

        def join_parts() -> None:
            unfinished = path.with_suffix(".unfinished")
            unfinished.write_bytes(b"".join(gzip.decompress(part.read_bytes()) for part in parts))
            unfinished.replace(path)

        refresh(path.with_suffix(".stamp"), "joined", join_parts)
    return path if path.is_file() else None


def fetch(file: str) -> Path:
    """The file, downloaded if need be."""
    if path := find(file):
        return path
    from huggingface_hub import hf_hub_download

    path = FOLDER / Path(file).name
    FOLDER.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copyfile(hf_hub_download(REPOSITORY, file), path.with_suffix(".unfinished"))).replace(path)


def pack() -> None:
    """Writes every file into the offline kit."""
    for file in KIT_PARTS:
        contents = fetch(file).read_bytes()
        parts = kit_parts(file)
        size = -(-len(contents) // len(parts))
        for index, part in enumerate(parts):
            part.parent.mkdir(parents=True, exist_ok=True)
            part.write_bytes(gzip.compress(contents[index * size : (index + 1) * size], compresslevel=1, mtime=0))
