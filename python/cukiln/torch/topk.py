"""References for the gates."""

import torch
from torch import Tensor

from cukiln import ArgumentError
from cukiln.moe.scoring import ScoringFunc
from cukiln.torch.moe import mask_indices_by_tp, normalize_weight


def _nan_to_lowest(scores: Tensor) -> Tensor:
    return scores.float().masked_fill(scores.isnan(), -torch.inf)


def stable_topk(scores: Tensor, num_topk: int) -> Tensor:
    """The best columns of each row. Equal scores go by ascending index, and NaN counts as -inf."""
    # Adding zero makes both zeros the same to a radix sort.
    order = (_nan_to_lowest(scores) + 0.0).argsort(dim=-1, descending=True, stable=True)
    return order[..., :num_topk].contiguous()


def topk_sum_and_topk_group_idx(scores: Tensor, num_group_sum_topk: int, num_topk_groups: int) -> Tensor:
    return stable_topk(_nan_to_lowest(scores).topk(num_group_sum_topk).values.sum(-1), num_topk_groups)


def _scores_and_ranking(logits: Tensor, function: ScoringFunc) -> tuple[Tensor, Tensor]:
    if function == ScoringFunc.IDENTITY:
        raise ArgumentError("scoring_func is identity; expected sigmoid, sqrtsoftplus or softmax")
    if function == ScoringFunc.SOFTMAX:
        return logits.softmax(-1), logits
    scores = (
        logits.sigmoid() if function == ScoringFunc.SIGMOID else torch.nn.functional.softplus(logits).sqrt()
    )
    return scores, scores


def _choose(ranking: Tensor, num_topk: int, num_topk_groups: int, num_groups: int) -> Tensor:
    if num_topk_groups == num_groups:
        return stable_topk(ranking, num_topk)
    size = ranking.shape[1] // num_groups
    groups = topk_sum_and_topk_group_idx(ranking.unflatten(1, (num_groups, size)), 2, num_topk_groups)
    members = torch.arange(size, device=ranking.device)
    candidates = (groups.sort().values.unsqueeze(2) * size + members).flatten(1)
    return candidates.gather(1, stable_topk(ranking.gather(1, candidates), num_topk))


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
    scoring_func: str,
    mask: Tensor | None = None,
    fix_routing_mask: Tensor | None = None,
    to_physical_map: Tensor | None = None,
    logical_count: Tensor | None = None,
    unmapped_topk_idx: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    tokens, experts = logits.shape
    scores, ranking = _scores_and_ranking(logits.float(), ScoringFunc.from_str(scoring_func))
    unrouted = logits.new_zeros((tokens, 1), dtype=torch.bool) if mask is None else ~mask.unsqueeze(1)
    chosen = _choose(ranking + bias, num_topk, num_topk_groups, num_groups)
    if unmapped_topk_idx is not None:
        if fix_routing_mask is not None:
            chosen = torch.where(fix_routing_mask.unsqueeze(1) & ~unrouted, unmapped_topk_idx, chosen)
        unmapped_topk_idx.copy_(chosen.masked_fill(unrouted, -1))
    weights = normalize_weight(scores.gather(1, chosen))[1] * routed_scaling_factor

    if use_shared_as_routed:
        shared = experts + torch.arange(num_shared_experts, device=logits.device)
        chosen = torch.cat([chosen, shared.expand(tokens, -1)], dim=1)
        weights = torch.nn.functional.pad(weights, (0, num_shared_experts), value=1.0)
    if to_physical_map is not None and logical_count is not None:
        turn = ep_rank + 23333 * torch.arange(tokens, device=logits.device).unsqueeze(1)
        chosen = to_physical_map[chosen, turn % logical_count[chosen]].long()
        experts += to_physical_map.shape[1] - 1
    elif use_shared_as_routed:
        experts += num_shared_experts
    local = mask_indices_by_tp(chosen, experts, num_ep_ranks, tp_rank, num_tp_ranks)
    return local.masked_fill(unrouted, -1), weights.masked_fill(unrouted, 0.0)
