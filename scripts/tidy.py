"""Runs clang-tidy on every C and C++ file that a build compiles, or on the files given.

Most of the time goes into the same headers for each file. So each group of a unity build is first checked as one
file, and only one that fails has its files checked apart, which decides.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CLANG_TIDY = Path(sys.executable).with_name("clang-tidy")

# Joined files repeat their includes, and clang-format finds those that one file repeats.
FOR_JOINED_FILES = (f"--config-file={ROOT / '.clang-tidy'}", "--checks=-readability-duplicate-include")


@dataclass(frozen=True)
class Unit:
    """An entry of compile_commands.json."""

    directory: str
    command: str
    file: str

    def members(self) -> list[Path]:
        names = re.findall(r'#include "(.*)"', Path(self.file).read_text()) if "/Unity/" in self.file else [self.file]
        return [Path(name) for name in names]

    def entry_for(self, file: Path, neighbours: Sequence[Path] = ()) -> dict[str, str]:
        """The file finds headers as if it were beside `neighbours`."""
        # CMake gives this flag to MinGW, and Clang lacks it.
        command = self.command.replace(" -fno-keep-inline-dllexport", "").replace(f"-c {self.file}", f"-c {file}")
        command += "".join(f" -iquote {shlex.quote(str(neighbour.parent))}" for neighbour in neighbours)
        return {"directory": self.directory, "command": command, "file": str(file)}


@dataclass(frozen=True)
class Group:
    files: list[Path]
    joined: Path | None  # their texts in one file, since some checks skip what is included


def write_groups(build: Path, folder: Path, chosen: set[Path]) -> list[Group]:
    """Writes the joined files, and the commands for all. A file that several targets compile is in one group."""
    groups: list[Group] = []
    entries: dict[Path, dict[str, str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        unit = Unit(entry["directory"], entry["command"], entry["file"])
        ours = (file for file in unit.members() if not file.is_relative_to(build) and "site-packages" not in file.parts)
        files = [file for file in ours if file not in entries and (not chosen or file.resolve() in chosen)]
        entries |= {file: unit.entry_for(file) for file in files}
        joined = folder / f"{len(groups)}{files[0].suffix}" if len(files) > 1 else None
        if joined:
            joined.write_bytes(b"\n".join(file.read_bytes() for file in files))
            entries[joined] = unit.entry_for(joined, files)
        if files:
            groups.append(Group(files, joined))
    if missing := chosen - {file.resolve() for file in entries}:
        sys.exit(f"{build} does not compile {', '.join(map(str, sorted(missing)))}")
    (folder / "compile_commands.json").write_text(json.dumps(list(entries.values())))
    return groups


def findings_in(file: Path, folder: Path, options: Sequence[str] = ()) -> str:
    command = [CLANG_TIDY, "-p", folder, "--quiet", "--extra-arg=-Wno-unknown-warning-option", *options, file]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    return f"clang-tidy fails on {file}\n{result.stdout}{result.stderr}" if result.returncode else ""


def passes(group: Group, folder: Path) -> bool:
    if group.joined and not findings_in(group.joined, folder, FOR_JOINED_FILES):
        return True
    findings = "".join(findings_in(file, folder) for file in group.files)
    print(findings, end="", flush=True)
    return not findings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("files", type=Path, nargs="*")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    folder = build / "tidy"
    folder.mkdir(exist_ok=True)
    groups = write_groups(build, folder, {file.resolve() for file in arguments.files})
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(lambda group: passes(group, folder), groups))
    print(f"clang-tidy checked {sum(len(group.files) for group in groups)} files")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
