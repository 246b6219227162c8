#!/usr/bin/env bash
# Installs a wheel or a git URL into a new environment, and uses the package there, outside the checkout.
# usage: scripts/test-install.sh WHEEL|git+URL [PYTHON]
set -euo pipefail
tests=$(realpath "$(dirname "$0")/../tests/package")
source=$1
[[ $source == git+* ]] || source=file://$(realpath "$source")
python=$(realpath --no-symlinks "$(command -v "${2:-python3}")")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$python" -m venv env
env/bin/pip install --quiet --disable-pip-version-check --no-compile "laneway[ort,quantize,text] @ $source" onnx pytest
cp -r "$tests" tests
cp "$tests/../conftest.py" .
printf '[pytest]\nmarkers =\n  full\n  gpu\n' >pytest.ini
env -u LD_LIBRARY_PATH -u PYTHONPATH -u VIRTUAL_ENV -u LANEWAY_ORT_LIBRARY LANEWAY_CACHE_DIR="$scratch/cache" \
  env/bin/python -m pytest -q -m 'not full' --ignore tests/test_gpu_tensors.py --ignore-glob 'tests/test_pipeline*' tests
