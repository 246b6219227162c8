#!/usr/bin/env bash
# Installs what is missing. With nothing missing it is quick and needs no network.
# usage: scripts/setup.sh build|demo|test|dropin|zoo|ray|optimum|programs|sanitize|windows|wine
set -euo pipefail
cd "$(dirname "$0")/.."

fail() {
  echo "setup: $*" >&2
  exit 1
}

has_header() { echo "#include <$1>" | c++ -std=c++20 -xc++ -E - >/dev/null 2>&1; }

missing_packages() {
  command -v c++ >/dev/null || echo g++
  command -v cmake >/dev/null || echo cmake
  command -v ninja >/dev/null || echo ninja-build
  command -v ccache >/dev/null || echo ccache
  [[ -x .venv/bin/pip ]] || python3 -c 'import ensurepip' 2>/dev/null || echo python3-venv
  has_header fmt/core.h || echo libfmt-dev
  has_header protozero/version.hpp || echo libprotozero-dev
  has_header xxhash.h || echo libxxhash-dev
  has_header CLI/Version.hpp || echo libcli11-dev
  has_header nlohmann/json_fwd.hpp || echo nlohmann-json3-dev
  has_header gtest/gtest.h || echo libgtest-dev
  has_header gmock/gmock.h || echo libgmock-dev

  # For `laneway serve`.
  command -v pkg-config >/dev/null || echo pkgconf
  has_header boost/beast/version.hpp || echo libboost-dev
  has_header openssl/opensslv.h || echo libssl-dev
  has_header zlib.h || echo zlib1g-dev
  has_header prometheus/metric_type.h || echo prometheus-cpp-dev
  pkg-config --exists simdjson 2>/dev/null || echo libsimdjson-dev
  pkg-config --exists protobuf 2>/dev/null || echo libprotobuf-dev
  command -v protoc >/dev/null || echo protobuf-compiler
  pkg-config --exists grpc++ 2>/dev/null || echo libgrpc++-dev
}

install_system_packages() {
  local packages=("$@") as_root=(env DEBIAN_FRONTEND=noninteractive)
  ((${#packages[@]})) || return 0
  command -v apt-get >/dev/null || fail "install your system's equivalents of these Debian packages: ${packages[*]}"
  ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
  echo "setup: installing ${packages[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -qq -y --no-install-recommends "${packages[@]}" >/dev/null
}

install_python_headers() {
  [[ -f $(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] ||
    install_system_packages python3-dev
}

install_libfuzzer() {
  compgen -G '/usr/lib/llvm-*/lib/clang/*/lib/linux/libclang_rt.fuzzer-*.a' >/dev/null || ! command -v apt-get >/dev/null ||
    install_system_packages libclang-rt-dev
}

install_mingw() {
  command -v x86_64-w64-mingw32-g++-posix >/dev/null || install_system_packages g++-mingw-w64-x86-64-posix
}

# Clang and LLD stand in for Microsoft's compiler and linker.
install_wine() {
  hash wine clang lld-link 2>/dev/null || install_system_packages wine wine64 clang lld
}

pip_install() {
  if [[ ! -x .venv/bin/pip ]]; then
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || fail "python3 must be 3.11 or later"
    python3 -m venv .venv
  fi
  .venv/bin/pip install --quiet --disable-pip-version-check --no-compile "$@"
}

install_requirements() {
  local stamp=.venv/requirements-$1.stamp digest
  digest=$(cat requirements/*.txt | cksum)
  [[ -f $stamp && $(<"$stamp") == "$digest" ]] && return
  echo "setup: installing requirements/$1.txt into .venv"
  pip_install -r "requirements/$1.txt"
  echo "$digest" >"$stamp"
}

# In an environment of its own, since it needs an older transformers.
install_tensorflow() {
  local stamp=.cache/tensorflow/requirements.stamp
  cmp -s requirements/tensorflow.txt $stamp && return
  echo "setup: installing requirements/tensorflow.txt into .cache/tensorflow"
  python3 -m venv .cache/tensorflow
  .cache/tensorflow/bin/python -m pip install --quiet --disable-pip-version-check -r requirements/tensorflow.txt
  cp requirements/tensorflow.txt $stamp
}

# Into a folder that only their tests put on PYTHONPATH, since they would change the versions in .venv.
install_apart() {
  local folder=.venv/apart/$1
  cmp -s "requirements/$1.txt" "$folder/requirements.stamp" && return
  echo "setup: installing requirements/$1.txt into $folder"
  rm -rf "$folder"
  pip_install --no-warn-conflicts "${@:2}" --target "$folder" -r "requirements/$1.txt"
  cp "requirements/$1.txt" "$folder/requirements.stamp"
}

# Laid out as a Python environment on Windows is.
install_windows_wheels() {
  local folder=.cache/windows
  cmp -s requirements/windows.txt $folder/requirements.stamp && return
  echo "setup: installing requirements/windows.txt into $folder"
  rm -rf $folder
  pip_install --no-deps --only-binary :all: --platform win_amd64 --target $folder/Lib/site-packages -r requirements/windows.txt
  cp requirements/windows.txt $folder/requirements.stamp
}

# Looks where cmake/Dependencies.cmake does.
find_nvidia_header() {
  local root
  for root in ${CUDA_HOME:-} ${CUDA_PATH:-} /usr/local/cuda /usr/local /usr .venv/lib/python*/site-packages/nvidia/*; do
    compgen -G "$root/include/$1" || compgen -G "$root/include/*-linux-gnu/$1" || continue
    return
  done
  return 1
}

install_nvidia_wheels() {
  local header version
  for header in cuda.h nvrtc.h cublasLt.h crt/host_defines.h nv/target nvtx3/nvToolsExt.h; do
    if ! find_nvidia_header $header >/dev/null; then
      install_requirements cuda
      return
    fi
  done
  find_nvidia_header cudnn.h >/dev/null && return
  version=$(awk '$2 == "CUDA_VERSION" { print int($3 / 1000) }' "$(find_nvidia_header cuda.h)")
  echo "setup: installing cuDNN for CUDA $version into .venv"
  pip_install --no-deps "$(grep cudnn requirements/cuda.txt | sed "s/cu13/cu$version/")"
}

fetch_ort_headers() {
  [[ -n ${LANEWAY_ORT_INCLUDE:-} || -f .cache/ort/include/onnxruntime_ep_c_api.h ]] && return
  install_requirements headers
  echo "setup: fetching ONNX Runtime's headers into .cache/ort/include"
  .venv/bin/python scripts/fetch_ort_headers.py .cache/ort/include
}

mapfile -t missing < <(missing_packages)
install_system_packages "${missing[@]}"
case ${1:-} in
  build) ;;
  demo) install_requirements demo ;;
  test)
    install_requirements test
    install_requirements check
    install_apart clients
    install_python_headers
    install_libfuzzer
    ;;
  dropin) install_requirements dropin ;;
  zoo)
    install_requirements zoo
    install_tensorflow
    ;;
  ray) install_apart ray ;;
  optimum) install_apart optimum --no-deps ;;
  programs) install_apart programs ;;
  sanitize) install_libfuzzer ;;
  windows) install_mingw ;;
  wine)
    install_mingw
    install_wine
    install_windows_wheels
    ;;
  *) fail "expected one of build, demo, test, dropin, zoo, ray, optimum, programs, sanitize, windows and wine" ;;
esac
fetch_ort_headers
install_nvidia_wheels
