"""Decode attention over a paged key and value cache."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from cukiln import ArgumentError, Operation

if TYPE_CHECKING:
    from torch import Tensor, dtype

__all__ = ["paged_decode"]

_paged_decode = Operation("attention.paged_decode")


def _keys_and_values(cache: Tensor | tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    if isinstance(cache, tuple | list):
        if len(cache) == 2:
            return cache[0], cache[1]
    elif getattr(cache, "ndim", None) == 5 and cache.shape[1] == 2:
        return cache[:, 0], cache[:, 1]
    raise ArgumentError(
        "attention.paged_decode: expected paged_kv_cache to be a pair of 4-D tensors, "
        "or one 5-D tensor whose second size is 2"
    )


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
    q_scale: float | None = None,
    k_scale: float | None = None,
    v_scale: float | None = None,
    window_left: int = -1,
    logits_soft_cap: float | None = None,
    sinks: Tensor | None = None,
    piece_tokens: int | None = None,
    return_lse: bool = False,
    out_dtype: dtype | None = None,
    out: Tensor | None = None,
    lse: Tensor | None = None,
    workspace: Tensor | None = None,
    stream: object = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Attention of each request's last `q_len_per_req` tokens over its pages, which already hold them.

    `q` is (batch * q_len_per_req, query heads, head size). The cache is keys and values of
    (pages, page size, cache heads, head size), or with `kv_layout="HND"` the middle two exchanged, as a pair
    or stacked on axis 1. Pages are named by `indptr`, `indices` and `last_page_len`, or by `block_tables` and
    `seq_lens`. `piece_tokens` makes a request's result independent of its batch.

    Returns the result, and with `return_lse` also the base-2 logarithm of each denominator.
    """
    k_cache, v_cache = _keys_and_values(paged_kv_cache)
    result, logarithms = _paged_decode(
        q=q,
        k_cache=k_cache,
        v_cache=v_cache,
        indptr=indptr,
        indices=indices,
        last_page_len=last_page_len,
        block_tables=block_tables,
        seq_lens=seq_lens,
        kv_layout=kv_layout,
        q_len_per_req=q_len_per_req,
        causal=causal,
        sm_scale=sm_scale,
        q_scale=q_scale,
        k_scale=k_scale,
        v_scale=v_scale,
        window_left=window_left,
        logits_soft_cap=logits_soft_cap,
        sinks=sinks,
        piece_tokens=piece_tokens,
        return_lse=return_lse or lse is not None,
        out_dtype=getattr(out, "dtype", None) if out_dtype is None else out_dtype,
        out=out,
        lse=lse,
        workspace=workspace,
        stream=stream,
    )
    return cast("Tensor | tuple[Tensor, Tensor]", (result, logarithms) if return_lse else result)
