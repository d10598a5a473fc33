#!/usr/bin/env bash
# Builds the wheel around the libraries in build/, installs it in .deps/venv and tests it outside the checkout.
#
#   scripts/test_python.sh [PYTEST_ARGUMENT...]
#   scripts/test_python.sh --from-git    only checks that pip installs the last commit from its git URL
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT
export PIP_DISABLE_PIP_VERSION_CHECK=1
unset PYTHONPATH

if [[ ${1:-} == --from-git ]]; then
  python3 -m venv "$outside/venv"
  # Unoptimised, it builds in half the time.
  "$outside/venv/bin/pip" install -q --config-settings cmake.build-type=None \
    "git+file://${root// /%20}@$(git rev-parse HEAD)"
  "$outside/venv/bin/pip" install -q 'nvidia-cuda-nvrtc==13.0.*'
  "$outside/venv/bin/python" -I tests/python/installed_alone.py
  exit
fi

venv=$root/.deps/venv
[[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
needed=('torch==2.11.*' numpy pytest 'mypy==2.5.*' 'ruff==0.17.*' 'scikit-build-core>=1.0' 'nanobind==3.1.*' 'cmake>=3.26'
  'fla-core==0.6.*' transformers)
if nvidia-smi -L &>/dev/null; then needed+=(cupy-cuda13x); fi
echo "Installing with pip, in .deps/venv, unless it is there: ${needed[*]}"
"$venv/bin/pip" install -q "${needed[@]}"

cmake --install build --prefix build/python/prefix >/dev/null
"$venv/bin/pip" wheel -q --no-deps --no-build-isolation --wheel-dir "$outside" . \
  --config-settings build-dir=build/python/native --config-settings "cmake.define.CUKILN_PREFIX=$root/build/python/prefix"
"$venv/bin/pip" install -q --force-reinstall --no-deps "$outside"/cukiln-*.whl

cp -r --parents tests/python samples/{training,model_bundle} README.md docs "$outside"
cd "$outside/tests/python"
CUKILN_TEST_INSTALLED=1 CUKILN_TEST_OWN_OPERATION=$root/build/samples/own_operation/engine/python \
  "$venv/bin/python" -m pytest -q -p no:cacheprovider "$@"
