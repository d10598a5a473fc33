"""References for the operations on expert ids and weights, and for the bf16 experts."""

import torch
from torch import Tensor

from cukiln.torch.gemm import bf16_grouped


def group_count(group_idx: Tensor, num_groups: int) -> Tensor:
    return torch.bincount(group_idx[group_idx >= 0], minlength=num_groups).int()


def aux_fi(topk_idx: Tensor, num_experts: int, num_aux_topk: int) -> Tensor:
    factor = num_experts / (max(len(topk_idx), 1) * num_aux_topk)
    return (group_count(topk_idx, num_experts).double() * factor).float()


def inplace_unique_group_indices(group_indices: Tensor, num_groups: int) -> None:
    repeats = (group_indices.unsqueeze(2) == group_indices.unsqueeze(1)).tril(-1).any(2)
    group_indices.masked_fill_((repeats & (group_indices >= 0)) | (group_indices >= num_groups), -1)


def mask_indices_by_tp(indices: Tensor, n: int, num_ep_ranks: int, tp_rank: int, num_tp_ranks: int) -> Tensor:
    run_length = n // num_ep_ranks
    run = indices // run_length
    is_ours = (indices >= 0) & (run % num_tp_ranks == tp_rank)
    return torch.where(is_ours, run // num_tp_ranks * run_length + indices % run_length, -1)


def normalize_weight(topk_weights: Tensor) -> tuple[Tensor, Tensor]:
    denominator = topk_weights.new_full((len(topk_weights),), 1e-20)
    for column in topk_weights.unbind(1):
        denominator = denominator + column
    return denominator, topk_weights / denominator.unsqueeze(1)


def get_fused_mapping(
    topk_idx: Tensor, num_experts: int, num_expanded_tokens: int, alignment: int, force_no_sync: bool = False
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, list[int]]:
    """In the contiguous layout, where the rows must fit."""
    counts = group_count(topk_idx, num_experts).long()
    padded = (counts + alignment - 1) // alignment * alignment
    ends = padded.cumsum(0)
    starts = ends - padded
    listed = padded.tolist() if num_expanded_tokens == 0 and not force_no_sync else []

    experts, slots = topk_idx.flatten().sort(stable=True)
    experts, slots = experts[experts >= 0], slots[experts >= 0]
    padding_ahead = starts - (counts.cumsum(0) - counts)
    rows = torch.arange(len(slots), device=slots.device) + padding_ahead[experts]

    def scattered(length: int, places: Tensor, values: Tensor) -> Tensor:
        return places.new_full((length,), -1).index_copy(0, places, values).int()

    capacity = num_expanded_tokens or sum(listed)
    return (
        scattered(capacity, rows, experts),
        scattered(capacity, rows, slots // topk_idx.shape[1]),
        scattered(capacity, rows, slots),
        scattered(topk_idx.numel(), slots, rows).view(topk_idx.shape),
        starts.int(),
        ends.int(),
        padded.int(),
        listed,
    )


def experts(
    x: Tensor, topk_idx: Tensor, topk_weights: Tensor, gate_up_proj: Tensor, down_proj: Tensor
) -> Tensor:
    """The routed experts' weighted sum, in float64. Slots of id -1 add nothing."""
    ids, (gate, up) = topk_idx.flatten(), gate_up_proj.chunk(2, 1)
    rows = bf16_grouped(
        bf16_grouped(x.repeat_interleave(topk_idx.shape[1], 0), gate, ids, up), down_proj, ids
    )
    return (rows.unflatten(0, topk_idx.shape) * topk_weights[..., None]).sum(1)
