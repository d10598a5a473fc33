"""`cukiln bench` with the back ends that only Python reaches. Each family registers its own."""

from cukiln._bench import attention, gemm
from cukiln._bench.host import run_tool

__all__ = ["attention", "gemm", "run_tool"]
