#!/usr/bin/env bash
# Makes BUILD_DIR/site/laneway out of links to the sources and to what is built, for PYTHONPATH. It needs no pip.
# usage: scripts/link-package.sh BUILD_DIR
set -euo pipefail
shopt -s nullglob
package=$1/site/laneway
mkdir -p "$package"
find "$package" -xtype l -delete
for file in "$(dirname "$0")"/../python/laneway/* "$1"/_core.*.so; do
  [[ $file == */__pycache__ ]] || ln -sfnr "$file" "$package/${file##*/}"
done
ln -sfn ../.. "$package/lib"
ln -sfn ../.. "$package/bin"
