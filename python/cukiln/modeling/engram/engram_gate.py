"""The engram gate as an autograd function."""

from typing import Any

import torch
from torch import Tensor

from cukiln._streams import leading_shape, rows, shaped
from cukiln.engram import engram_gate_bwd, engram_gate_fwd
from cukiln.modeling._autograd import first_order, fix_sizes
from cukiln.modeling.engram._gains import apply_with_gains, fuse_gains, gain_gradients


def _by_token(hidden_states: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    leading = leading_shape("hidden_states", hidden_states, "streams", "hidden")
    streams, hidden = hidden_states.shape[-2:]
    return (
        rows("hidden_states", hidden_states, leading, streams, hidden),
        rows("k", k, leading, streams, hidden),
        rows("v", v, leading, hidden),
    )


class EngramGateFn(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden_states: Tensor,
        k: Tensor,
        v: Tensor,
        weight_hidden: Tensor,
        weight_embed: Tensor,
        clamp_value: float,
        eps: float,
        add_residual: bool = True,
        image_token_mask: Tensor | None = None,
    ) -> Tensor:
        weight = fuse_gains(ctx, weight_hidden, weight_embed)
        mask = None if image_token_mask is None else image_token_mask.flatten().contiguous()
        output, *scores = engram_gate_fwd(
            *_by_token(hidden_states, k, v),
            weight,
            eps,
            clamp_value,
            add_residual=add_residual,
            image_token_mask=mask,
        )
        ctx.save_for_backward(hidden_states, k, v, weight_hidden, weight_embed, weight, mask, *scores)
        ctx.clamp_value, ctx.add_residual = clamp_value, add_residual
        return shaped(output, hidden_states.shape)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        hidden_states, k, v, weight_hidden, weight_embed, weight, mask, dot, gate, rstd_x, rstd_k = (
            ctx.saved_tensors
        )
        grad = rows("grad_output", grad_output, hidden_states.shape[:-2], *hidden_states.shape[-2:])
        grad_x, grad_k, grad_v, partials = engram_gate_bwd(
            grad,
            *_by_token(hidden_states, k, v),
            weight,
            dot,
            gate,
            rstd_x,
            rstd_k,
            ctx.clamp_value,
            add_residual=ctx.add_residual,
            image_token_mask=mask,
        )
        grad_gains = gain_gradients(ctx, partials, weight_hidden, weight_embed)
        return (
            grad_x.view(k.shape),
            grad_k.view(k.shape),
            grad_v.view(v.shape),
            *grad_gains,
            None,
            None,
            None,
            None,
        )


def engram_gate(
    hidden_states: Tensor,
    k: Tensor,
    v: Tensor,
    weight_hidden: Tensor,
    weight_embed: Tensor,
    clamp_value: float,
    eps: float,
    *,
    add_residual: bool = True,
    image_token_mask: Tensor | None = None,
) -> Tensor:
    """Adds `v` (..., hidden) to each stream of `hidden_states` (..., streams, hidden), gated by `k`.

    A gain that has a `main_grad` at backward time gets its gradient added there, and none from autograd.
    """
    fix_sizes((hidden_states, 2), (k, 2), (v, 1), (weight_hidden, 2), (weight_embed, 2))
    arguments = (
        hidden_states,
        k,
        v,
        weight_hidden,
        weight_embed,
        clamp_value,
        eps,
        add_residual,
        image_token_mask,
    )
    return apply_with_gains(EngramGateFn, (weight_hidden, weight_embed), *arguments)
