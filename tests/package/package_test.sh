#!/usr/bin/env bash
# package_test.sh CASE SOURCE_DIR BUILD_DIR
set -euo pipefail
source_dir=$2
build_dir=$3
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export CUKILN_CACHE_DIR=$scratch/cache

skip() { echo "skipped: $*" && exit 77; }
fail() { echo "failed: $*" && exit 1; }

run_outside_project() {
  cmake -S "$source_dir/samples/outside_project" -B "$scratch/engine" "$@"
  cmake --build "$scratch/engine" --parallel "$(nproc)" --target engine
  "$scratch/engine/engine" | grep 'gave a cubin'
}

archive_serves_an_outside_project_after_a_move() {
  cpack --config "$build_dir/CPackConfig.cmake" -B "$scratch/packed"
  local prefix="$scratch/moved here"
  mkdir "$prefix"
  tar -xf "$scratch"/packed/cukiln-*.tar.gz -C "$prefix" --strip-components=1
  if grep -rF -e "$source_dir" -e "$build_dir" "$prefix/lib/cmake"; then fail "the package names the build's folders"; fi
  ldd "$prefix/bin/cukiln" | grep -F "$prefix" || fail "the tool does not use the libraries beside it"
  "$prefix/bin/cukiln" compile "$source_dir/samples/own_template/scale.cu" --kernel 'scale<float, 128>' --arch sm_80
  run_outside_project -DCMAKE_PREFIX_PATH="$prefix"
  cmake -S "$source_dir/samples/kernel_kit" -B "$scratch/kit" -DCMAKE_PREFIX_PATH="$prefix"
  cmake --build "$scratch/kit" --parallel "$(nproc)"
  ctest --test-dir "$scratch/kit" --output-on-failure --no-tests=error
}

outside_operation_works_like_a_shipped_one() {
  local sample=$source_dir/samples/own_operation tool=$scratch/prefix/bin/cukiln
  cmake --install "$build_dir" --prefix "$scratch/prefix" >/dev/null
  cmake -S "$sample" -B "$scratch/own" -DCMAKE_PREFIX_PATH="$scratch/prefix"
  cmake --build "$scratch/own" --parallel "$(nproc)"
  ctest --test-dir "$scratch/own" --output-on-failure --no-tests=error
  if "$tool" precompile "$sample/kernels.json"; then fail "the operation was known before its library was named"; fi
  export CUKILN_OPERATIONS=$scratch/own/libengine.so
  "$tool" ops engine.soft_cap | grep -F 'The limit that results approach'
  "$tool" precompile "$sample/kernels.json" --bundle "$scratch/own.bundle"
  CUKILN_NVRTC=/absent "$tool" bundle verify "$scratch/own.bundle" --manifest "$sample/kernels.json"
  "$tool" bench -R engine.soft_cap --hidden 128 --threads all --compile_only --arch sm_90a | grep -F '0 failed'
  grep -F 'def soft_cap' "$scratch/own/engine/python/engine.pyi"
}

pkg_config_serves_a_c99_program() {
  cmake --install "$build_dir" --prefix "$scratch/prefix" >/dev/null
  local flags
  flags=$(PKG_CONFIG_PATH=$scratch/prefix/lib/pkgconfig pkg-config --cflags --libs cukiln)
  cc -std=c99 -Wall -Wextra -Wpedantic -Werror "$source_dir/samples/from_c/main.c" $flags \
    -Wl,-rpath,"$scratch/prefix/lib" -o "$scratch/from_c"
  "$scratch/from_c" | grep -F 'out_sf needs 256 bytes'
}

fetch_content_serves_an_outside_project() {
  local commit
  commit=$(git -C "$source_dir" rev-parse HEAD) || skip "the source is not a git checkout"
  run_outside_project -DCUKILN_GIT_URL="file://$source_dir" -DCUKILN_GIT_TAG="$commit" \
    -DCUKILN_CUDA_ROOT="$CUKILN_CUDA_ROOT" -DCUKILN_DLPACK_INCLUDE="$CUKILN_TEST_DLPACK" -DCUKILN_FLEET=OFF
  local refusal
  if refusal=$(CUKILN_REMOTE=redis://127.0.0.1:1 "$scratch/engine/engine" 2>&1); then fail "a build with no fleet tier took one"; fi
  grep -F CUKILN_FLEET=OFF <<<"$refusal"
}

libraries_export_and_need_nothing_foreign() {
  local library exported
  for library in "$build_dir"/lib/libcukiln_{runtime,ops}.so; do
    exported=$(nm --dynamic --extern-only --defined-only --demangle "$library")
    grep -q 'cukiln::' <<<"$exported" || fail "$library exports nothing"
    if grep -v cukiln <<<"$exported" || grep -E 'llvm|spdlog|fmt::|XXH' <<<"$exported"; then
      fail "$library exports foreign symbols"
    fi
    if readelf --dynamic "$library" | grep NEEDED |
      grep -vE '\[(libcukiln_runtime|libstdc\+\+|libgcc_s|libc|libm|libdl|libpthread|librt|ld-linux[^.]*)\.so'; then
      fail "$library needs other libraries to load"
    fi
  done
}

public_headers() { find "$source_dir/include" "$build_dir/generated/include" \( -name '*.hpp' -o -name '*.h' \) -printf '%P\n' | sort; }

public_headers_compile_as_cxx17() {
  local header used
  for header in $(public_headers); do
    used=$("$CXX" -std=c++17 -Wall -Wextra -Wpedantic -Werror -fsyntax-only -H -I "$source_dir/include" \
      -I "$build_dir/include" -I "$build_dir/generated/include" -x c++ - <<<"#include <$header>" 2>&1) || fail "$used"
    if grep -E '/(llvm|spdlog|fmt)/|/(xxhash|cuda|nvrtc|cupti)\.h' <<<"$used"; then fail "$header exposes these"; fi
  done
}

public_headers_compile_under_nvcc() {
  command -v nvcc || skip "nvcc is not installed"
  public_headers | sed 's/.*/#include <&>/' >"$scratch/all.cu"
  nvcc -std=c++17 -c -I "$source_dir/include" -I "$build_dir/include" -I "$build_dir/generated/include" "$scratch/all.cu" -o "$scratch/all.o"
}

"$1"
