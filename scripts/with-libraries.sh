#!/usr/bin/env bash
# Runs a command with the NVIDIA wheels of $PYTHON on the library path, so that binaries built elsewhere find them.
# With --ort-cuda, also looks for a CUDA build of ONNX Runtime and names it in LANEWAY_ORT_CUDA_LIBRARY.
# usage: scripts/with-libraries.sh [--ort-cuda] COMMAND...
set -euo pipefail
root=$(dirname "$0")/..
packages=$("${PYTHON:-python3}" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
shopt -s nullglob

for folder in "$packages"/nvidia/*/lib; do
  export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder
done

if [[ $1 == --ort-cuda ]]; then
  shift
  if [[ -z ${LANEWAY_ORT_CUDA_LIBRARY:-} && -f $root/.carry/use_bundle.sh ]]; then
    source "$root/.carry/use_bundle.sh"
    export LANEWAY_ORT_CUDA_LIBRARY=$ORT_ROOT/lib/libonnxruntime.so.1
  elif [[ -z ${LANEWAY_ORT_CUDA_LIBRARY:-} && -f $packages/onnxruntime/capi/libonnxruntime_providers_cuda.so ]]; then
    libraries=("$packages"/onnxruntime/capi/libonnxruntime.so*)
    export LANEWAY_ORT_CUDA_LIBRARY=${libraries[0]:-}
  fi
fi
exec "$@"
