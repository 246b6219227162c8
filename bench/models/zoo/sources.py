"""Where the files of the zoo come from."""

import gzip
import importlib
from dataclasses import dataclass
from pathlib import Path

import onnx

from bench.models import minilm
from bench.models.files import OFFLINE_KIT, digest_of, refresh
from bench.models.zoo import weightless
from bench.models.zoo.entry import FOLDER, Entry, UnavailableError

GRAPHS = FOLDER / "graphs"
KIT = OFFLINE_KIT / "zoo"


@dataclass(frozen=True)
class Exported:
    """By `export(entry)` in a module of `exporters`, which gives a graph without its seeded weights."""

    module: str
    depends_on: tuple[str, ...] = ()

    def digest(self, entry: Entry) -> str:
        return digest_of(f"zoo/exporters/{self.module}", *(f"zoo/{module}" for module in self.depends_on))[:12]

    def export(self, entry: Entry) -> onnx.ModelProto:
        try:
            graph: onnx.ModelProto = importlib.import_module(f"bench.models.zoo.exporters.{self.module}").export(entry)
        except ModuleNotFoundError as error:
            advice = "run `make setup-zoo`, or bring a fresh offline kit"
            raise UnavailableError(f"{entry.name} needs {error.name}: {advice}") from error
        return graph

    def graph(self, entry: Entry) -> Path:
        """The slow step, and the only one that needs the exporter. The offline kit holds its result."""
        path = GRAPHS / f"{entry.name}.{self.digest(entry)}.onnx.gz"

        def save() -> None:
            path.write_bytes(gzip.compress(self.export(entry).SerializeToString(), compresslevel=6, mtime=0))

        if (KIT / path.name).is_file():
            return KIT / path.name
        refresh(path.with_suffix(".stamp"), "exported", save)
        return path

    def write(self, entry: Entry, path: Path) -> None:
        graph = onnx.load_from_string(gzip.decompress(self.graph(entry).read_bytes()))
        path.unlink(missing_ok=True)  # a running process may have mapped it
        onnx.save(weightless.restore(graph), path)


@dataclass(frozen=True)
class Converted:
    """From another entry, by the named function of `conversions`."""

    original: Entry
    conversion: str

    def digest(self, entry: Entry) -> str:
        return self.original.digest() + digest_of("zoo/conversions")

    def write(self, entry: Entry, path: Path) -> None:
        from bench.models.zoo import conversions

        path.unlink(missing_ok=True)
        getattr(conversions, self.conversion)(self.original, path)


class MiniLm:
    def digest(self, entry: Entry) -> str:
        return minilm.REPOSITORY

    def write(self, entry: Entry, path: Path) -> None:
        if not (original := minilm.find(minilm.MODEL)):
            raise UnavailableError("MiniLM is missing: run `python -m bench.models minilm`")
        path.unlink(missing_ok=True)
        path.hardlink_to(original)  # ONNX Runtime's tools refuse some symbolic links
