#!/usr/bin/env bash
# Runs a command with a new Wine prefix, in which the Windows wheels that scripts/setup.sh installs are the active
# Python environment.
# usage: scripts/with-wine.sh COMMAND...
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
WINEPREFIX=$(mktemp -d)
# Without Mono and Gecko, Wine does not offer to download them. The locale gives it file names in UTF-8.
export WINEPREFIX WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml=' LC_ALL=C.UTF-8 VIRTUAL_ENV=Z:$root/.cache/windows
unset LANEWAY_ORT_LIBRARY LANEWAY_CACHE_DIR CONDA_PREFIX
trap 'wineserver --kill || true; wineserver --wait; rm -rf "$WINEPREFIX"' EXIT
# Otherwise Wine's own processes start with each command, and hold its pipes open for seconds after it.
wineserver --persistent
wineboot --init >/dev/null 2>&1
"$@"
