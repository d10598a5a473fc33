"""`pytest -p cukiln.compat.pytest_plugin` runs TileKernels' or FlashKDA's suite on cuKiln's kernels.

The suite keeps its own references and comparators, so cuKiln does not check itself.
"""

import os

import pytest

import cukiln
from cukiln.compat import _releases, install

# On import, since other plugins may import the kernels before any hook runs.
install(keep_references=True)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--tile-kernels",
        choices=list(_releases.RELEASES),
        help="the release that cuKiln stands in for; by default the suite's",
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if release := early_config.known_args_namespace.tile_kernels:
        # For the workers of pytest-xdist too.
        os.environ[_releases.VARIABLE] = release
        install(tile_kernels=release, keep_references=True)


def pytest_report_header() -> str:
    return f"tile_kernels and flash_kda: cuKiln {cukiln.__version__}, against the suite's own references"
