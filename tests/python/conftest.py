import os

import pytest
import torch

import cukiln


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU; skipped without one unless CUKILN_REQUIRE_GPU=1")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (cukiln.has_gpu() and torch.cuda.is_available()):
        (pytest.fail if os.environ.get("CUKILN_REQUIRE_GPU") == "1" else pytest.skip)("no GPU")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def no_fault_is_left(request):
    """A test that provokes a fault in device memory collects it."""
    yield
    if request.node.get_closest_marker("gpu") and torch.cuda.is_initialized():
        torch.cuda.synchronize()
        assert cukiln.default_runtime().take_faults() == []
