#!/usr/bin/env bash
# Makes BUILD_DIR/dist out of the wheel in BUILD_DIR/wheel: one for Python 3.11, and one for all later versions through
# the stable ABI. They differ only in the extension module, and bring the server's libraries with them.
# usage: scripts/make-wheels.sh BUILD_DIR
set -euo pipefail
build=$(realpath "$1")
cd "$(dirname "$0")/.."
export PATH=$PWD/.venv/bin:$PATH
[[ -f $build/liblaneway_server.so ]] || { echo "a wheel needs the server, which this build lacks" >&2 && exit 1; }
rm -rf "$build/dist"
plain=$(echo "$build"/wheel/*.whl)

for tags in 3.11:cp311:cp311:cpython-311 3.12:cp312:abi3:abi3; do
  IFS=: read -r version python_tag abi_tag suffix <<<"$tags"
  if [[ $(python -c 'import sysconfig; print(sysconfig.get_python_version())') != "$version" ]]; then
    other=.cache/python$version
    [[ -x $other/bin/python ]] || python scripts/fetch_python.py "$version" "$other"
    make python-module BUILD_DIR="$build" FOR_PYTHON="$PWD/$other/bin/python"
  fi
  work=$build/wheel/$abi_tag
  wheel unpack --dest "$work" "$plain"
  rm "$work"/*/laneway/_core.*.so
  cp "$build"/_core."$suffix"*.so "$work"/*/laneway/
  wheel pack --dest-dir "$work" "$work"/*/
  tagged=$(wheel tags --remove --python-tag "$python_tag" --abi-tag "$abi_tag" "$work"/*.whl)
  auditwheel repair --wheel-dir "$build/dist" "$work/$tagged"
done
