"""What stands around the recurrence of a linear layer. Both compute in the dtype of their inputs."""

from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional


def causal_conv_ref(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    *,
    cu_seqlens: Tensor | None = None,
    initial_state: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The result and the final state of `conv.causal_fwd`, where the sequences cover every token."""
    width = weight.shape[1]
    sequences = x if cu_seqlens is None else [x[0, a:b] for a, b in pairwise(cu_seqlens.tolist())]
    if initial_state is None:
        initial_state = x.new_zeros(len(sequences), x.shape[2], width - 1)
    sums, states = [], []
    for tokens, state in zip(sequences, initial_state, strict=True):
        inputs = torch.cat([state.T, tokens])
        first = state.shape[1] - (width - 1)
        windows = torch.stack([inputs[first + tap :][: len(tokens)] for tap in range(width)], 2)
        sums.append((windows * weight).sum(2))
        states.append(inputs[len(tokens) :].T)
    y = torch.cat(sums).view(x.shape) + (0 if bias is None else bias)
    return y if activation is None else functional.silu(y), torch.stack(states)


def gated_rms_norm_ref(
    x: Tensor, gate: Tensor, weight: Tensor | None, activation: str, eps: float = 1e-5
) -> Tensor:
    """The result of `norm.gated_fwd`."""
    opened = functional.silu(gate) if activation == "silu" else gate.sigmoid()
    return functional.rms_norm(x, x.shape[-1:], weight, eps) * opened
