"""The gated RMS norm as an autograd function."""

from typing import Any, Literal

import torch
from torch import Tensor

from cukiln._errors import ArgumentError
from cukiln._streams import as_heads, leading_shape, shaped
from cukiln.modeling._autograd import first_order, fix_sizes
from cukiln.norm import gated_bwd, gated_fwd

Activation = Literal["sigmoid", "silu"]


class GatedRMSNormFn(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, gate: Tensor, weight: Tensor | None, activation: Activation, eps: float
    ) -> Tensor:
        y, _ = gated_fwd(as_heads(x), as_heads(gate), weight, activation, eps)
        ctx.activation, ctx.eps = activation, eps
        ctx.save_for_backward(x, gate, weight)
        return shaped(y, x.shape)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        x, gate, weight = ctx.saved_tensors
        grad_x, grad_gate, grad_weight = gated_bwd(
            as_heads(grad_y), as_heads(x), as_heads(gate), weight, ctx.activation, ctx.eps
        )
        return grad_x.view(x.shape), grad_gate.view(x.shape), grad_weight, None, None


def gated_rms_norm(
    x: Tensor, gate: Tensor, weight: Tensor | None, activation: Activation, eps: float = 1e-5
) -> Tensor:
    """Normalises (..., head_size) by its RMS, and multiplies by `weight` and the activated `gate`."""
    leading_shape("x", x, "head_size")
    if leading_shape("gate", gate) != tuple(x.shape):
        raise ArgumentError(f"gate has shape {tuple(gate.shape)}; expected {tuple(x.shape)}")
    fix_sizes((x, 1), (gate, 1), (weight, 1))
    return GatedRMSNormFn.apply(x, gate, None if weight is None else weight.contiguous(), activation, eps)
