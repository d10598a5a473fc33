"""The engram gate on packed keys and values, whose gradient is written packed too."""

from typing import Any

import torch
from torch import Tensor

from cukiln._streams import leading_shape, rows, shaped
from cukiln.compat.v2_1.engram import engram_gate_bwd, engram_gate_fwd
from cukiln.modeling._autograd import first_order, fix_sizes
from cukiln.modeling.engram._gains import apply_with_gains, fuse_gains, gain_gradients


def _by_token(hidden_states: Tensor, kv: Tensor) -> tuple[Tensor, Tensor]:
    leading = leading_shape("hidden_states", hidden_states, "streams", "hidden")
    streams, hidden = hidden_states.shape[-2:]
    return rows("hidden_states", hidden_states, leading, streams, hidden), rows(
        "kv", kv, leading, (streams + 1) * hidden
    ).unflatten(1, (streams + 1, hidden))


class EngramGateFn(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden_states: Tensor,
        kv: Tensor,
        weight_hidden: Tensor,
        weight_embed: Tensor,
        clamp_value: float,
        eps: float,
        image_token_mask: Tensor | None,
    ) -> Tensor:
        weight = fuse_gains(ctx, weight_hidden, weight_embed)
        mask = None if image_token_mask is None else image_token_mask.flatten().contiguous()
        output, *scores = engram_gate_fwd(*_by_token(hidden_states, kv), weight, eps, clamp_value, True, mask)
        ctx.save_for_backward(hidden_states, kv, weight_hidden, weight_embed, weight, mask, *scores)
        ctx.clamp_value = clamp_value
        return shaped(output, hidden_states.shape)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        hidden_states, kv, weight_hidden, weight_embed, weight, mask, dot, gate, rstd_x, rstd_k = (
            ctx.saved_tensors
        )
        grad = rows("grad_output", grad_output, hidden_states.shape[:-2], *hidden_states.shape[-2:])
        grad_x, grad_kv, partials = engram_gate_bwd(
            grad, *_by_token(hidden_states, kv), weight, dot, gate, rstd_x, rstd_k, ctx.clamp_value, mask
        )
        grad_gains = gain_gradients(ctx, partials, weight_hidden, weight_embed)
        return grad_x.view(hidden_states.shape), grad_kv.view(kv.shape), *grad_gains, None, None, None


def engram_gate(
    hidden_states: Tensor,
    kv: Tensor,
    weight_hidden: Tensor,
    weight_embed: Tensor,
    clamp_value: float,
    eps: float,
    image_token_mask: Tensor | None,
) -> Tensor:
    """`kv` is (..., (streams + 1) * hidden): each stream's key, then the value."""
    fix_sizes((hidden_states, 2), (kv, 1), (weight_hidden, 2), (weight_embed, 2))
    return apply_with_gains(
        EngramGateFn,
        (weight_hidden, weight_embed),
        hidden_states,
        kv,
        weight_hidden,
        weight_embed,
        clamp_value,
        eps,
        image_token_mask,
    )
