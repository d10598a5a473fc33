"""The host's cost of a warm call from Python beside Triton and CuPy, the import time, and memory growth.

Needs a GPU, PyTorch, Triton and CuPy:  python benchmarks/python_benchmark.py
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import cupy
import torch
import triton
import triton.language as tl

import cukiln

Routes = dict[str, Callable[[], object]]

BATCH, ROUNDS, HIDDEN = 300, 41, 4096
AXPY = """__global__ void axpy(const float* x, float* y, float a, int n) {
  if (threadIdx.x < n) y[threadIdx.x] += a * x[threadIdx.x];
}"""


@triton.jit
def triton_axpy(x, y, a, n):  # type: ignore[no-untyped-def]
    at = tl.arange(0, 32)
    tl.store(y + at, tl.load(y + at, at < n) + a * tl.load(x + at, at < n), at < n)


@triton.jit
def triton_cast_kernel(x, out, scales):  # type: ignore[no-untyped-def]
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    values = tl.load(x + at).to(tl.float32)
    amax = tl.maximum(tl.max(tl.abs(values)), 1e-4)
    tl.store(out + at, (values * (448 / amax)).to(tl.float8e4nv))
    tl.store(scales + tl.program_id(0), amax / 448)


def triton_cast(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    rows, hidden = x.shape
    out = torch.empty((rows, hidden), dtype=torch.float8_e4m3fn, device=x.device)
    scales = torch.empty((rows, hidden // 128), dtype=torch.float32, device=x.device)
    triton_cast_kernel[(rows * hidden // 128,)](x, out, scales)
    return out, scales


def warm_routes() -> Routes:
    x, y = torch.zeros(2, 32, device="cuda")
    tokens = torch.randn(1, HIDDEN, dtype=torch.bfloat16, device="cuda")
    axpy = cukiln.default_runtime().kernel(cukiln.Template.from_string(AXPY).specialize("axpy"))
    raw_axpy = cupy.RawKernel('extern "C" ' + AXPY, "axpy")
    cupy_x, cupy_y, factor, count = cupy.asarray(x), cupy.asarray(y), cupy.float32(2), cupy.int32(32)
    routes: Routes = {
        "launch, cuKiln": lambda: axpy.launch(1, 32, x, y, 2.0, 32),
        "launch, cuKiln with CuPy arrays": lambda: axpy.launch(1, 32, cupy_x, cupy_y, 2.0, 32),
        "launch, Triton": lambda: triton_axpy[(1,)](x, y, 2.0, 32),
        "launch, CuPy": lambda: raw_axpy((1,), (32,), (cupy_x, cupy_y, factor, count)),
        "cast, cuKiln": lambda: cukiln.quant.per_token_cast(tokens, "e4m3", 128),
        "cast, torch.neg": lambda: torch.neg(tokens),
        "cast, Triton": lambda: triton_cast(tokens),
    }
    for call in routes.values():
        call()
    return routes


def report_host_cost(routes: Routes) -> None:
    """Batches take turns, and are short enough never to fill the launch queue."""
    samples: dict[str, list[float]] = {name: [] for name in routes}
    for _ in range(ROUNDS):
        for name, call in routes.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(BATCH):
                call()
            samples[name].append((time.perf_counter() - start) * 1e6 / BATCH)
    medians = {name: statistics.median(times) for name, times in samples.items()}
    print(f"{torch.cuda.get_device_name()}; medians of {ROUNDS} batches of {BATCH} calls")
    for name, median in medians.items():
        print(f"{name:32} {median:6.2f} us")
    for work, ours, peer, target in (
        ("launch", "cuKiln", "Triton", 0.4),
        ("launch", "cuKiln", "CuPy", 0.8),
        ("launch", "cuKiln with CuPy arrays", "CuPy", 0.8),
        ("cast", "cuKiln", "Triton", 0.6),
        ("cast", "cuKiln", "torch.neg", 1.4),
    ):
        ratio = medians[f"{work}, {ours}"] / medians[f"{work}, {peer}"]
        print(f"{work}, {ours} against {peer}: {ratio:.3f}  <= {target}")


def resident_kib() -> int:
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") // 1024


def report_memory(routes: Routes) -> None:
    def run(calls: int) -> int:
        for _ in range(calls // 2):
            routes["launch, cuKiln"]()
            routes["cast, cuKiln"]()
        torch.cuda.synchronize()
        return resident_kib()

    before = run(10_000)
    print(f"resident memory added by a million calls, half of each kind: {run(1_000_000) - before} KiB")


def report_import_time() -> None:
    def seconds(module: str, runs: int) -> float:
        code = (
            f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
        )
        return statistics.median(
            float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(runs)
        )

    ours, theirs = seconds("cukiln", 5), seconds("torch", 3)
    print(
        f"import cukiln {ours * 1e3:.1f} ms, import torch {theirs * 1e3:.0f} ms: {ours / theirs:.3f}  <= 0.1"
    )


if __name__ == "__main__":
    warmed = warm_routes()
    report_host_cost(warmed)
    report_memory(warmed)
    report_import_time()
