#!/usr/bin/env bash
# Runs the host tests under a sanitizer.
# Usage: scripts/sanitize.sh address,undefined|thread [--build-only | CTEST_ARGUMENTS]
set -euo pipefail
cd "$(dirname "$0")/.."
sanitizers=$1
build=build-${sanitizers%%,*}
shift

# Unoptimised, the build takes half as long and reports name every frame.
cmake -B "$build" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=None -DCUKILN_SANITIZE="$sanitizers" \
  -DCUKILN_BUILD_SAMPLES=OFF -DCUKILN_BUILD_BENCHMARKS=OFF
cmake --build "$build" --parallel "$(nproc)"
if [[ ${1:-} == --build-only ]]; then exit; fi

# Shared with scripts/test.sh, so that NVRTC, which is not under test, does not compile everything again.
export CUKILN_CACHE_DIR=$PWD/build/test-cache
export TSAN_OPTIONS="suppressions='$PWD/tests/thread_sanitizer.supp' ${TSAN_OPTIONS:-}"
# Older sanitizer runtimes fail under the address randomisation of newer kernels.
setarch --addr-no-randomize ctest --test-dir "$build" --output-on-failure --parallel "$(nproc)" --label-exclude gpu "$@"
