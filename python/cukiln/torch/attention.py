"""Decode attention over a paged cache in float64, a request at a time."""

from __future__ import annotations

import math

import torch
from torch import Tensor


def paged_decode(
    q: Tensor,
    paged_kv_cache: Tensor | tuple[Tensor, Tensor],
    indptr: Tensor | None = None,
    indices: Tensor | None = None,
    last_page_len: Tensor | None = None,
    *,
    block_tables: Tensor | None = None,
    seq_lens: Tensor | None = None,
    kv_layout: str = "NHD",
    q_len_per_req: int = 1,
    causal: bool = True,
    sm_scale: float | None = None,
    q_scale: float = 1,
    k_scale: float = 1,
    v_scale: float = 1,
    window_left: int = -1,
    logits_soft_cap: float | None = None,
    sinks: Tensor | None = None,
    return_lse: bool = False,
    out_dtype: torch.dtype | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """`cukiln.attention.paged_decode`, for valid page tables. `out_dtype` may be float64."""
    caches = paged_kv_cache.unbind(1) if isinstance(paged_kv_cache, Tensor) else paged_kv_cache
    k_cache, v_cache = (cache if kv_layout == "NHD" else cache.transpose(1, 2) for cache in caches)
    _, page_size, cache_heads, head_size = k_cache.shape
    if block_tables is not None and seq_lens is not None:
        requests = list(zip(block_tables, seq_lens.tolist(), strict=True))
    elif indptr is not None and indices is not None and last_page_len is not None:
        requests = [
            (indices[first:stop], (stop - first - 1) * page_size + last if stop > first else 0)
            for first, stop, last in zip(
                indptr[:-1].tolist(), indptr[1:].tolist(), last_page_len.tolist(), strict=True
            )
        ]
    else:
        raise ValueError("expected either indptr, indices and last_page_len, or block_tables and seq_lens")

    scale = (head_size**-0.5 if sm_scale is None else sm_scale) * q_scale * k_scale
    queries = q.double().unflatten(0, (len(requests), q_len_per_req)).unflatten(2, (cache_heads, -1))
    out = queries.new_empty(queries.shape)
    lse = queries.new_empty(queries.shape[:-1])
    for request, (pages, length) in enumerate(requests):
        tokens = torch.arange(length, device=q.device)
        keys, values = (
            cache[pages[tokens // page_size], tokens % page_size].double() for cache in (k_cache, v_cache)
        )
        scores = torch.einsum("shgd,thd->shgt", queries[request], keys) * scale
        if logits_soft_cap:
            scores = logits_soft_cap * torch.tanh(scores / logits_soft_cap)
        behind = torch.arange(length - q_len_per_req, length, device=q.device)[:, None, None, None] - tokens
        hidden = ((behind < 0) & causal) | ((behind > window_left) & (window_left >= 0))
        scores = scores.masked_fill(hidden, -math.inf)
        total = scores.logsumexp(-1)
        if sinks is not None:
            total = torch.logaddexp(total, sinks.double().view(cache_heads, -1))
        weights = (scores - total[..., None]).exp().masked_fill(hidden, 0)
        out[request] = torch.einsum("shgt,thd->shgd", weights, values) * v_scale
        lse[request] = total / math.log(2)
    result = out.reshape(q.shape).to(out_dtype or q.dtype)
    return (result, lse.reshape(q.shape[:2]).float()) if return_lse else result


def mla_decode(
    q: Tensor,
    kv_cache: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    sm_scale: float,
    *,
    kv_scale: float = 1,
    causal: bool = True,
) -> tuple[Tensor, Tensor]:
    """`cukiln.attention.mla_decode`, for valid page tables. Gives `out` and `lse`, both in float64."""
    batch, queries, heads, _ = q.shape
    page_size = kv_cache.shape[1]
    out = q.new_empty(batch, queries, heads, 512, dtype=torch.float64)
    lse = out.new_empty(batch, heads, queries)
    for request, length in enumerate(seq_lens.tolist()):
        tokens = torch.arange(length, device=q.device)
        rows = kv_cache[block_tables[request, tokens // page_size], tokens % page_size].double() * kv_scale
        hidden = (tokens > torch.arange(length - queries, length, device=q.device)[:, None, None]) & causal
        scores = (q[request].double() @ rows.T * sm_scale).masked_fill(hidden, -math.inf)
        out[request] = scores.softmax(-1).masked_fill(hidden, 0) @ rows[:, :512]
        lse[request] = scores.logsumexp(-1).T
    return out, lse
