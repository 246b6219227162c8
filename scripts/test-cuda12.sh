#!/usr/bin/env bash
# Builds against CUDA 12's wheels, and compiles the kernels with its NVRTC. Through ccache, only the files that include
# NVIDIA's headers are compiled again.
# usage: scripts/test-cuda12.sh BUILD_DIR
set -euo pipefail
cd "$(dirname "$0")/.."
build=$(realpath "$1")-cuda12

if ! cmp -s requirements/cuda12.txt "$build/env/requirements.txt"; then
  python3 -m venv "$build/env"
  "$build/env/bin/pip" install --quiet --disable-pip-version-check --no-deps -r requirements/cuda12.txt
  cp requirements/cuda12.txt "$build/env/requirements.txt"
fi
# One test includes cupti.h, which must not be that of an installed CUDA 13.
CPLUS_INCLUDE_PATH=$(echo "$build"/env/lib/python*/site-packages/nvidia/cuda_cupti/include)
export CPLUS_INCLUDE_PATH
cmake -S . -B "$build" --log-level=WARNING -DLANEWAY_CUDA=12 -DLANEWAY_PYTHON="$build/env/bin/python" \
  -DLANEWAY_WARNINGS_AS_ERRORS="$(sed -n 's/^LANEWAY_WARNINGS_AS_ERRORS:BOOL=//p' "$1/CMakeCache.txt")"
cmake --build "$build" --parallel "${JOBS:-$(nproc)}" --target laneway_tests
"$build/laneway_tests" --gtest_brief=1 --gtest_filter='Nvrtc*:*Gpu*:*cuda*'
