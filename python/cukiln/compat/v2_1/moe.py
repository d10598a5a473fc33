"""The router."""

from torch import Tensor

from cukiln import ArgumentError, moe
from cukiln.compat.v2_1._arguments import OutPair, out_pair
from cukiln.compat.v2_1._dropped import dropped_names
from cukiln.moe import topk_gate

__all__ = [
    "moe_topk_gate",
    "moe_topk_gate_backward",
    "moe_topk_gate_forward",
    "normalize_weight",
    "topk_gate",
]

__getattr__ = dropped_names("cukiln.moe")


def _check_scoring(scoring_func: str) -> None:
    if scoring_func != "sqrtsoftplus":
        raise ArgumentError(f"scoring_func is {scoring_func!r}; expected 'sqrtsoftplus'")


def normalize_weight(topk_weights: Tensor) -> tuple[Tensor, Tensor]:
    return moe.normalize_weight(topk_weights, tree_sum=True)


def moe_topk_gate_forward(
    logits: Tensor,
    num_topk: int,
    use_shared_as_routed: bool,
    num_shared_experts: int,
    routed_scaling_factor: float,
    ep_rank: int,
    scoring_func: str = "sqrtsoftplus",
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    image_bias: Tensor | None = None,
    image_token_mask: Tensor | None = None,
    fix_routing_mask: Tensor | None = None,
    to_physical_map: Tensor | None = None,
    logical_count: Tensor | None = None,
    unmapped_topk_idx: Tensor | None = None,
    force_random: Tensor | None = None,
    out: OutPair = None,
    scores: Tensor | None = None,
    *,
    seed: int = 0,
) -> tuple[Tensor, Tensor]:
    _check_scoring(scoring_func)
    ids, weights = out_pair(out)
    return moe.topk_gate_forward(
        logits,
        num_topk,
        use_shared_as_routed=use_shared_as_routed,
        num_shared_experts=num_shared_experts,
        routed_scaling_factor=routed_scaling_factor,
        ep_rank=ep_rank,
        seed=seed,
        mask=mask,
        bias=bias,
        image_bias=image_bias,
        image_token_mask=image_token_mask,
        fix_routing_mask=fix_routing_mask,
        to_physical_map=to_physical_map,
        logical_count=logical_count,
        unmapped_topk_idx=unmapped_topk_idx,
        force_random=force_random,
        scores=scores,
        topk_idx=ids,
        topk_weights=weights,
    )[:2]


moe_topk_gate = moe_topk_gate_forward


def moe_topk_gate_backward(
    scores: Tensor,
    topk_idx: Tensor,
    topk_weights: Tensor,
    grad_topk_weights: Tensor,
    routed_scaling_factor: float,
    scoring_func: str = "sqrtsoftplus",
    mask: Tensor | None = None,
    grad_scores_sum: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    _check_scoring(scoring_func)
    return moe.topk_gate_backward(
        scores,
        topk_idx,
        topk_weights,
        grad_topk_weights,
        routed_scaling_factor,
        mask=mask,
        grad_scores_sum=grad_scores_sum,
        out=out,
    )
