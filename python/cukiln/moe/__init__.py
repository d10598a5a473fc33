"""Routing and dispatch for mixtures of experts. docs/moe.md defines each operation."""

from cukiln.moe.buffer import (
    RoutedTokens,
    expand_to_fused,
    expand_to_fused_with_sf,
    get_fused_mapping,
    max_fused_rows,
    reduce_fused,
    route_and_expand,
)
from cukiln.moe.gating import normalize_weight, top2_sum_gate, topk_gate, topk_sum_and_topk_group_idx
from cukiln.moe.indices import Status, aux_fi, group_count, inplace_unique_group_indices, mask_indices_by_tp

__all__ = [
    "RoutedTokens",
    "Status",
    "aux_fi",
    "expand_to_fused",
    "expand_to_fused_with_sf",
    "get_fused_mapping",
    "group_count",
    "inplace_unique_group_indices",
    "mask_indices_by_tp",
    "max_fused_rows",
    "normalize_weight",
    "reduce_fused",
    "route_and_expand",
    "top2_sum_gate",
    "topk_gate",
    "topk_sum_and_topk_group_idx",
]
