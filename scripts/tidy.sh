#!/usr/bin/env bash
# Runs clang-tidy on every C and C++ file that the build compiles, or on the files given.
# usage: scripts/tidy.sh BUILD_DIR [FILE...]
set -euo pipefail
cd "$(dirname "$0")/.."
build=$1
shift

compiled_files() {
  .venv/bin/python -c 'import json, sys; print(*{unit["file"] for unit in json.load(sys.stdin)}, sep="\n")' \
    <"$build/compile_commands.json" | grep -vF -e "$(realpath "$build")/" -e /site-packages/ | sort
}

if (($#)); then printf '%s\n' "$@"; else compiled_files; fi |
  xargs -d '\n' -n 1 -P "$(nproc)" .venv/bin/clang-tidy -p "$build" --quiet --extra-arg=-Wno-unknown-warning-option
