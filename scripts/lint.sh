#!/usr/bin/env bash
# clang-format and clang-tidy over all C, C++ and CUDA code, ruff over all Python, and mypy over the package.
# Needs `scripts/provision.sh --tests --lint` and a run of scripts/test.sh.
set -euo pipefail
cd "$(dirname "$0")/.."

git ls-files -z '*.c' '*.h' '*.cpp' '*.hpp' '*.cu' '*.cuh' ':!*/fixtures/*' | xargs -0 clang-format --dry-run --Werror
.deps/venv/bin/ruff format --check
.deps/venv/bin/ruff check
scripts/check_includes.py
# The installed package has the generated modules too. mypy reports nothing inside site-packages.
rm -rf build/python/typed && mkdir build/python/typed
cp -r .deps/venv/lib/python3*/site-packages/cukiln build/python/typed/
cp -r python/cukiln build/python/typed/
.deps/venv/bin/mypy build/python/typed/cukiln benchmarks scripts

# A unity build parses each heavy header once for a whole target, which makes clang-tidy five times as fast.
cmake -B build-lint -G Ninja --log-level=WARNING -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0
cp -r build/generated build-lint/
mkdir -p build-lint/samples/own_operation && cp -r build/samples/own_operation/engine build-lint/samples/own_operation/
run-clang-tidy -quiet -p build-lint -j "$(nproc)" -header-filter="^$PWD/[a-z_]+/" \
  -extra-arg-before="-isystem$PWD/.deps/llvm/usr/include/llvm-15" -checks=-bugprone-suspicious-include \
  "^$PWD/([a-z_]+/|build-lint/.*/Unity/)"
# The bindings are a project of their own, which scripts/test_python.sh has configured.
clang-tidy -quiet -p build/python/native -header-filter="^$PWD/python/" -checks=-bugprone-suspicious-include \
  build/python/native/CMakeFiles/_native.dir/Unity/unity_0_cxx.cxx
