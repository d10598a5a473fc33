"""The expert-major buffer: its maps, and moving rows into it and out."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from cukiln import ArgumentError, Operation
from cukiln.moe._pinned import pinned_counts

if TYPE_CHECKING:
    from torch import Tensor

    from cukiln.moe.scoring import ScoringFunc
    from cukiln.quant.types import QuantTensor

_mapping = Operation("moe.get_fused_mapping")
_expand = Operation("moe.expand_to_fused")
_expand_with_sf = Operation("moe.expand_to_fused_with_sf")
_reduce = Operation("moe.reduce_fused")
_route_and_expand = Operation("moe.route_and_expand")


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
    experts, tokens, slots, positions, starts, ends, counts = _mapping(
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


def expand_to_fused(
    x: Tensor,
    token_topk_to_pos: Tensor,
    pos_to_expert: Tensor,
    *,
    out: Tensor | None = None,
    status: Tensor | None = None,
    stream: object = None,
) -> Tensor:
    """Copies each token's row to its rows of the buffer, and zeroes those whose expert is negative."""
    results: tuple[Tensor] = _expand(
        x=x,
        token_topk_to_pos=token_topk_to_pos,
        pos_to_expert=pos_to_expert,
        out=out,
        status=status,
        stream=stream,
    )
    return results[0]


def expand_to_fused_with_sf(
    x: QuantTensor,
    num_per_channels: int,
    token_topk_to_pos: Tensor,
    pos_to_expert: Tensor,
    use_tma_aligned_col_major_sf: bool = False,
    *,
    out: Tensor | None = None,
    out_sf: Tensor | None = None,
    status: Tensor | None = None,
    stream: object = None,
) -> QuantTensor:
    """`expand_to_fused` for quantised rows, whose scales travel with them."""
    if not isinstance(x, (tuple, list)) or len(x) != 2:
        raise ArgumentError("moe.expand_to_fused_with_sf: x is not a pair; expected (values, scales)")
    return _expand_with_sf(
        x=x[0],
        x_sf=x[1],
        num_per_channels=num_per_channels,
        token_topk_to_pos=token_topk_to_pos,
        pos_to_expert=pos_to_expert,
        use_tma_aligned_col_major_sf=use_tma_aligned_col_major_sf,
        out=out,
        out_sf=out_sf,
        status=status,
        stream=stream,
    )


def reduce_fused(
    x: Tensor | QuantTensor,
    topk_weights: Tensor | None,
    token_topk_to_pos: Tensor,
    fp8_format: str = "",
    sf: Tensor | None = None,
    out: Tensor | None = None,
    *,
    status: Tensor | None = None,
    stream: object = None,
) -> Tensor:
    """The weighted sum of each token's rows. A pair `x` holds the rows and one factor for each."""
    rows, x_sf = x if isinstance(x, (tuple, list)) else (x, None)
    results: tuple[Tensor] = _reduce(
        x=rows,
        x_sf=x_sf,
        topk_weights=topk_weights,
        token_topk_to_pos=token_topk_to_pos,
        fp8_format=fp8_format or None,
        sf=sf,
        out=out,
        status=status,
        stream=stream,
    )
    return results[0]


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
    *,
    scoring_func: str | ScoringFunc = "sigmoid",
    **options: Any,
) -> RoutedTokens:
    """Routes, quantises to e4m3 and expands in one to three launches, with the separate operations' results.

    The options are those of `top2_sum_gate`; `alignment` and `layout`; `num_per_channels`,
    `use_tma_aligned_col_major_sf`, `round_sf` and `use_packed_ue8m0`; `zero_padding`; `status` and `stream`.
    A field of the result, given by name, is written in place.
    """
    return RoutedTokens(
        *_route_and_expand(
            x=x,
            logits=logits,
            bias=bias,
            num_topk=num_topk,
            num_expanded_tokens=num_expanded_tokens,
            scoring_func=str(scoring_func).lower(),
            **options,
        )
    )
