#!/usr/bin/env bash
# Provisions, builds and runs every test. Without a GPU, the tests that need one are reported as skipped.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/provision.sh --tests
CMAKE_GENERATOR=Ninja cmake -B build --log-level=WARNING -DCUKILN_WARNINGS_AS_ERRORS="${CI:-OFF}"
cmake --build build --parallel "$(nproc)"

# The reference is generated, and committed so that it can be read without a build.
if [[ -n ${CI:-} ]]; then diff -r docs/reference build/generated/reference; else cp -r build/generated/reference docs/; fi

export CUKILN_TEST_OLD_NVRTC=$PWD/.deps/old-nvrtc/nvidia/cuda_nvrtc/lib/libnvrtc.so.12
export CUKILN_TEST_CUTLASS=$PWD/.deps/cutlass/cutlass_library/source/include
export CUKILN_CACHE_DIR=$PWD/build/test-cache
ctest --test-dir build --output-on-failure --parallel "$(nproc)" --label-exclude gpu
# One at a time, since some of them time the GPU.
ctest --test-dir build --output-on-failure --label-regex gpu
scripts/test_python.sh
