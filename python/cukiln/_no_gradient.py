"""Makes a backward pass fail where it reaches a plain operation, which would pass for a constant."""

from typing import Any

import torch
from torch import Tensor

from cukiln._errors import Error


def _refusal(operation: str) -> Error:
    return Error(
        f"{operation} has no gradient. Use a layer of cukiln.modeling or an autograd function of your own, "
        "or detach its inputs if it is meant to be a constant"
    )


class _Written(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, written: Tensor, operation: str, *_: Tensor) -> Tensor:
        ctx.operation = operation
        ctx.mark_dirty(written)
        return written

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> Any:
        raise _refusal(ctx.operation)


def mark(operation: str, written: list[Tensor], tracked: list[Tensor]) -> None:
    """Gives each result, in place, a history that leads to the tensors that require gradients."""
    for tensor in written:
        if tensor.is_floating_point() and not tensor.is_inference():
            _Written.apply(tensor, operation, *tracked)


@torch.library.custom_op("cukiln::no_gradient", mutates_args=())
def _no_gradient(grad: Tensor, tracked: list[Tensor], operation: str) -> list[Tensor]:
    # A compiled backward pass runs whole, with zeros for the results that nothing depends on.
    if grad.float().any():
        raise _refusal(operation)
    return [torch.zeros_like(tensor) for tensor in tracked]


@_no_gradient.register_fake
def _no_gradient_shapes(grad: Tensor, tracked: list[Tensor], operation: str) -> list[Tensor]:
    return [torch.empty_like(tensor) for tensor in tracked]


class _Traced(torch.autograd.Function):
    """A compiler runs `backward` while it traces, so the refusal is an operator in the graph."""

    @staticmethod
    def forward(ctx: Any, result: Tensor, operation: str, *tracked: Tensor) -> Tensor:
        ctx.operation = operation
        ctx.layouts = [(tensor.shape, tensor.dtype) for tensor in tracked]
        copy = torch.empty_strided(result.shape, result.stride(), dtype=result.dtype, device=result.device)
        # Dynamo loses the gradient of a result that an in-place operation returned.
        return torch.ops.aten.copy(copy, result)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        like = [grad.new_empty(shape, dtype=dtype) for shape, dtype in ctx.layouts]
        return None, None, *_no_gradient(grad, like, ctx.operation)


def traced(operation: str, result: Tensor, tracked: list[Tensor]) -> Tensor:
    """What `mark` does, for a tracer: the result with that history."""
    return _Traced.apply(result, operation, *tracked) if result.is_floating_point() else result
