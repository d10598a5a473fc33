"""cukiln.testing's timers. These need the GPU to themselves."""

import statistics

import pytest
import torch

import cukiln
from cukiln.testing import Timer, bench_gpu_time
from support import run_python

pytestmark = pytest.mark.gpu

SPIN = """
__device__ long now() { long ns; asm volatile("mov.u64 %0, %globaltimer;" : "=l"(ns)); return ns; }
__global__ void spin(long ns) { for (const long end = now() + ns; now() < end;) {} }
"""


@pytest.fixture(scope="module")
def spin():
    kernel = cukiln.default_runtime().kernel(cukiln.Template.from_string(SPIN).specialize("spin"))
    return lambda us: kernel.launch(1, 1, us * 1000)


@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize("cupti", [False, True])
def test_a_known_duration_comes_back_in_milliseconds(spin, cupti, graph):
    def work(us, *, size):
        torch.zeros(size, device="cuda")
        spin(us)

    times = bench_gpu_time(
        work, 1, 5, enable_cupti=cupti, use_cuda_graph=graph, input_args=(1000,), input_kwargs={"size": 8}
    )
    assert len(times) == 5
    assert 0.99 < min(times) < 2


def test_counts_follow_from_the_budget_and_obsolete_parameters_warn(spin):
    with pytest.warns(DeprecationWarning, match="cold_l2_cache"):
        times = bench_gpu_time(lambda: spin(1000), dry_run_time_ms=1, repeat_time_ms=20, l2_flush=False)
    assert 2 <= len(times) <= 20


def test_an_exception_of_the_callable_passes_through(spin):
    with pytest.raises(ZeroDivisionError):
        bench_gpu_time(lambda: 1 / 0, enable_cupti=True)
    assert bench_gpu_time(lambda: spin(10), 1, 1, enable_cupti=True)[0] > 0


def test_interleaved_callables_keep_their_own_samples(spin):
    timer = Timer()
    short, long = timer.time_interleaved([lambda: spin(100), lambda: spin(1000)], warmup_runs=1, samples=3)
    assert 99 < statistics.median(short) < 990 < statistics.median(long)
    assert len(timer.time_copy(1 << 20, warmup_runs=1, samples=3)) == 3


def test_ranks_agree_on_counts_and_are_combined(tmp_path):
    printed = run_python(
        f"""
        import os, torch, cukiln
        rank = int(os.fork() == 0)
        torch.distributed.init_process_group("gloo", "file://{tmp_path}/store", rank=rank, world_size=2)
        def work():
            torch.cuda._sleep(10_000 + 1_000_000 * rank)
            torch.distributed.barrier()
        print(set(cukiln.testing.bench_gpu_time(work, None, None, 2, 10, aggregate_op=len)), flush=True)
        torch.distributed.destroy_process_group()
        os._exit(0) if rank else os.wait()
    """,
        GLOO_SOCKET_IFNAME="lo",
    )
    # The two ranks' lines may interleave.
    assert "".join(printed.split()) == "{2}{2}"
