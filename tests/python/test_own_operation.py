"""samples/own_operation, through the module that its build generated."""

import importlib
import os

import pytest
import torch
from torch._subclasses import FakeTensorMode

import cukiln


@pytest.fixture
def engine(monkeypatch):
    if "CUKILN_TEST_OWN_OPERATION" not in os.environ:
        pytest.skip("CUKILN_TEST_OWN_OPERATION does not name the sample's generated folder")
    monkeypatch.syspath_prepend(os.environ["CUKILN_TEST_OWN_OPERATION"])
    return importlib.import_module("engine")


def test_it_is_known_traced_and_checked(engine):
    assert "engine.soft_cap" in cukiln.operation_names()
    assert "The limit that results approach" in engine.soft_cap.__doc__
    with FakeTensorMode():
        x = torch.empty(5, 64, dtype=torch.bfloat16, device="cuda")
        out = engine.soft_cap(x, cap=2.0)
        assert (out.shape, out.dtype) == (x.shape, x.dtype)
        with pytest.raises(cukiln.ArgumentError, match="hidden is 63"):
            engine.soft_cap(x.new_empty(5, 63))


@pytest.mark.gpu
def test_it_runs_eagerly_in_a_graph_and_compiled(engine):
    x = 20 * torch.randn(33, 256, device="cuda")
    torch.testing.assert_close(engine.soft_cap(x), 30 * torch.tanh(x / 30))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = engine.soft_cap(x, cap=5.0)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(replayed, 5 * torch.tanh(x / 5))
    compiled = torch.compile(lambda x: engine.soft_cap(x + 1) * 2, fullgraph=True, dynamic=True)
    for rows in (33, 7):
        torch.testing.assert_close(compiled(x[:rows]), 60 * torch.tanh((x[:rows] + 1) / 30))
