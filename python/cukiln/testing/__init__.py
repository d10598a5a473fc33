"""Comparison helpers, input generators and a timer for any callable."""

from cukiln.testing import bench, generator, numeric, quant
from cukiln.testing.numeric import assert_equal, calc_diff, check_bias, count_bytes
from cukiln.testing.quant import clear_unused_sf
from cukiln.testing.timing import Timer, bench_gpu_time

__all__ = [
    "Timer",
    "assert_equal",
    "bench",
    "bench_gpu_time",
    "calc_diff",
    "check_bias",
    "clear_unused_sf",
    "count_bytes",
    "generator",
    "numeric",
    "quant",
]
