"""Models of the Hugging Face Hub, named as hf://OWNER/NAME[@REVISION][/PATH]."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from laneway._errors import FileError, InvalidArgumentError

_Source = TypeVar("_Source")

_ADDRESS = re.compile(r"hf://(?P<repository>[^/@]+/(?P<name>[^/@]+))(?:@(?P<revision>[^/]+))?(?:/(?P<path>.*))?")
_MODEL = ("model.onnx",)
# The first of each is the one that must be there. Repositories hold many variants, so only one set is fetched.
_GENERATORS = (
    ("decoder_model_merged.onnx", "encoder_model.onnx"),
    ("decoder_model.onnx", "decoder_with_past_model.onnx", "encoder_model.onnx"),
)


def is_address(source: object) -> bool:
    return isinstance(source, str) and source.startswith("hf://")


def _parse(address: str) -> re.Match[str]:
    parts = _ADDRESS.fullmatch(address.strip())
    if parts is None or ".." in Path(parts["path"] or "").parts:
        raise InvalidArgumentError(f"expected hf://OWNER/NAME, with @REVISION and /PATH if needed, got {address!r}")
    return parts


def name_of(address: str) -> str:
    return _parse(address)["name"]


def _client(address: str) -> Any:
    try:
        import huggingface_hub
    except ImportError:
        raise FileError(f"{address} needs huggingface_hub: pip install 'laneway[text]'") from None
    return huggingface_hub


def _listing(address: str) -> set[Path] | None:
    """The files below the address's path. None where the hub does not say, and the cache must do."""
    parts, client = _parse(address), _client(address)
    try:
        files = map(Path, client.list_repo_files(parts["repository"], revision=parts["revision"]))
    except Exception:
        return None
    path = (parts["path"] or "").strip("/")
    return {file.relative_to(path) for file in files if file.is_relative_to(path)}


def _download(address: str, patterns: Sequence[str]) -> Path:
    """Gives the address's place in the cache. The patterns follow its path."""
    parts, snapshot_download = _parse(address), _client(address).snapshot_download
    path = (parts["path"] or "").strip("/")
    allowed = [(glob.escape(path) + pattern).lstrip("/") for pattern in patterns]
    try:
        return Path(snapshot_download(parts["repository"], revision=parts["revision"], allow_patterns=allowed), path)
    except Exception as error:  # those of the hub, of its HTTP client and of the file system
        raise FileError(f"cannot fetch {address}: {' '.join(str(error).split())}") from error


def _download_first(address: str, sets: Sequence[Sequence[str]]) -> Path:
    listing = _listing(address)
    for names in sets:
        for folder in ("", "onnx/"):
            if listing is not None and Path(folder, names[0]) not in listing:
                continue
            # External data lies beside its file, under a longer name.
            file = _download(address, [f"/{folder}{name}*" for name in names]) / folder / names[0]
            if file.is_file():
                return file
    raise FileError(f"{address} has no model.onnx, also not in onnx/; add the path of its ONNX file to the address")


def file_of(source: _Source) -> _Source | Path:
    """Anything but an address is given back."""
    if not isinstance(source, str) or not is_address(source):
        return source
    if not source.strip().endswith(".onnx"):
        return _download_first(source, [_MODEL])
    if not (file := _download(source, ["*"])).is_file():
        raise FileError(f"cannot fetch {source}: the repository has no such file")
    return file


def folder_of(source: str | os.PathLike[str]) -> Path:
    """With the model's tokenizer and settings."""
    if not isinstance(source, str) or not is_address(source):
        return Path(source)
    folder = _download(source, ["/*.json", "/*.jinja"])
    if (folder / "genai_config.json").is_file():
        return _download(source, ["/*.onnx*"])
    _download_first(source, [*_GENERATORS, _MODEL])
    return folder


def path_to_serve(address: str) -> Path:
    if not address.strip().endswith(".onnx") and ((folder := folder_of(address)) / "tokenizer.json").is_file():
        return folder
    return Path(file_of(address))
