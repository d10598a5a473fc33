#!/usr/bin/env bash
# Runs every GPU test and sample of a finished build, then the GPU tests again under compute-sanitizer.
# Needs only the build's bin, lib, libexec and test-bin folders, so they can be copied to a GPU host.
#
#   scripts/gpu_tests.sh [--build DIR] [--tools 'memcheck racecheck'] [--filter GTEST_FILTER]
set -uo pipefail
cd "$(dirname "$0")/.."

build=build
tools=memcheck
filter='*Gpu.*'
while (($#)); do
  case $1 in
    --build) build=$2 ;;
    --tools) tools=$2 ;;
    --filter) filter=$2 ;;
    *) echo "unknown option $1" >&2 && exit 2 ;;
  esac
  shift 2
done
export CUKILN_REQUIRE_GPU=1
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT

# Prints one line for a command, and its whole output if it fails.
report() {
  local name=$1 log
  log=$(mktemp -p "$logs")
  shift
  if "$@" >"$log" 2>&1; then
    echo "ok      $name $(grep -E '^\[  (PASSED|SKIPPED) +\] [0-9]+ test' "$log" | tr -d '\n')"
  else
    echo "FAILED  $name"$'\n'"$(tail -n 200 "$log")"
    touch "$logs/failed"
  fi
}

run_tests() {
  local label=$1 selected=$2 program count shards shard
  shift 2
  for program in "$build"/test-bin/*_tests; do
    count=$("$program" --gtest_list_tests --gtest_filter="$selected" | grep -c '^  ')
    shards=$(((count + 59) / 60))
    for ((shard = 0; shard < shards; ++shard)); do
      while (($(jobs -rp | wc -l) >= $(nproc))); do wait -n; done
      GTEST_TOTAL_SHARDS=$shards GTEST_SHARD_INDEX=$shard report "$label ${program##*/} $((shard + 1))/$shards" \
        "$@" "$program" --gtest_brief=1 --gtest_filter="$selected" &
    done
  done
  wait
}

# Tests that need the GPU to themselves: for its clock and CUPTI, or for most of its memory.
alone='*Timer*Gpu.*:*Timing*Gpu.*:*Bench*Gpu.*:*Tune*Gpu.*:LargeOffsets*:*2To31*'
run_tests plain "$filter-$alone"
for program in "$build"/test-bin/*_tests; do
  "$program" --gtest_list_tests --gtest_filter="$alone" | grep -q '^  ' || continue
  report "alone ${program##*/}" "$program" --gtest_brief=1 --gtest_filter="$alone"
done
for sample in "$build"/bin/*_sample; do
  case $sample in
    */own_template_sample) report "${sample##*/}" "$sample" samples/own_template/scale.cu ;;
    */device_kernels_sample) report "${sample##*/}" "$sample" samples/device_kernels ;;
    *) report "${sample##*/}" "$sample" ;;
  esac
done

# compute-sanitizer takes CUPTI too, and hours for 2^31 elements. Some tests provoke driver errors on purpose.
for tool in $tools; do
  run_tests "$tool" "$filter-$alone" \
    compute-sanitizer --tool "$tool" --error-exitcode 1 --report-api-errors no --target-processes application-only
done
[[ ! -e $logs/failed ]]
