"""The engram gate as an autograd function."""

from typing import Any

import torch
from torch import Tensor

from cukiln._streams import aligned, leading_shape, rows, shaped
from cukiln.engram import engram_gate_bwd, engram_gate_fwd, fused_weight, grad_w_reduce
from cukiln.modeling._autograd import apply_untraced, first_order, fix_sizes, main_grad_of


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
    ) -> Tensor:
        weight = fused_weight(aligned(weight_hidden.contiguous()), aligned(weight_embed.contiguous()))
        output, *scores = engram_gate_fwd(
            *_by_token(hidden_states, k, v), weight, eps, clamp_value, add_residual=add_residual
        )
        ctx.save_for_backward(hidden_states, k, v, weight_hidden, weight_embed, weight, *scores)
        ctx.clamp_value, ctx.add_residual = clamp_value, add_residual
        # Checkpointing and offloading give saved tensors back without their attributes.
        ctx.gains = () if torch.compiler.is_compiling() else (weight_hidden, weight_embed)
        return shaped(output, hidden_states.shape)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        hidden_states, k, v, weight_hidden, weight_embed, weight, dot, gate, rstd_x, rstd_k = (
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
        )
        main_grads = [main_grad_of(gain) for gain in ctx.gains or (None, None)]
        totals = [torch.zeros_like(weight) if main is None else main for main in main_grads]
        grad_w_reduce(partials, weight_hidden.contiguous(), weight_embed.contiguous(), *totals)
        grad_gains = [total if main is None else None for total, main in zip(totals, main_grads, strict=True)]
        return grad_x.view(k.shape), grad_k.view(k.shape), grad_v.view(v.shape), *grad_gains, None, None, None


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
) -> Tensor:
    """Adds `v` (..., hidden) to each stream of `hidden_states` (..., streams, hidden), gated by `k`.

    A gain that has a `main_grad` at backward time gets its gradient added there, and none from autograd.
    """
    fix_sizes((hidden_states, 2), (k, 2), (v, 1), (weight_hidden, 2), (weight_embed, 2))
    arguments = (hidden_states, k, v, weight_hidden, weight_embed, clamp_value, eps, add_residual)
    accumulates = main_grad_of(weight_hidden) is not None or main_grad_of(weight_embed) is not None
    return apply_untraced(EngramGateFn, *arguments) if accumulates else EngramGateFn.apply(*arguments)
