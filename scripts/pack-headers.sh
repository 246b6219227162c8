#!/usr/bin/env bash
# Copies the third-party headers into .carry/include, where CMake also looks for them.
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p .carry/include
for header in fmt/core.h protozero/version.hpp xxhash.h CLI/Version.hpp nlohmann/json_fwd.hpp; do
  path=$(echo "#include <$header>" | c++ -std=c++20 -xc++ -M - | grep -o "[^ ]*/$header" | sed -n 1p)
  cp -rL "${path%"$header"}${header%%/*}" .carry/include
done
cp -rL "${LANEWAY_ORT_INCLUDE:-.cache/ort/include}/." .carry/include/onnxruntime
