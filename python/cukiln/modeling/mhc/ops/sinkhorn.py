"""Sinkhorn's iteration."""

from typing import Any

import torch
from torch import Tensor

from cukiln import Operation
from cukiln._streams import leading_shape, packed, shaped
from cukiln.modeling._autograd import first_order, fix_sizes

_forward = Operation("mhc.sinkhorn_fwd")
_backward = Operation("mhc.sinkhorn_bwd")


def _matrices(name: str, tensor: Tensor) -> Tensor:
    leading = leading_shape(name, tensor, "streams", "streams")
    return packed(name, tensor, leading, *tensor.shape[-2:])


class _Sinkhorn(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, repeat: int, eps: float) -> Tensor:
        (result,) = _forward(x=_matrices("x", x), repeat=repeat, eps=eps)
        ctx.save_for_backward(x)
        ctx.repeat, ctx.eps = repeat, eps
        return shaped(result, x.shape)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        (grad_x,) = _backward(
            x=_matrices("x", x), grad_out=_matrices("grad", grad), repeat=ctx.repeat, eps=ctx.eps
        )
        return shaped(grad_x, x.shape), None, None


def sinkhorn_normalize(x: Tensor, repeat: int = 10, eps: float = 1e-6) -> Tensor:
    """Takes each matrix of logits in (..., streams, streams) towards a doubly stochastic one."""
    fix_sizes((x, 2))
    return _Sinkhorn.apply(x, repeat, eps)
