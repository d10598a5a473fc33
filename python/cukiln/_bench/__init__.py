"""`cukiln bench` with the back ends that only Python reaches. Each family registers its own."""

from cukiln._bench import gemm
from cukiln._bench.host import run_tool

__all__ = ["gemm", "run_tool"]
