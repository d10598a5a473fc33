import inspect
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


@pytest.fixture
def reference_code(monkeypatch):
    """On a GPU transformers would call flash-linear-attention, which tunes for minutes."""
    for folder in ("kimi_linear", "qwen3_next", "qwen3_5", "qwen3_5_moe"):
        module = pytest.importorskip(f"transformers.models.{folder}.modeling_{folder}")
        for name, function in list(vars(module).items()):
            if name.endswith(("_delta_attention", "_gated_delta_rule")):
                monkeypatch.setattr(module, name, inspect.unwrap(function))
