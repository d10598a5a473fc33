"""`pytest -p cukiln.compat.pytest_plugin` runs TileKernels' or FlashKDA's suite on cuKiln's kernels.

The suite keeps its own references and comparators, so cuKiln does not check itself.
"""

import cukiln
from cukiln.compat import install

# On import, since a suite's conftest and plugins import the kernels before any hook runs.
install(keep_references=True)


def pytest_report_header() -> str:
    return f"tile_kernels and flash_kda: cuKiln {cukiln.__version__}, against the suite's own references"
