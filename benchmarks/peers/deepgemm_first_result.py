"""Times a new GEMM shape from its first call to its result, in cuKiln and in an installed DeepGEMM.

Both start with empty caches. Each has already run another shape, so neither is charged for starting up.
"""

import functools
import os
import tempfile
import time
from collections.abc import Callable
from importlib import import_module

import torch

import cukiln

START_UP_SHAPE = (16, 1024, 1024)
SHAPES = [(1, 4096, 7168), (128, 7168, 2048), (4096, 7168, 16384), (4096, 4096, 7168), (4096, 7168, 2048)]
TARGET = 4


def seconds(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def first_results(m: int, n: int, k: int) -> tuple[float, float]:
    a, b = (torch.randn(rows, k, device="cuda").to(torch.float8_e4m3fn) for rows in (m, n))
    # Column-major on 16 bytes, so that DeepGEMM compiles no second kernel to transpose them.
    a_scale = torch.rand(k // 128, m + -m % 4, device="cuda").T[:m]
    b_scale = torch.rand(n // 128, k // 128, device="cuda")
    out = torch.empty(m, n, dtype=torch.bfloat16, device="cuda")
    ours = functools.partial(cukiln.gemm.fp8, a, b, a_scale, b_scale, out=out)
    theirs = functools.partial(import_module("deep_gemm").fp8_gemm_nt, (a, a_scale), (b, b_scale), out)
    return seconds(ours), seconds(theirs)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(CUKILN_CACHE_DIR=f"{folder}/cukiln", DG_JIT_CACHE_DIR=f"{folder}/deep_gemm")
        first_results(*START_UP_SHAPE)
        print(f"{torch.cuda.get_device_name()}; the target is {TARGET}x")
        for shape in SHAPES:
            ours, theirs = first_results(*shape)
            print(f"{shape}: cuKiln {ours:.2f} s, DeepGEMM {theirs:.2f} s, {theirs / ours:.1f}x", flush=True)


if __name__ == "__main__":
    main()
