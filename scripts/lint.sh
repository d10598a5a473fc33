#!/usr/bin/env bash
# clang-format and clang-tidy over all C, C++ and CUDA code, ruff over all Python, and mypy over the package.
# Needs `scripts/provision.sh --tests --lint` and a run of scripts/test.sh.
set -euo pipefail
cd "$(dirname "$0")/.."

git ls-files -z '*.c' '*.h' '*.cpp' '*.hpp' '*.cu' '*.cuh' ':!*/fixtures/*' | xargs -0 clang-format --dry-run --Werror
.deps/venv/bin/ruff format --check
.deps/venv/bin/ruff check
.deps/venv/bin/mypy

# A unity build parses each heavy header once for a whole target, which makes clang-tidy five times as fast.
cmake -B build-lint -G Ninja --log-level=WARNING -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0
run-clang-tidy -quiet -p build-lint -j "$(nproc)" -header-filter="^$PWD/[a-z_]+/" \
  -extra-arg-before="-isystem$PWD/.deps/llvm/usr/include/llvm-15" -checks=-bugprone-suspicious-include \
  "^$PWD/([a-z_]+/|build-lint/.*/Unity/)"
# The bindings are a project of their own, which scripts/test_python.sh has configured.
clang-tidy -quiet -p build/python/native -header-filter="^$PWD/python/" -checks=-bugprone-suspicious-include \
  build/python/native/CMakeFiles/_native.dir/Unity/unity_0_cxx.cxx
