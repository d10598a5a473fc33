"""The timer shares CUPTI with PyTorch's profiler, in a process of its own since CUPTI's state is global."""

import subprocess
import sys

import pytest

SCRIPT = """
import warnings
import torch
from torch.profiler import ProfilerActivity, profile
import cukiln

x = torch.randn(1 << 25, device="cuda")

def timed():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        samples = cukiln.testing.bench_gpu_time(x.neg_, dry_run_iters=1, repeat_iters=9, enable_cupti=True)
    return min(samples), [str(warning.message) for warning in caught if "CUPTI" in str(warning.message)]

before, notes = timed()
assert not notes, notes
with profile(activities=[ProfilerActivity.CUDA]) as trace:
    during, notes = timed()
assert len(notes) == 1 and "another profiler holds CUPTI" in notes[0], notes
assert sum("neg" in event.name for event in trace.events()) >= 10, "the profiler lost its records"
after, notes = timed()
assert not notes, notes
assert all(0.8 * before < time < 1.25 * before for time in (during, after)), (before, during, after)
"""


@pytest.mark.gpu
def test_falls_back_while_the_profiler_runs_and_recovers_after():
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=300, check=False
    )
    assert result.returncode == 0, result.stderr
