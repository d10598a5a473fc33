"""The engram gate on packed keys and values, its hash and its optimiser."""

import torch
from torch import Tensor

from cukiln import ArgumentError
from cukiln._operations import engram
from cukiln._operations.engram import engram_hash, fused_weight, grad_w_reduce

__all__ = [
    "engram_gate_bwd",
    "engram_gate_fwd",
    "engram_hash",
    "engram_sinkhorn_finalize",
    "engram_sinkhorn_momentum_update",
    "engram_sinkhorn_step",
    "engram_sinkhorn_step_reduce",
    "fused_weight",
    "grad_w_reduce",
]

engram_sinkhorn_finalize = engram.sinkhorn_finalize
engram_sinkhorn_momentum_update = engram.sinkhorn_momentum_update
engram_sinkhorn_step = engram.sinkhorn_step
engram_sinkhorn_step_reduce = engram.sinkhorn_step_reduce


def _keys_and_value(kv: Tensor) -> tuple[Tensor, Tensor]:
    if kv.dim() != 3 or kv.shape[1] < 2:
        raise ArgumentError(f"kv has shape {tuple(kv.shape)}; expected (tokens, streams + 1, hidden)")
    return kv[:, :-1], kv[:, -1]


def engram_gate_fwd(
    hidden_states: Tensor,
    kv: Tensor,
    weight_fused: Tensor,
    eps: float,
    clamp_value: float,
    save_for_backward: bool = True,
    image_token_mask: Tensor | None = None,
    inplace: bool = False,
) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None, Tensor | None]:
    if inplace and save_for_backward:
        raise ArgumentError("inplace overwrites what a backward pass needs; expected save_for_backward=False")
    return engram.engram_gate_fwd(
        hidden_states,
        *_keys_and_value(kv),
        weight_fused,
        eps,
        clamp_value,
        save_for_backward,
        image_token_mask=image_token_mask,
        out=hidden_states if inplace else None,
    )


def engram_gate_bwd(
    grad_out: Tensor,
    hidden_states: Tensor,
    kv: Tensor,
    weight_fused: Tensor,
    dot: Tensor,
    gate_score: Tensor,
    rstd_x: Tensor,
    rstd_k: Tensor,
    clamp_value: float,
    image_token_mask: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    grad_kv = torch.empty_like(kv, memory_format=torch.contiguous_format)
    grad_k, grad_v = _keys_and_value(grad_kv)
    grad_x, _, _, partials = engram.engram_gate_bwd(
        grad_out,
        hidden_states,
        *_keys_and_value(kv),
        weight_fused,
        dot,
        gate_score,
        rstd_x,
        rstd_k,
        clamp_value,
        image_token_mask=image_token_mask,
        grad_k=grad_k,
        grad_v=grad_v,
    )
    return grad_x, grad_kv, partials
