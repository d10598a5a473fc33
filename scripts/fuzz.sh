#!/usr/bin/env bash
# Builds the libFuzzer targets with Clang and runs each in turn.
# Usage: scripts/fuzz.sh [SECONDS_EACH] [BUILD_FOLDER]
# The corpus grows in the build folder from run to run, and a failing input is written there.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
seconds=${1:-60}
build=${2:-$root/build/fuzz}

cmake -S "$root" -B "$build" -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ >/dev/null
cmake --build "$build" --target fuzzers --parallel "$(nproc)"

fuzz() {
  mkdir -p "$build/corpus/$1"
  echo "fuzzing the $1 reader for $seconds s"
  "$build/test-bin/fuzz_$1" -max_total_time="$seconds" -timeout=20 -verbosity=0 -print_final_stats=1 \
    -artifact_prefix="$build/$1-" "$build/corpus/$1" "$root/tests/$2"
}
fuzz entry cache/fixtures
fuzz bundle cache/fixtures
fuzz includes fuzz/seeds/includes
fuzz cubin fuzz/seeds/cubin
