"""The timer against PyTorch's profiler, and what `cukiln bench` itself costs. Needs the GPU alone.

python benchmarks/harness_benchmark.py [--tool build/bin/cukiln] [--only profiler wall memory]
"""

import argparse
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

import cukiln

SAMPLES = 30
LIST_LENGTH = 1000


def verdict(text: str, met: bool) -> bool:
    print(f"{text}  {'met' if met else 'MISSED'}", flush=True)
    return met


def by_profiler_us(call: Callable[[], object]) -> float:
    flush = torch.empty(
        2 * torch.cuda.get_device_properties(0).L2_cache_size, dtype=torch.uint8, device="cuda"
    )
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        for _ in range(SAMPLES):
            flush.zero_()
            torch.cuda.synchronize()
            call()
            torch.cuda.synchronize()
    kernels = [event for event in trace.events() if event.device_type.name == "CUDA"]
    times = [event.device_time for event in kernels if not re.search("FillFunctor|Memset", event.name)]
    if len(times) != SAMPLES:
        raise RuntimeError(f"the profiler saw {len(times)} kernels; expected {SAMPLES}")
    return float(statistics.median(times))


def by_timer_us(call: Callable[[], object]) -> float:
    samples_ms = cukiln.testing.bench_gpu_time(call, dry_run_iters=5, repeat_iters=SAMPLES, enable_cupti=True)
    return 1000 * float(statistics.median(samples_ms))


def agrees_with_profiler() -> bool:
    print("Medians in us (target: within 3%)\n          kernel    timer  profiler  timer again")
    x = torch.randn(8001, 7168, dtype=torch.bfloat16, device="cuda")
    out = torch.empty_like(x)
    calls: dict[str, Callable[[], object]] = {
        "per_token_cast": lambda: cukiln.quant.per_token_cast(x, "e4m3", 128),
        "torch.add": lambda: torch.add(x[:2000], x[2000:4000], out=out[:2000]),
        "torch.softmax": lambda: torch.softmax(x, dim=1),
    }
    # The profiler leaves CUPTI in another state, so the timer runs both before and after it.
    columns = [
        [measure(call) for call in calls.values()] for measure in (by_timer_us, by_profiler_us, by_timer_us)
    ]
    met = True
    for name, before, theirs, after in zip(calls, *columns, strict=True):
        close = all(abs(ours / theirs - 1) <= 0.03 for ours in (before, after))
        met &= verdict(f"{name:>16} {before:8.2f} {theirs:9.2f} {after:12.2f}", close)
    return met


def finished_cases(command: list[str]) -> Iterator[int]:
    """Gives the process's id as the first case starts, and as each ends."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for number, line in enumerate(process.stdout or ()):
            if number == 0 or line.startswith("[PERF]"):
                yield process.pid
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)


def cases_are_quick(tool: str) -> bool:
    command = [tool, "bench", "--testlist", str(Path(__file__).parent / "suite/harness.txt")]
    subprocess.run([*command, "--compile_only"], check=True, stdout=subprocess.DEVNULL)
    start = time.perf_counter()
    times = [time.perf_counter() for _ in finished_cases(command)]
    seconds = [end - begin for begin, end in pairwise(times)]
    listed = " ".join(f"{value:.3f}" for value in seconds)
    return verdict(
        f"Start-up {times[0] - start:.2f} s, then for each case (target: 0.3 s): {listed}",
        max(seconds) <= 0.3,
    )


def memory_mb(pid: int) -> tuple[float, float]:
    """What a process holds on the host and on the GPU."""
    host = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize() / 1e6
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    mib = dict(line.split(", ") for line in subprocess.check_output(query, text=True).splitlines())
    return host, float(mib[str(pid)]) * 2**20 / 1e6


def memory_is_flat(tool: str) -> bool:
    readings = []
    with tempfile.NamedTemporaryFile("w") as listed:
        # The list is longer than is watched, so that the process is still there to be asked.
        for case in range(LIST_LENGTH + 200):
            print(f"-R quant.per_token_cast --num_tokens {64 + case % 50}", file=listed, flush=True)
        for case, pid in enumerate(finished_cases([tool, "bench", "--testlist", listed.name])):
            if case in (100, LIST_LENGTH + 100):
                readings.append(memory_mb(pid))
    met = True
    for name, early, late in zip(("Host", "GPU"), *readings, strict=True):
        text = (
            f"{name} memory before and after 1,000 cases (target: within 1%): {early:.1f} and {late:.1f} MB"
        )
        met &= verdict(text, late <= 1.01 * early)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default="build/bin/cukiln")
    parts = ["wall", "memory", "profiler"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    print(torch.cuda.get_device_name())
    checks = {
        "wall": lambda: cases_are_quick(arguments.tool),
        "memory": lambda: memory_is_flat(arguments.tool),
        "profiler": agrees_with_profiler,
    }
    results = [checks[part]() for part in arguments.only]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
