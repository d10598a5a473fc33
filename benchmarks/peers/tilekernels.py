"""Times cuKiln, TileKernels and a copy side by side, on the cases of TileKernels' own benchmarks.

    PYTHONPATH=TileKernels python benchmarks/peers/tilekernels.py TileKernels/tests/quant --sample 12

Either release will do. Each file is read as pytest would read it: a function marked `benchmark` builds its
inputs, hands a call to `benchmark_timer` and its bandwidth to `benchmark_record`. That call is timed with
`tile_kernels` standing for each library in turn. TileLang needs seconds for a kernel, so several processes
compile, then take turns. With empty caches, `--first-results` times each side's first call too.
"""

import argparse
import fcntl
import hashlib
import importlib
import inspect
import itertools
import json
import math
import multiprocessing
import os
import re
import runpy
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from multiprocessing.synchronize import Barrier, Lock
from pathlib import Path
from typing import Any, cast

import torch

import cukiln.testing
from cukiln.compat import _releases

SWITCHED = ("quant", "transpose", "moe", "engram", "mhc", "transform", "modeling")
# Cases that differ only in these share their kernels, so they are sampled together.
RUN_TIME_SIZES = ("num_tokens", "num_send_tokens")


class Switch:
    """Makes each function of `tile_kernels` that cuKiln also has call one library or the other."""

    def __init__(self) -> None:
        self.ours = True
        #: By side, for the case in hand. The call that compiles may come before the timed one.
        self.longest_seconds = {True: 0.0, False: 0.0}
        release = _releases.of_sources(importlib.import_module("tile_kernels").__path__[0])
        package = release.packages[0]
        modules = {name: module for name, module in sys.modules.items() if name.startswith("tile_kernels")}
        for name, module in modules.items():
            path = name.removeprefix("tile_kernels.")
            if not path.startswith(SWITCHED):
                continue
            try:
                counterpart = importlib.import_module(
                    f"{package}.{path.partition('.')[0] if name in release.kernel_modules else path}"
                )
            except ModuleNotFoundError:
                continue
            for attribute, theirs in list(vars(module).items()):
                if (
                    inspect.isfunction(theirs)
                    and not attribute.startswith("_")
                    and attribute in vars(counterpart)
                ):
                    setattr(module, attribute, self._either(getattr(counterpart, attribute), theirs))
        for setter, ours in vars(importlib.import_module(f"{package}.config")).items():
            theirs = getattr(modules["tile_kernels.config"], setter, None)
            if setter.startswith("set_") and theirs is not None:
                for name in ("tile_kernels", "tile_kernels.config"):
                    setattr(modules[name], setter, self._both(ours, theirs))

    @staticmethod
    def _both(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: (ours(*args), theirs(*args))

    def _either(self, ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            result = (ours if self.ours else theirs)(*args, **kwargs)
            self.longest_seconds[self.ours] = max(
                self.longest_seconds[self.ours], time.perf_counter() - start
            )
            return result

        return call

    def on_their_side(self, call: Callable[[], Any]) -> Callable[[], Any]:
        def theirs() -> Any:
            self.ours = False
            try:
                return call()
            finally:
                self.ours = True

        return theirs


@dataclass
class Case:
    function: Callable[..., None]
    arguments: dict[str, Any]

    def settings(self) -> dict[str, Any]:
        return dict(self.arguments.get("params", self.arguments))

    def group(self) -> str:
        fixed = [item for item in self.settings().items() if item[0] not in RUN_TIME_SIZES]
        return hashlib.sha256(repr(fixed).encode()).hexdigest()


def cases_of(function: Callable[..., None]) -> Iterator[Case]:
    axes = []
    for mark in getattr(function, "pytestmark", []):
        if mark.name == "parametrize":
            names = (
                mark.args[0].replace(" ", "").split(",") if isinstance(mark.args[0], str) else mark.args[0]
            )
            rows = [
                row.values if hasattr(row, "marks") else row if len(names) > 1 else [row]
                for row in mark.args[1]
            ]
            axes.append([dict(zip(names, row, strict=True)) for row in rows])
    for parts in itertools.product(*axes):
        yield Case(function, {name: value for part in parts for name, value in part.items()})


def collect(options: argparse.Namespace) -> list[list[Case]]:
    """Groups of cases. A sample is the start of a fixed order by hash, so a larger one holds a smaller."""
    ranked: list[tuple[int, list[Case]]] = []
    for path in options.paths:
        for file in sorted(path.glob("test_*.py")) if path.is_dir() else [path]:
            for name, function in runpy.run_path(str(file)).items():
                marks = getattr(function, "pytestmark", []) if inspect.isfunction(function) else []
                if any(mark.name == "benchmark" for mark in marks) and any(
                    part in name for part in options.only
                ):
                    kept = [
                        case
                        for case in cases_of(function)
                        if not re.search(options.skip, f"{name} {case.settings()}")
                    ]
                    groups = itertools.groupby(sorted(kept, key=Case.group), Case.group)
                    ranked += enumerate([list(cases) for _, cases in groups][: options.sample])
    return [cases for _, cases in sorted(ranked, key=lambda entry: entry[0])]


def run_case(
    case: Case, switch: Switch, timer: cukiln.testing.Timer | None, samples: int
) -> list[dict[str, Any]]:
    """Without a timer, calls each side once, which compiles it."""
    rows: list[dict[str, Any]] = []
    their_times: dict[float, float] = {}

    def benchmark_timer(call: Callable[[], Any], returns_call: bool = False, **_: object) -> float:
        """With `returns_call`, each side runs `call` once, untimed, and what that returns is timed."""
        sides = [call, switch.on_their_side(call)]
        if returns_call:
            sides = [side() for side in sides]
        if timer is None:
            for side in sides:
                side()
            torch.cuda.synchronize()
            rows.append(
                {"operation": case.function.__name__, "first_seconds": [*switch.longest_seconds.values()]}
            )
            return 1.0
        ours, theirs = map(statistics.median, timer.time_interleaved(sides, warmup_runs=1, samples=samples))
        their_times[ours] = theirs
        return ours

    def benchmark_record(
        kernel: str, operation: str, time_us: float, bandwidth_gbs: float = 0, **_: object
    ) -> None:
        if timer is None:
            return
        traffic = round(bandwidth_gbs * time_us * 1e3)
        copy = (
            statistics.median(timer.time_copy(traffic, warmup_runs=1, samples=samples)) if traffic else None
        )
        rows.append(
            {"operation": f"{kernel}.{operation}", "settings": case.settings(), "bytes": traffic}
            | {"cukiln_us": time_us, "tilekernels_us": their_times[time_us], "copy_us": copy}
        )

    torch.manual_seed(0)
    switch.longest_seconds = {True: 0.0, False: 0.0}
    sys.modules["tile_kernels.config"].set_num_sms(torch.cuda.get_device_properties(0).multi_processor_count)
    arguments = {
        name: dict(value) if isinstance(value, dict) else value for name, value in case.arguments.items()
    }
    case.function(benchmark_timer=benchmark_timer, benchmark_record=benchmark_record, **arguments)
    return rows


def work(index: int, options: argparse.Namespace, switch: Switch, compiled: Barrier, turn: Lock) -> None:
    def attempt(case: Case, timer: cukiln.testing.Timer | None) -> bool:
        try:
            rows, succeeded = run_case(case, switch, timer, options.samples), True
        except Exception:
            error = traceback.format_exc(limit=-3)
            rows, succeeded = (
                [{"operation": case.function.__name__, "settings": case.settings(), "error": error}],
                False,
            )
        with options.output.open("a") as output:
            output.writelines(json.dumps(row, default=str) + "\n" for row in rows)
        return succeeded

    ready = []
    for group in collect(options)[index :: options.jobs]:
        if time.monotonic() > options.deadline:
            break
        if attempt(group[0], None):
            ready += group
        torch.cuda.empty_cache()
    timer = cukiln.testing.Timer()
    compiled.wait()
    with turn, (options.lock or options.output).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for case in ready:
            attempt(case, timer)
        torch.cuda.empty_cache()


def wait_for_all(workers: Sequence[BaseProcess]) -> None:
    """One that fails may hold the turn, or never reach the barrier, so it ends the others."""
    running = {worker.sentinel: worker for worker in workers}
    while running:
        for ended in wait(list(running)):
            worker = running.pop(cast(int, ended))
            worker.join()
            if worker.exitcode:
                print(f"{worker.name} ended with status {worker.exitcode}", file=sys.stderr)
                for other in running.values():
                    other.terminate()


def summarise(rows: list[dict[str, Any]], min_bytes: float) -> None:
    """Geometric means. Only cases over `min_bytes` are held against the copy."""
    print(f"{'operation':52} cases  speed-up: mean worst   share of a copy: mean worst")
    timed = [row for row in rows if "cukiln_us" in row]
    for name in [*sorted({row["operation"] for row in timed}), "all"] if timed else []:
        cases = [row for row in timed if name in (row["operation"], "all")]
        ratios = [row["tilekernels_us"] / row["cukiln_us"] for row in cases]
        shares = [row["copy_us"] / row["cukiln_us"] for row in cases if row["bytes"] > min_bytes] or [
            math.nan
        ]
        print(
            f"{name:52} {len(cases):5} {statistics.geometric_mean(ratios):15.3f} {min(ratios):5.3f}"
            f" {statistics.geometric_mean(shares):23.3f} {min(shares):5.3f}"
        )
    for row in {row["operation"]: row for row in rows if "error" in row}.values():
        print(f"FAILED {row['operation']} {row['settings']}\n{row['error']}")


def summarise_first_results(rows: list[dict[str, Any]]) -> None:
    """A case whose kernel an earlier one compiled says nothing here."""
    pairs = [row["first_seconds"] for row in rows if min(row.get("first_seconds", [0])) > 0.03]
    for label, values in (
        ("cuKiln, s", [ours for ours, _ in pairs]),
        ("TileKernels, s", [theirs for _, theirs in pairs]),
        ("ratio", [theirs / ours for ours, theirs in pairs]),
    ):
        if values:
            print(
                f"first result of {len(values)}, {label}: "
                f"median {statistics.median(values):.2f}, {min(values):.2f} to {max(values):.2f}"
            )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("paths", nargs="+", type=Path, help="benchmark files, or folders of test_*.py")
    parser.add_argument("--only", nargs="+", default=[""], help="functions whose name holds one of these")
    parser.add_argument(
        "--skip", default="^$", help="leave out the cases whose name and settings match this pattern"
    )
    parser.add_argument("--first-results", action="store_true", help="print the times of the first calls")
    parser.add_argument("--sample", type=int, help="kernel configurations for each function (default: all)")
    parser.add_argument("--samples", type=int, default=9, help="timed calls for each case and side")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument(
        "--compile-seconds", type=float, default=math.inf, help="leave out what is not ready by then"
    )
    parser.add_argument(
        "--output", type=Path, default=Path("tilekernels.jsonl"), help="one line for each case"
    )
    parser.add_argument("--lock", type=Path, help="a file to lock while timing, where others share the GPU")
    options = parser.parse_args()
    options.deadline = time.monotonic() + options.compile_seconds
    options.output.write_text("")
    # Their input generators would spend minutes in torch.compile.
    os.environ["TORCHDYNAMO_DISABLE"] = "1"

    # Forked before CUDA starts, so that the imports are paid for once.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    context = multiprocessing.get_context("fork")
    shared = (options, Switch(), context.Barrier(options.jobs), context.Lock())
    workers = [context.Process(target=work, args=(index, *shared)) for index in range(options.jobs)]
    for worker in workers:
        worker.start()
    wait_for_all(workers)
    rows = [json.loads(line) for line in options.output.read_text().splitlines()]
    summarise(rows, min_bytes=16e6)
    if options.first_results:
        summarise_first_results(rows)
    return int(not rows or any("error" in row for row in rows) or any(worker.exitcode for worker in workers))


if __name__ == "__main__":
    sys.exit(main())
