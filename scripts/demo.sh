#!/usr/bin/env bash
# The main job: provisions, builds, and quantises an 8192 x 7168 bf16 matrix to FP8.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/provision.sh
[[ -e build/CMakeCache.txt ]] || cmake -B build -G Ninja --log-level=WARNING
cmake --build build --parallel "$(nproc)" --target quantise_sample cukiln_tool

# An empty cache of its own, so that every run shows the compile.
CUKILN_CACHE_DIR=$(mktemp -d)
export CUKILN_CACHE_DIR
trap 'rm -rf "$CUKILN_CACHE_DIR"' EXIT

printf '\n== A first process compiles the kernels\n'
keys=$(build/bin/quantise_sample --compile-only)
echo "$keys"
printf '\n== The first of their cache entries\n'
read -r _ key _ <<<"$keys"
build/bin/cukiln cache show "$key"
printf '\n== A second process finds them on disk\n'
build/bin/quantise_sample
