#!/usr/bin/env bash
# Runs clang-tidy on every C and C++ file that the build compiles, or on the files given.
# usage: scripts/tidy.sh BUILD_DIR [FILE...]
set -euo pipefail
cd "$(dirname "$0")/.."
build=$1
shift

# A unity build lists only its groups, so each file gets its group's command. One that several targets compile is checked once.
mkdir -p "$build/tidy"
.venv/bin/python - "$build/compile_commands.json" >"$build/tidy/compile_commands.json" <<'END'
import json, pathlib, re, sys

units = []
for unit in json.load(open(sys.argv[1])):
    source = unit["file"]
    files = re.findall(r'#include "(.*)"', pathlib.Path(source).read_text()) if "/Unity/" in source else [source]
    command = unit["command"].replace(" -fno-keep-inline-dllexport", "")  # CMake gives it to MinGW, and Clang lacks it
    units += [unit | {"file": file, "command": command.replace(f"-c {source}", f"-c {file}")} for file in files]
json.dump(list({unit["file"]: unit for unit in reversed(units)}.values()), sys.stdout)
END

compiled_files() {
  .venv/bin/python -c 'import json, sys; print(*{unit["file"] for unit in json.load(sys.stdin)}, sep="\n")' \
    <"$build/tidy/compile_commands.json" | grep -vF -e "$(realpath "$build")/" -e /site-packages/ | sort
}

if (($#)); then printf '%s\n' "$@"; else compiled_files; fi |
  xargs -d '\n' -n 1 -P "$(nproc)" .venv/bin/clang-tidy -p "$build/tidy" --quiet --extra-arg=-Wno-unknown-warning-option
