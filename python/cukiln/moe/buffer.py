"""The expert-major buffer: the functions that size it, and that name their results."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from cukiln import ArgumentError
from cukiln._operations.moe import _get_fused_mapping, _route_and_expand
from cukiln.moe._pinned import pinned_counts

if TYPE_CHECKING:
    from torch import Tensor


def max_fused_rows(slots: int, num_experts: int, alignment: int) -> int:
    """The capacity that holds any routing of this many slots in the contiguous layout."""
    if alignment < 1 or num_experts < 1:
        raise ArgumentError(
            f"alignment is {alignment} and num_experts {num_experts}; expected at least 1 each"
        )
    return (slots + (alignment - 1) * min(slots, num_experts)) // alignment * alignment


def get_fused_mapping(
    topk_idx: Tensor,
    num_experts: int,
    num_expanded_tokens: int,
    alignment: int,
    force_no_sync: bool = False,
    *,
    layout: str = "contiguous",
    status: Tensor | None = None,
    stream: object = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, list[int]]:
    """Gives every valid slot a row in a buffer of `num_expanded_tokens` rows, grouped by expert.

    Returns pos_to_expert, pos_to_token, pos_to_token_topk, token_topk_to_pos, expert_start, expert_end,
    num_tokens_per_expert and a list. With `num_expanded_tokens` 0 and no `force_no_sync`, it waits for the
    GPU, sizes the buffer to fit and lists each expert's rows; otherwise the list is empty.
    """
    sizes_itself = num_expanded_tokens == 0 and not force_no_sync
    pinned = None
    if sizes_itself:
        if stream is not None or layout != "contiguous":
            raise ArgumentError(
                "moe.get_fused_mapping: num_expanded_tokens is 0; expected a capacity with stream or layout"
            )
        num_expanded_tokens = max_fused_rows(topk_idx.numel(), num_experts, alignment)
        pinned = pinned_counts(topk_idx)
    experts, tokens, slots, positions, starts, ends, counts = _get_fused_mapping(
        topk_idx=topk_idx,
        num_experts=num_experts,
        num_expanded_tokens=num_expanded_tokens,
        alignment=alignment,
        layout=layout,
        mark_tail=not sizes_itself,
        host_counts=None if pinned is None else pinned.on_gpu[:num_experts],
        status=status,
        stream=stream,
    )
    if not sizes_itself:
        return experts, tokens, slots, positions, starts, ends, counts, []
    listed = counts.tolist() if pinned is None else pinned.read(num_experts)
    rows = sum(listed)
    return experts[:rows], tokens[:rows], slots[:rows], positions, starts, ends, counts, listed


class RoutedTokens(NamedTuple):
    topk_idx: Tensor
    topk_weights: Tensor
    pos_to_expert: Tensor
    pos_to_token: Tensor
    pos_to_token_topk: Tensor
    token_topk_to_pos: Tensor
    expert_start: Tensor
    expert_end: Tensor
    num_tokens_per_expert: Tensor
    out: Tensor
    out_sf: Tensor


def route_and_expand(
    x: Tensor,
    logits: Tensor,
    bias: Tensor,
    num_topk: int,
    num_expanded_tokens: int,
    **options: Any,
) -> RoutedTokens:
    """Routes, quantises to e4m3 and expands in one to three launches, with the separate operations' results.

    The options are those of `top2_sum_gate`; `alignment` and `layout`; `num_per_channels`,
    `use_tma_aligned_col_major_sf`, `round_sf` and `use_packed_ue8m0`; `zero_padding`; `status` and `stream`.
    A field of the result, given by name, is written in place.
    """
    return RoutedTokens(*_route_and_expand(x, logits, bias, num_topk, num_expanded_tokens, **options))
