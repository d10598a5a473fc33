#!/usr/bin/env bash
# Builds the release archive and wheels into dist/, and checks that they need no more than glibc 2.28.
# The toolchain comes from conda-forge through micromamba, under .deps/. Needs CUDA's headers: see provision.sh.
#
#   scripts/release.sh [PYTHON_VERSION...]    by default 3.10, 3.11 and 3.12, whose wheel also serves later ones
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
machine=$(uname -m)
toolchain=$root/.deps/release
work=$root/build-release
sysroot=$toolchain/$machine-conda-linux-gnu/sysroot
(($#)) || set -- 3.10 3.11 3.12
export PIP_DISABLE_PIP_VERSION_CHECK=1
unset PYTHONPATH

fail() { echo "release.sh: $*" >&2 && exit 1; }

conda_environment() {
  local prefix=$1
  shift
  [[ $(cat "$prefix/packages.txt" 2>/dev/null) == "$*" ]] && return
  command -v micromamba >/dev/null || fail "micromamba is not installed; it supplies the toolchain"
  echo "Installing from conda-forge, in $prefix: $*"
  micromamba create -q -y -p "$prefix" -c conda-forge "$@"
  echo "$*" >"$prefix/packages.txt"
}

use_toolchain() {
  local platform=linux-${machine/x86_64/64}
  conda_environment "$toolchain" "gxx_$platform=14" "sysroot_$platform=2.28" llvmdev=20 spdlog xxhash libhiredis \
    cli11 openssl=3 zlib cmake ninja patchelf auditwheel python=3.12
  export PATH=$toolchain/bin:$PATH CC=$machine-conda-linux-gnu-gcc CXX=$machine-conda-linux-gnu-g++
  # The built-in specs lack conda's run path. RHEL 8's libstdc++ is too old, so each binary has its own.
  "$CXX" -dumpspecs >"$work/specs"
  export LDFLAGS="-specs='$work/specs' -static-libstdc++ -Wl,--enable-new-dtags"
}

# The licences of what is compiled in or carried along.
add_licences() {
  local package unpacked
  mkdir -p "$prefix/share/licenses"
  for package in llvmdev spdlog fmt xxhash libhiredis cli11; do
    unpacked=$(sed -n 's/.*"extracted_package_dir": "\(.*\)".*/\1/p' "$toolchain/conda-meta/$package"-[0-9]*.json)
    find "$unpacked/info/licenses" -type f -exec cat {} + >"$prefix/share/licenses/$package.LICENSE"
  done
}

build_archive() {
  cmake -B "$work/build" -G Ninja --log-level=WARNING -DCMAKE_PREFIX_PATH="$toolchain" -DCUKILN_REDISTRIBUTABLE=ON \
    -DCUKILN_BUILD_TESTS=OFF -DCUKILN_BUILD_SAMPLES=OFF -DCUKILN_BUILD_BENCHMARKS=OFF
  cmake --build "$work/build" --parallel "$(nproc)" -- --quiet -k 0
  prefix=$work/cukiln-$(sed -n 's/^CMAKE_PROJECT_VERSION:STATIC=//p' "$work/build/CMakeCache.txt")-linux-$machine
  rm -rf "$prefix"
  cmake --install "$work/build" --strip --prefix "$prefix" >/dev/null
  # The fleet tier needs the very version of hiredis that it was compiled against.
  cp -L "$toolchain"/lib/libhiredis.so.[0-9] "$prefix/lib/"
  add_licences
  tar -czf "dist/${prefix##*/}.tar.gz" --owner=0 --group=0 -C "$work" "${prefix##*/}"
}

# Runs a program on glibc 2.28 itself, with no library of this machine within reach.
on_old_glibc() {
  "$sysroot/lib64/ld-2.28.so" --inhibit-cache --library-path "$sysroot/lib64:$work/libgcc" "$@"
}

check_archive() {
  local file newest
  mkdir -p "$work/libgcc" && cp "$toolchain/lib/libgcc_s.so.1" "$work/libgcc/"
  for file in "$prefix"/{bin/*,libexec/cukiln/*,lib/*.so*}; do
    newest=$(readelf --version-info "$file" | grep -oE 'GLIBC_[0-9.]+' | sort -uV | tail -n 1)
    printf '%s\n' "$newest" GLIBC_2.28 | sort -CV || fail "$file needs $newest"
    if readelf --dynamic "$file" | grep -E 'libstdc\+\+|PATH.*(\[|:)/'; then fail "$file depends on this machine"; fi
  done
  on_old_glibc "$prefix/bin/cukiln" compile samples/own_template/scale.cu --kernel 'scale<float, 128>' --arch sm_90a
  # A C++ engine has its own libstdc++, and exceptions must still reach it.
  env -u CC -u CXX -u LDFLAGS cmake -S samples/outside_project -B "$scratch/engine" -G Ninja --log-level=WARNING \
    -DCMAKE_PREFIX_PATH="$prefix"
  cmake --build "$scratch/engine" -- --quiet
  CUKILN_ON_MISS=fail "$scratch/engine/engine" 2>/dev/null || (($? == 1)) || fail "an exception was lost"
  "$scratch/engine/engine"
}

build_and_check_wheel() {
  local version=$1 python=$root/.deps/python$1 venv=$scratch/venv$1 wheels=$scratch/wheels$1
  conda_environment "$python" "python=$version" pip
  "$python/bin/python" -m pip wheel -q --no-deps --wheel-dir "$wheels" . -C "cmake.define.CUKILN_PREFIX=$prefix"
  # Fails if a binary needs anything that the tag does not promise.
  auditwheel repair --plat "manylinux_2_28_$machine" --only-plat --wheel-dir "$wheels/repaired" "$wheels"/*.whl
  "$python/bin/python" -m venv "$venv"
  "$venv/bin/pip" install -q "$(echo "$wheels"/repaired/*.whl)[cu13]"
  on_old_glibc "$venv/bin/python" -I -c 'import cukiln'
  "$venv/bin/python" -I tests/python/installed_alone.py
  cp "$wheels"/repaired/*.whl dist/
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export CUKILN_CACHE_DIR=$scratch/cache
mkdir -p "$work" dist
use_toolchain
build_archive
check_archive
for version in "$@"; do build_and_check_wheel "$version"; done
ls -l dist
