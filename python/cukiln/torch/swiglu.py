"""SwiGLU in f32, with every rounding in the kernels' order."""

import math

import torch
from torch import Tensor

from cukiln.quant.types import QuantTensor
from cukiln.torch.cast import cast_back


def _look_up(indices: Tensor, table: Tensor) -> Tensor:
    """A column of the entries at these flat indices, with zero where there is none."""
    exists = (indices >= 0) & (indices < table.numel())
    with_zero = torch.cat((table.flatten(), table.new_zeros(1)))
    return with_zero[torch.where(exists, indices, -1)][:, None]


def _product_plus_one(a: Tensor, b: Tensor) -> Tensor:
    """a * b + 1 with one rounding: an inexact f64 sum is made odd, so that no false tie arises."""
    product = a.double() * b.double()
    total = product + 1
    one = total - product
    error = (product - (total - one)) + (1 - one)
    is_false_tie = (error != 0) & total.isfinite() & (total.view(torch.int64) & 1 == 0)
    return torch.where(is_false_tie, total.nextafter(error * math.inf), total).float()


def swiglu_forward(
    x: Tensor,
    pos_to_token_topk: Tensor | None = None,
    topk_weights: Tensor | None = None,
    swiglu_clamp_value: float | None = None,
    clamped_count: Tensor | None = None,
) -> Tensor:
    """The f32 activation of `x` (rows, 2 * hidden), weighted if `pos_to_token_topk` is given."""
    limit = math.inf if swiglu_clamp_value is None else swiglu_clamp_value
    gates, linears = x.float().chunk(2, dim=1)
    if clamped_count is not None:
        clamped_count += torch.stack(
            ((gates > limit).sum(), (linears > limit).sum(), (linears < -limit).sum())
        )
    gates, linears = gates.clamp(max=limit), linears.clamp(-limit, limit)
    activation = gates / (1 + torch.exp(-gates)) * linears
    if pos_to_token_topk is None:
        return activation
    assert topk_weights is not None, "pos_to_token_topk needs topk_weights"
    return activation * _look_up(pos_to_token_topk, topk_weights)


def swiglu_backward(
    x: QuantTensor,
    grad_out: Tensor,
    weight: Tensor,
    pos_to_token_topk: Tensor,
    token_topk_to_pos: Tensor,
    num_per_channels: int,
    swiglu_clamp_value: float | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The weighted activation and the gradients of `x` and `weight`, all in f32."""
    limit = math.inf if swiglu_clamp_value is None else swiglu_clamp_value
    values = cast_back((x[0].flatten(0, -2), x[1]), "fp32", (1, num_per_channels))
    given_gates, given_linears = values.chunk(2, dim=1)
    gates, linears = given_gates.clamp(max=limit), given_linears.clamp(-limit, limit)
    activation = swiglu_forward(values, swiglu_clamp_value=swiglu_clamp_value)
    incoming = grad_out.float().reshape(activation.shape)
    weights = _look_up(pos_to_token_topk, weight)

    sigmoid = (1 + torch.exp(-gates)).reciprocal()
    z = incoming * weights * sigmoid
    gate_grad = (z * linears * _product_plus_one(gates, 1 - sigmoid)).masked_fill(given_gates > limit, 0)
    linear_grad = (z * gates).masked_fill(given_linears.abs() > limit, 0)
    dots = (incoming.double() * activation).sum(1).float()
    weight_grad = _look_up(token_topk_to_pos.flatten(), dots).view(weight.shape)
    return activation * weights, torch.cat((gate_grad, linear_grad), dim=1), weight_grad
