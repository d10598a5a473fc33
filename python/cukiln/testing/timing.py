"""Timing the GPU work of any callable."""

import functools
import math
import timeit
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from cukiln import _native
from cukiln._errors import ArgumentError

_PILOT_SAMPLES = 5


def _samples_us(timing: _native.Timing) -> list[float]:
    for warning in timing.warnings:
        warnings.warn(warning, stacklevel=3)
    return timing.samples_us


class Timer:
    """Compares callables on the current stream, by CUPTI with L2 flushed. Times are in microseconds."""

    def __init__(self) -> None:
        self._timer = _native.Timer()

    def time_interleaved(
        self,
        callables: Sequence[Callable[[], object]],
        warmup_runs: int | None = None,
        samples: int | None = None,
    ) -> list[list[float]]:
        """Each callable's samples, taken in turn so that a drift in clock or temperature favours none."""
        return list(map(_samples_us, self._timer.time(callables, _native.TimerOptions(warmup_runs, samples))))

    def time_copy(
        self, traffic_bytes: int, warmup_runs: int | None = None, samples: int | None = None
    ) -> list[float]:
        """The ceiling for work that reads and writes this many bytes in all."""
        return _samples_us(self._timer.time_copy(traffic_bytes, _native.TimerOptions(warmup_runs, samples)))


def bench_gpu_time(
    fn: Callable[..., object],
    dry_run_iters: int | None = None,
    repeat_iters: int | None = None,
    dry_run_time_ms: float = 25,
    repeat_time_ms: float = 100,
    l2_flush: bool | None = None,
    l2_flush_size_mb: int | None = None,
    l2_flush_device: str | None = None,
    sleep_after_run: bool = False,
    enable_cupti: bool = False,
    use_cuda_graph: bool = False,
    num_iters_within_graph: int = 10,
    input_args: Sequence[Any] = (),
    input_kwargs: Mapping[str, Any] | None = None,
    cold_l2_cache: bool = True,
    aggregate_op: Callable[[Sequence[float]], float] = max,
) -> list[float]:
    """The time of each timed call of `fn(*input_args, **input_kwargs)`, in milliseconds.

    Counts that are None follow from the time budgets. With `enable_cupti` a sample spans the call's work on
    the GPU; otherwise it lies between two events. Under torch.distributed every rank must call this, and
    `aggregate_op` combines the ranks' times sample by sample.
    """
    if (l2_flush, l2_flush_size_mb, l2_flush_device) != (None, None, None):
        warnings.warn(
            "the l2_flush parameters are obsolete; use cold_l2_cache", DeprecationWarning, stacklevel=2
        )
    if not callable(fn):
        raise ArgumentError(f"fn is {fn!r}; expected a callable")
    for name, budget in (("dry_run_time_ms", dry_run_time_ms), ("repeat_time_ms", repeat_time_ms)):
        if not 0 <= budget < math.inf:
            raise ArgumentError(f"{name} is {budget}; expected a time from 0 up")
    call = functools.partial(fn, *input_args, **(input_kwargs or {}))
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    options = functools.partial(
        _native.TimerOptions,
        use_cupti=enable_cupti,
        use_graph=use_cuda_graph,
        calls_per_graph=num_iters_within_graph,
        cold_l2=cold_l2_cache if l2_flush is None else l2_flush,
        warmup_ms=dry_run_time_ms,
        sample_ms=repeat_time_ms,
        rest=sleep_after_run,
        retake_throttled=not distributed,
    )
    torch.cuda.synchronize()
    timer = _native.Timer()

    def take(warmup_runs: int | None, samples: int | None) -> _native.Timing:
        return timer.time([call], options(warmup_runs, samples))[0]

    counts = [dry_run_iters, repeat_iters]
    if distributed and None in counts:
        # `fn` may hold a collective, so every rank must call it equally often.
        slowest_ms = max(_from_every_rank(_wall_ms_per_sample(take)))
        affordable = (math.ceil(budget / slowest_ms) or 1 for budget in (dry_run_time_ms, repeat_time_ms))
        counts = [fits if given is None else given for given, fits in zip(counts, affordable, strict=True)]
    timing = take(*counts)
    if use_cuda_graph:
        # What `fn` allocated during capture is cached for the timer's stream, which nothing will use again.
        torch.cuda.empty_cache()
    samples = [sample / 1000 for sample in _samples_us(timing)]
    return list(map(aggregate_op, zip(*_from_every_rank(samples), strict=True))) if distributed else samples


def _wall_ms_per_sample(take: Callable[[int, int], object]) -> float:
    take(1, 1)
    return timeit.timeit(lambda: take(1, _PILOT_SAMPLES), number=1) * 1000 / (_PILOT_SAMPLES + 1)


def _from_every_rank(own: Any) -> list[Any]:
    by_rank = [own] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(by_rank, own)
    return by_rank
