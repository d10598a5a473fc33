"""Holds a differentiable layer against its reference in fp64."""

import torch
from torch.utils._pytree import tree_leaves

from support import assert_each_row_near


def bf16(*shape):
    return torch.randn(shape, device="cuda").bfloat16()


def fp32(*shape):
    return torch.randn(shape, device="cuda")


def leaves_of(tensors, dtype=None):
    return [tensor.detach().to(dtype or tensor.dtype).requires_grad_() for tensor in tensors]


def results_and_gradients(layer, leaves):
    """Each result is weighted by the same numbers on every call, which bf16 holds exactly."""
    results = tree_leaves(layer(*leaves))
    seeded = torch.Generator().manual_seed(1)
    weights = [torch.randn(result.shape, generator=seeded).bfloat16().to(result) for result in results]
    return [*results, *torch.autograd.grad(results, leaves, weights)]


def assert_near(actual, expected, tolerance, what=""):
    """By the relative RMS error, with room for the rounding of a bf16 result."""
    assert actual.shape == expected.shape, what
    allowed = max(tolerance, 4e-3 if actual.dtype == torch.bfloat16 else 0)
    error = (actual.double() - expected).norm()
    assert error <= allowed * expected.double().norm(), f"{what}: {error / expected.double().norm():.3g}"
    assert_each_row_near(actual, expected, allowed, what)


def assert_matches_fp64(layer, reference, inputs, tolerance=1e-5):
    ours = results_and_gradients(layer, leaves_of(inputs))
    exact = results_and_gradients(reference, leaves_of(inputs, torch.float64))
    for place, (actual, expected) in enumerate(zip(ours, exact, strict=True)):
        assert_near(actual, expected, tolerance, f"tensor {place} of the results and then gradients")


def saved_bytes(run):
    """The memory that a forward pass keeps for backward, each storage counted once."""
    storages = {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        results = run()
    assert results is not None
    return sum(storages.values())
