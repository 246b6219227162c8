"""Checks that each folder of src includes only the folders that src/CMakeLists.txt lets it use."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "src"


def read_layers(source: Path) -> dict[str, set[str]]:
    """What each folder may include. A name counts only once it has been declared, so there can be no cycle."""
    layers: dict[str, set[str]] = {}
    for line in re.findall(r"^laneway_layer\((.*)\)", (source / "CMakeLists.txt").read_text("utf-8"), re.MULTILINE):
        name, *used = line.split()
        layers[name] = {name}.union(*(layers.get(other, ()) for other in used))
    return layers


def find_faults(source: Path) -> Iterator[str]:
    layers = read_layers(source)
    for folder in sorted(path for path in source.iterdir() if path.is_dir()):
        if folder.name not in layers:
            yield f"{folder}: CMakeLists.txt does not declare this folder"
            continue
        for path in sorted(path for path in folder.rglob("*") if path.suffix in (".h", ".cpp")):
            for included in re.findall(r'^#\s*include "([^"/]+)/', path.read_text("utf-8"), re.MULTILINE):
                if (included in layers or included == "..") and included not in layers[folder.name]:
                    yield f"{path}: {folder.name} may not include {included}"


if __name__ == "__main__":
    sys.exit("\n".join(find_faults(SOURCE)) or None)
