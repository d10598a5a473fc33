"""Checks that every family's functions should pass, and a way to run a fresh interpreter."""

import os
import subprocess
import sys
import textwrap

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from cukiln.testing import assert_equal


def assert_same(actual, expected):
    """Nested tuples of tensors hold the same bytes."""
    for left, right in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if isinstance(right, torch.Tensor):
            assert_equal(left, right, check_stride=False)
        else:
            assert left == right


def assert_each_row_near(actual, expected, rms, what=""):
    """An RMS tolerance alone would pass one wrong row. The bound is that of the C++ tests."""
    if expected.numel() == 0:
        return
    length = expected.shape[-1] if expected.dim() > 1 else 1
    errors = (actual.double() - expected).reshape(-1, length).square().sum(1)
    sizes = expected.double().reshape(-1, length).square().sum(1)
    assert (errors <= ((3 if length >= 32 else 8) * rms) ** 2 * (sizes + sizes.mean())).all(), what


def _copies(arguments):
    def copy(tensor):
        return torch.empty_strided(
            tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device
        ).copy_(tensor)

    return tree_map_only(torch.Tensor, copy, arguments)


def assert_compiles(function, *calls, backend="aot_eager"):
    """One graph serves every call, each a tuple of arguments, and gives eager's results and mutations."""
    torch._dynamo.reset()
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=backend)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for call in calls:
            ours, theirs = _copies(call), _copies(call)
            assert_same((compiled(*ours), ours), (function(*theirs), theirs))


def assert_captures(function, captured, replayed):
    """A graph captured with one tuple of arguments gives eager's results for another of the same shapes."""
    expected = function(*_copies(replayed))
    static = _copies(captured)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = function(*static)
    for target, source in zip(tree_leaves(static), tree_leaves(replayed), strict=True):
        if isinstance(target, torch.Tensor):
            target.copy_(source)
    graph.replay()
    assert_same(results, expected)


def run_python(code, *, launcher=(), cwd=None, **environment):
    """Runs code in a new interpreter, requires a clean exit, and returns what it printed."""
    command = [sys.executable, *launcher, "-c", textwrap.dedent(code)]
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()
