"""The weights of the final collapse."""

from typing import Any

import torch
from torch import Tensor

from cukiln import Operation
from cukiln._streams import leading_shape, packed, shaped
from cukiln.modeling._autograd import first_order, fix_sizes

_forward = Operation("mhc.head_compute_mix_fwd")
_backward = Operation("mhc.head_compute_mix_bwd")


def mix_inputs(logits: Tensor, scale: Tensor, base: Tensor) -> dict[str, Tensor]:
    """These tensors as the operations take them."""
    leading = leading_shape("the logits", logits, "channels")
    return {
        "x": packed("the logits", logits, leading, logits.shape[-1]),
        "scale": scale.contiguous(),
        "base": base.contiguous(),
    }


class MHCHeadComputeMix(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, input_mix: Tensor, mhc_scale: Tensor, mhc_base: Tensor, mhc_pre_eps: float
    ) -> Tensor:
        (mix,) = _forward(**mix_inputs(input_mix, mhc_scale, mhc_base), pre_eps=mhc_pre_eps)
        ctx.save_for_backward(input_mix, mhc_scale, mhc_base)
        return shaped(mix, input_mix.shape)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_out = packed("grad", grad, grad.shape[:-1], grad.shape[-1])
        grad_x, grad_scale, grad_base = _backward(**mix_inputs(*ctx.saved_tensors), grad_out=grad_out)
        return shaped(grad_x, grad.shape), grad_scale, grad_base, None


def mhc_head_compute_mix(
    input_mix: Tensor, mhc_scale: Tensor, mhc_base: Tensor, mhc_pre_eps: float
) -> Tensor:
    """sigmoid(input_mix * mhc_scale + mhc_base) + mhc_pre_eps, on (..., streams)."""
    fix_sizes((input_mix, 1), (mhc_scale, 1), (mhc_base, 1))
    return MHCHeadComputeMix.apply(input_mix, mhc_scale, mhc_base, mhc_pre_eps)
