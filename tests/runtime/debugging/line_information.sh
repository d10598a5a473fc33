#!/usr/bin/env bash
# Checks that one of NVIDIA's tools shows the file and line of a kernel, embedded or from a file.
# Usage: line_information.sh SUBJECT compute-sanitizer|ncu       Exits 77 when it cannot run here.
set -u
subject=$1 tool=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CUKILN_CACHE_DIR=$work/cache CUKILN_DUMP_DIR=$work/dump

skip() {
  echo "skipped: $1"
  exit 77
}
expect() {
  grep -m1 -E -- "$1" "$work/output" && return
  echo "FAILED: no '$1' in:"
  cat "$work/output"
  exit 1
}

command -v "$tool" >/dev/null || skip "$tool is not installed"
# This run also dumps the embedded sources, which then serve as a user's files.
CUKILN_DEBUG=lineinfo "$subject" embedded right
case $? in 0) ;; 77) skip "there is no GPU" ;; *) exit 1 ;; esac
cp -r "$work"/dump/*/src "$work/user"

for source in embedded "$work/user/fill.cu"; do
  if [ "$tool" = ncu ]; then
    CUKILN_DEBUG=lineinfo ncu --clock-control none --section SourceCounters --import-source yes \
      --page source --print-source cuda,sass "$subject" "$source" right >"$work/output" 2>&1
    grep -q ERR_NVGPUCTRPERM "$work/output" && skip "this user may not read the GPU's counters"
    expect "$work/dump/.*store\.cuh"
    expect '^ *3 +values\[index\] = T\(42\);'
  else
    for level in lineinfo device; do
      CUKILN_DEBUG=$level compute-sanitizer --show-backtrace device "$subject" "$source" wrong >"$work/output" 2>&1
      expect 'store\.cuh:3'
      expect 'fill\.cu:4'
    done
  fi
done
