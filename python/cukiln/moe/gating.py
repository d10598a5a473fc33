"""Choosing experts and weighing them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cukiln import Operation

if TYPE_CHECKING:
    from torch import Tensor

    from cukiln.moe.scoring import ScoringFunc

_topk_gate = Operation("moe.topk_gate")
_topk_groups = Operation("moe.topk_sum_and_topk_group_idx")
_top2_sum_gate = Operation("moe.top2_sum_gate")
_normalize_weight = Operation("moe.normalize_weight")


def topk_gate(scores: Tensor, num_topk: int, *, out: Tensor | None = None, stream: object = None) -> Tensor:
    """The `num_topk` best columns of each row, best first; equal scores go by ascending index."""
    results: tuple[Tensor] = _topk_gate(scores=scores, num_topk=num_topk, topk_idx=out, stream=stream)
    return results[0]


def topk_sum_and_topk_group_idx(
    scores: Tensor,
    num_topk_sum: int,
    num_topk_groups: int,
    *,
    out: Tensor | None = None,
    stream: object = None,
) -> Tensor:
    """The best groups of `scores` (tokens, groups, size), by the sum of a group's `num_topk_sum` largest."""
    results: tuple[Tensor] = _topk_groups(
        scores=scores,
        num_topk_sum=num_topk_sum,
        num_topk_groups=num_topk_groups,
        topk_group_idx=out,
        stream=stream,
    )
    return results[0]


def top2_sum_gate(
    logits: Tensor,
    bias: Tensor,
    num_topk: int,
    num_topk_groups: int,
    num_groups: int,
    use_shared_as_routed: bool,
    num_shared_experts: int,
    routed_scaling_factor: float,
    ep_rank: int,
    num_ep_ranks: int,
    tp_rank: int,
    num_tp_ranks: int,
    scoring_func: str | ScoringFunc,
    mask: Tensor | None = None,
    fix_routing_mask: Tensor | None = None,
    to_physical_map: Tensor | None = None,
    logical_count: Tensor | None = None,
    unmapped_topk_idx: Tensor | None = None,
    *,
    out_idx: Tensor | None = None,
    out_weights: Tensor | None = None,
    status: Tensor | None = None,
    stream: object = None,
) -> tuple[Tensor, Tensor]:
    """The whole router. Returns each token's local expert ids and their weights."""
    return _top2_sum_gate(
        logits=logits,
        bias=bias,
        num_topk=num_topk,
        num_topk_groups=num_topk_groups,
        num_groups=num_groups,
        use_shared_as_routed=use_shared_as_routed,
        num_shared_experts=num_shared_experts,
        routed_scaling_factor=routed_scaling_factor,
        ep_rank=ep_rank,
        num_ep_ranks=num_ep_ranks,
        tp_rank=tp_rank,
        num_tp_ranks=num_tp_ranks,
        scoring_func=str(scoring_func).lower(),
        mask=mask,
        fix_routing_mask=fix_routing_mask,
        to_physical_map=to_physical_map,
        logical_count=logical_count,
        unmapped_topk_idx=unmapped_topk_idx,
        topk_idx=out_idx,
        topk_weights=out_weights,
        status=status,
        stream=stream,
    )


def normalize_weight(
    topk_weights: Tensor,
    *,
    out_denominator: Tensor | None = None,
    out: Tensor | None = None,
    stream: object = None,
) -> tuple[Tensor, Tensor]:
    """Returns each row's sum, and the rows divided by it."""
    return _normalize_weight(
        topk_weights=topk_weights, denominator=out_denominator, normalized_weights=out, stream=stream
    )
