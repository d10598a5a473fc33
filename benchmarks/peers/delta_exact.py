"""The delta rule in float64 for sequences too long for autograd through one token at a time.

Run on its own, it prints how far its gradients are from those of the recurrence.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus
from torch.utils.checkpoint import checkpoint

from cukiln.torch.kda import kda_recurrence

CHUNK_TOKENS = 32
CHECKPOINT_TOKENS = 1024


def _segment(state: Tensor, *by_token: Tensor) -> tuple[Tensor, Tensor]:
    q, k, v, logs, beta = (x.unflatten(0, (-1, CHUNK_TOKENS)).transpose(1, 2) for x in by_token)
    sums = logs.cumsum(2)
    earlier = torch.ones(CHUNK_TOKENS, CHUNK_TOKENS, dtype=torch.bool, device=q.device).tril()[..., None]
    decayed_keys = (sums.unsqueeze(3) - sums.unsqueeze(2)).where(earlier, -torch.inf).exp() * k.unsqueeze(2)
    scores, overlaps = (decayed_keys @ torch.stack([q, k], -1)).unbind(-1)
    given = beta * torch.cat([v, k * sums.exp()], -1)
    writes, erasures = torch.linalg.solve_triangular(
        beta * overlaps, given, upper=False, unitriangular=True
    ).chunk(2, -1)
    whole = sums[:, :, -1:]
    states, updates = [], []
    for write, erasure, keys, decay in zip(
        writes, erasures, k * (whole - sums).exp(), whole.exp(), strict=True
    ):
        states.append(state)
        updates.append(write.baddbmm(erasure, state.mT, alpha=-1))
        state = (state * decay).baddbmm(updates[-1].mT, keys)
    out = (q * sums.exp()) @ torch.stack(states).mT + scores @ torch.stack(updates)
    return out.transpose(1, 2).flatten(0, 1), state


def exact_outputs(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, A_log: Tensor, dt_bias: Tensor, **_: Any
) -> Tensor:
    """Of one sequence of whole chunks, with the softplus gate and the usual scale."""
    heads, size = v.shape[2:]
    q, k = (x[0] * (x[0].square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    q, k = (x.repeat_interleave(heads // x.shape[1], 1) for x in (q * size**-0.5, k))
    logs = -A_log.exp()[:, None] * softplus(g[0] + dt_bias).view(len(q), heads, -1)
    state, outputs = v.new_zeros(heads, size, size), []
    for tokens in zip(
        *(x.split(CHECKPOINT_TOKENS) for x in (q, k, v[0], logs, beta[0, ..., None].sigmoid())), strict=True
    ):
        out, state = checkpoint(_segment, state, *tokens, use_reentrant=False)
        outputs.append(out)
    return torch.cat(outputs)[None]


def main() -> None:
    for gates in ((2, 8), (2,)):
        shapes = [(1, 1088, 1, 8)] * 2 + [(1, 1088, 2, 8), (1, 1088, *gates), (1, 1088, 2), (2,), gates]
        *tokens, A_log, dt_bias = leaves = [
            torch.randn(x, dtype=torch.float64, requires_grad=True) for x in shapes
        ]
        q, k, v, g, beta = tokens
        outputs = (
            exact_outputs(q, k, v, g, beta, A_log, dt_bias),
            kda_recurrence(q, k, v, g, beta, None, A_log, dt_bias)[0],
        )
        chunked, stepped = (torch.autograd.grad(out.square().sum(), leaves) for out in outputs)
        print(max(float((x - y).norm() / y.norm()) for x, y in zip(chunked, stepped, strict=True)))


if __name__ == "__main__":
    main()
