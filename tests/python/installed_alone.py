"""Checks a new environment that holds only cuKiln and NVRTC. The release and git installs run this."""

import json
import os
import pathlib
import subprocess
import sys
import tempfile

import cukiln

SOURCE = "template <class T> __global__ void zero(T* x) { *x = T(); }"

with tempfile.TemporaryDirectory() as folder:
    for variable in ("LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH", "CUKILN_NVRTC"):
        os.environ.pop(variable, None)
    os.environ["CUKILN_CACHE_DIR"] = os.path.join(folder, "cache")
    file = pathlib.Path(folder, "zero.cu")
    file.write_text(SOURCE)
    runtime = cukiln.default_runtime()
    binary = runtime.compile(cukiln.Template.from_file(file).specialize("zero<float>"), "sm_90a")
    assert binary.origin == "compiled"
    assert runtime.compiler_info()["path"].startswith(os.path.realpath(sys.prefix))

    tool = pathlib.Path(sys.prefix, "bin", "cukiln")
    arguments = ["compile", file, "--kernel", "zero<float>", "--arch", "sm_90a", "--json"]
    found = json.loads(subprocess.check_output([tool, *arguments]))
    assert (found["origin"], found["key"]) == ("disk", binary.key)

    try:
        runtime.compile(cukiln.Template.from_file(file).specialize("absent"), "sm_90a")
    except cukiln.CompileError as error:
        assert "absent" in str(error)
    else:
        raise AssertionError("a missing kernel compiled")
    assert callable(cukiln.quant.per_token_cast)

print(f"cukiln {cukiln.__version__} works in Python {sys.version.split()[0]}, with NVRTC from NVIDIA's wheel")
