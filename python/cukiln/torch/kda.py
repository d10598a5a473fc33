"""The delta rule as its recurrence, a token at a time."""

from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import softplus


def kda_recurrence(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    lower_bound: float | None = None,
    initial_state: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
    *,
    use_qk_l2norm_in_kernel: bool = True,
    use_gate_in_kernel: bool = True,
    use_beta_sigmoid_in_kernel: bool = True,
    allow_neg_eigval: bool = False,
    state_v_first: bool = True,
    dtype: torch.dtype = torch.float64,
) -> tuple[Tensor, Tensor]:
    """The outputs and final states of `kda.fwd` or `gdn.fwd`, in `dtype` and with autograd."""
    if g.dim() == 3:
        g, dt_bias = g[..., None], None if dt_bias is None else dt_bias[:, None]
    q, k, v, g, beta = (x.to(dtype) for x in (q, k, v, g, beta))
    if use_qk_l2norm_in_kernel:
        q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    q = q * (q.shape[-1] ** -0.5 if scale is None else scale)
    q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], dim=2) for x in (q, k))
    if use_gate_in_kernel:
        x = g if dt_bias is None else g + dt_bias.to(dtype)
        slope = 1.0 if A_log is None else A_log.to(dtype).exp()[:, None]
        g = -slope * softplus(x) if lower_bound is None else lower_bound * torch.sigmoid(slope * x)
    if use_beta_sigmoid_in_kernel:
        beta = beta.sigmoid() * (2 if allow_neg_eigval else 1)
    beta = beta if beta.dim() == 4 else beta[..., None]

    sequences = len(v) if cu_seqlens is None else len(cu_seqlens) - 1
    states = v.new_zeros(sequences, v.shape[2], v.shape[3], k.shape[3])
    if initial_state is not None:
        states = (initial_state if state_v_first else initial_state.mT).to(dtype, copy=True)
    tokens = list(
        zip(*(x.unbind(1) for x in (q[..., None], k[..., None], v, g.exp()[..., None, :], beta)), strict=True)
    )
    outputs = [v.new_zeros(len(v), *v.shape[2:])] * len(tokens)

    def advance(state: Tensor, begin: int, end: int) -> Tensor:
        for t, (query, key, value, decay, strength) in enumerate(tokens[begin:end], begin):
            state = state * decay
            update = strength * (value - (state @ key)[..., 0])
            state = state.addcmul(update[..., None], key.mT)
            outputs[t] = (state @ query)[..., 0]
        return state

    if cu_seqlens is None:
        states = advance(states, 0, len(tokens))
    elif sequences > 0:
        spans = zip(states.split(1), pairwise(cu_seqlens.tolist()), strict=True)
        states = torch.cat([advance(state, *span) for state, span in spans])
    out = torch.stack(outputs, 1) if outputs else torch.zeros_like(v)
    return out, (states if state_v_first else states.mT).contiguous()
