"""References for the engram operations."""

import torch
from torch import Tensor

from cukiln.torch._precision import widened


def make_offsets(vocab_sizes: Tensor) -> Tensor:
    """The first row of each table, where a layer's tables lie end to end."""
    sizes = vocab_sizes.flatten(1)
    return (sizes.cumsum(1) - sizes).to(torch.int32)


def engram_hash_ref(
    ngram_token_ids: Tensor, multipliers: Tensor, vocab_sizes: Tensor, offsets: Tensor
) -> Tensor:
    products = ngram_token_ids.long() * multipliers[:, None, :]
    hashes, rows = products[..., 0], []
    for length in range(1, products.shape[-1]):
        hashes = hashes ^ products[..., length]
        rows.append(hashes[..., None] % vocab_sizes[:, None, length - 1])
    return (torch.cat(rows, -1) + offsets[:, None, :]).to(torch.int32)


def engram_gate_ref(
    hidden_states: Tensor,
    k: Tensor,
    v: Tensor,
    weight_hidden: Tensor,
    weight_embed: Tensor,
    clamp_value: float,
    eps: float,
    save_for_backward: bool = False,
    *,
    add_residual: bool = True,
) -> Tensor | tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The output, or with `save_for_backward` (output, dot, gate_score, rstd_x, rstd_k)."""
    x, key = widened(hidden_states), widened(k)
    rstd_x, rstd_k = ((values.square().mean(-1) + eps).rsqrt() for values in (x, key))
    dot = (x * widened(weight_hidden) * (key * widened(weight_embed))).sum(-1)
    similarity = dot * rstd_x * rstd_k * x.shape[-1] ** -0.5
    gate = (similarity.sign() * similarity.abs().clamp_min(clamp_value).sqrt()).sigmoid()
    value = gate[..., None] * widened(v)[..., None, :]
    output = (x + value if add_residual else value).to(hidden_states.dtype)
    return (output, dot, gate, rstd_x, rstd_k) if save_for_backward else output
