"""From logits to a sublayer's three mixes."""

import operator
from typing import Any

import torch
from torch import Tensor

from cukiln import ArgumentError, Operation
from cukiln._streams import packed, shaped
from cukiln.modeling._autograd import first_order, fix_sizes
from cukiln.modeling.mhc._relay import hand_on, take_relay
from cukiln.modeling.mhc.ops.head_compute_mix import mix_inputs

_forward = Operation("mhc.pre_split_mixes_fwd")
_backward = Operation("mhc.pre_split_mixes_bwd")


class MHCPreSplitMixes(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        input_mixes: Tensor,
        mhc_scale: Tensor,
        mhc_base: Tensor,
        mhc_mult: int,
        mhc_post_mult_value: float,
        mhc_pre_eps: float,
    ) -> tuple[Tensor, Tensor, Tensor]:
        inputs = mix_inputs(input_mixes, mhc_scale, mhc_base)
        *leading, channels = input_mixes.shape
        if channels != mhc_mult * (mhc_mult + 2):
            raise ArgumentError(
                f"input_mixes has {channels} channels; expected {mhc_mult} * ({mhc_mult} + 2)"
            )
        pre, post, comb = _forward(**inputs, post_mult_value=mhc_post_mult_value, pre_eps=mhc_pre_eps)
        ctx.save_for_backward(input_mixes, mhc_scale, mhc_base)
        ctx.post_mult_value = mhc_post_mult_value
        return (
            shaped(pre, leading, mhc_mult, 1),
            shaped(post, leading, mhc_mult, 1),
            shaped(comb, leading, mhc_mult, mhc_mult),
        )

    @staticmethod
    @first_order
    def backward(
        ctx: Any, grad_pre: Tensor, grad_post: Tensor, grad_comb: Tensor
    ) -> tuple[Tensor | None, ...]:
        *leading, streams, _ = grad_comb.shape
        grad_x, grad_scale, grad_base = _backward(
            **mix_inputs(*ctx.saved_tensors),
            grad_pre_mix=packed("grad_pre", grad_pre, leading, streams, 1).squeeze(-1),
            grad_post_mix=packed("grad_post", grad_post, leading, streams, 1).squeeze(-1),
            grad_comb_logits=packed("grad_comb", grad_comb, leading, streams, streams),
            post_mult_value=ctx.post_mult_value,
        )
        return shaped(grad_x, leading, grad_x.shape[-1]), grad_scale, grad_base, None, None, None


def mhc_pre_split_mixes(
    input_mixes: Tensor,
    mhc_scale: Tensor,
    mhc_base: Tensor,
    mhc_mult: int,
    mhc_post_mult_value: float,
    mhc_pre_eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the read and write weights, each (..., streams, 1), and the mixing matrices' logits."""
    fix_sizes((input_mixes, 1), (mhc_scale, 1), (mhc_base, 1))
    pre, post, comb = MHCPreSplitMixes.apply(
        input_mixes, mhc_scale, mhc_base, operator.index(mhc_mult), mhc_post_mult_value, mhc_pre_eps
    )
    hand_on(take_relay(input_mixes), pre, post)
    return pre, post, comb
