"""RMS normalisation as an autograd function."""

from typing import Any

import torch
from torch import Tensor

from cukiln._streams import leading_shape, rows, shaped
from cukiln.modeling._autograd import first_order, fix_sizes
from cukiln.norm import rms_bwd, rms_fwd


class RMSNormFn(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        residual: Tensor | None,
        eps: float,
        out_scale: float,
        zero_centred: bool,
    ) -> Any:
        leading, hidden = leading_shape("x", x, "hidden"), x.shape[-1]
        added = None if residual is None else rows("residual", residual, leading, hidden)
        y, rstd, z = rms_fwd(
            rows("x", x, leading, hidden),
            None if weight is None else weight.contiguous(),
            eps,
            added,
            out_scale=out_scale,
            zero_centred=zero_centred,
            with_rstd=True,
        )
        ctx.out_scale, ctx.zero_centred = out_scale, zero_centred
        if z is None:
            ctx.save_for_backward(x, weight, rstd)
            return shaped(y, x.shape)
        z = shaped(z, x.shape)
        ctx.save_for_backward(z, weight, rstd)
        return shaped(y, x.shape), z

    @staticmethod
    @first_order
    def backward(ctx: Any, grad_y: Tensor, grad_z: Tensor | None = None) -> tuple[Tensor | None, ...]:
        z, weight, rstd = ctx.saved_tensors
        *leading, hidden = z.shape
        grad_x, grad_weight = rms_bwd(
            rows("grad", grad_y, leading, hidden),
            rows("x", z, leading, hidden),
            None if weight is None else weight.contiguous(),
            rstd,
            None if grad_z is None else rows("grad", grad_z, leading, hidden),
            out_scale=ctx.out_scale,
            zero_centred=ctx.zero_centred,
        )
        grad_x = grad_x.view(z.shape)
        return grad_x, grad_weight, None if grad_z is None else grad_x, None, None, None


def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    eps: float = 1e-6,
    *,
    out_scale: float = 1.0,
    zero_centred: bool = False,
) -> Tensor:
    """Normalises (..., hidden) by its RMS, and multiplies by `out_scale` and `weight`, or 1 + `weight`."""
    fix_sizes((x, 1), (weight, 1))
    return RMSNormFn.apply(x, weight, None, eps, out_scale, zero_centred)


def add_rms_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    eps: float = 1e-6,
    *,
    out_scale: float = 1.0,
    zero_centred: bool = False,
) -> tuple[Tensor, Tensor]:
    """`rms_norm` of x + residual, and that sum."""
    leading_shape("residual", residual, "hidden")
    fix_sizes((x, 1), (residual, 1), (weight, 1))
    return RMSNormFn.apply(x, weight, residual, eps, out_scale, zero_centred)
