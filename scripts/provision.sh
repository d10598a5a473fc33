#!/usr/bin/env bash
# Installs what a Debian or Ubuntu machine lacks, and says so. System packages come from apt; the CUDA parts and
# DLPack are wheels, unpacked under .deps/. With --tests, also what the tests need; with --lint, the linters too.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(build-essential cmake ninja-build llvm-dev libspdlog-dev libxxhash-dev libhiredis-dev libssl-dev
  libcli11-dev libgtest-dev libgmock-dev python3-venv ca-certificates)
with_tests=false
with_lint=false
for argument in "$@"; do
  case $argument in
    --tests) with_tests=true ;;
    --lint) with_lint=true ;;
    *) echo "usage: $0 [--tests] [--lint]" >&2 && exit 2 ;;
  esac
done
if $with_tests; then packages+=(git pkg-config redis-server openssl python3-dev python3-jsonschema); fi
if $with_lint; then packages+=(ccache clang clang-format clang-tidy libclang-rt-dev); fi

install_packages() {
  local missing=() package as_root=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu, so no system package is installed. Needed: $*"
    return
  fi
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing with apt: ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Runs pip once for each list of arguments; the stamp is written only after it succeeds.
pip_once() {
  local stamp
  stamp=.deps/stamps/$(cksum <<<"$*" | tr ' ' -)
  [[ -e $stamp ]] && return
  [[ -x .deps/venv/bin/pip ]] || python3 -m venv .deps/venv
  echo "Installing with pip, under .deps/: $*"
  .deps/venv/bin/pip install -q "$@"
  mkdir -p .deps/stamps && touch "$stamp"
}

unpack_wheels() { pip_once --no-deps --upgrade --target "$@"; }

toolkit=${CUDA_HOME:-${CUDA_PATH:-/usr/local/cuda}}
toolkit_has() { compgen -G "$toolkit/$1" >/dev/null || compgen -G "$toolkit/targets/*/$1" >/dev/null; }

has_usable_toolkit() {
  toolkit_has include/nvrtc.h && toolkit_has 'lib*/libnvrtc.so.1[2-9]*' &&
    { toolkit_has include/cupti.h || toolkit_has extras/CUPTI/include/cupti.h; } &&
    (($(awk '$2 == "CUDA_VERSION" { print $3 }' "$toolkit/include/cuda.h") >= 12080))
}

# Drivers before 580 cannot load what NVRTC 13 compiles.
needs_cuda_12() {
  local driver
  driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null) || return 1
  ((${driver%%.*} < 580))
}

install_packages "${packages[@]}"

unpack_wheels .deps/dlpack 'apache-tvm-ffi==0.1.*'

wheels=()
if has_usable_toolkit; then
  echo "Using the CUDA toolkit in $toolkit"
else
  wheels+=(nvidia-{cuda-{nvrtc,runtime,cupti,crt,cccl},nvjitlink}==13.0.*)
  if $with_tests; then wheels+=(nvidia-{cuda-nvcc,nvvm}==13.0.*); fi
fi
if needs_cuda_12 && ! toolkit_has 'lib*/libnvrtc.so.12*'; then
  wheels+=(nvidia-{cuda-{nvrtc,runtime,cupti,nvcc,cccl},nvjitlink}-cu12==12.8.*)
fi
if ((${#wheels[@]})); then unpack_wheels .deps/cuda "${wheels[@]}"; fi

if $with_tests; then
  unpack_wheels .deps/old-nvrtc nvidia-{cuda-{nvrtc,runtime,nvcc,cccl},nvjitlink}-cu12==12.8.*
  unpack_wheels .deps/cutlass 'nvidia-cutlass==4.2.0.0'
fi

if $with_lint; then
  pip_once 'ruff==0.17.*' 'mypy==2.5.*'
  # Clang cannot parse the JSON header of LLVM 14 as C++20, so clang-tidy gets that of 15.
  if [[ $(llvm-config --version) == 14.* && ! -d .deps/llvm ]]; then
    echo "Unpacking the headers of LLVM 15 under .deps/"
    apt-get update -qq
    (cd .deps && apt-get download -qq llvm-15-dev && dpkg -x llvm-15-dev_*.deb llvm && rm llvm-15-dev_*.deb)
  fi
fi
