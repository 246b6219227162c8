#!/usr/bin/env bash
# Copies the libraries that the server links into .carry/serving/lib, but for those that every machine has.
# usage: scripts/pack-server-libraries.sh BUILD_DIR
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p .carry/serving/lib
ldd "$1/liblaneway_server.so" |
  awk '$2 == "=>" && $1 !~ /^lib(laneway|c|m|z|ssl|crypto|gcc_s|stdc\+\+)\.so/ { print $3 }' |
  xargs cp -L -t .carry/serving/lib
