"""Counting, filtering and renumbering expert ids."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING

from cukiln import Operation

if TYPE_CHECKING:
    from torch import Tensor

_group_count = Operation("moe.group_count")
_aux_fi = Operation("moe.aux_fi")
_unique = Operation("moe.inplace_unique_group_indices")
_mask_by_tp = Operation("moe.mask_indices_by_tp")


class Status(enum.IntFlag):
    """The bits that operations set in `status`: an int32 tensor of one element, zeroed by the caller."""

    BAD_INDEX = 1
    OVER_CAPACITY = 2
    NON_FINITE_LOGIT = 4


def group_count(
    group_idx: Tensor,
    num_groups: int,
    *,
    out: Tensor | None = None,
    status: Tensor | None = None,
    stream: object = None,
) -> Tensor:
    """How often each id occurs."""
    results: tuple[Tensor] = _group_count(
        group_idx=group_idx, num_groups=num_groups, out=out, status=status, stream=stream
    )
    return results[0]


def aux_fi(
    topk_idx: Tensor,
    num_experts: int,
    num_aux_topk: int,
    *,
    out: Tensor | None = None,
    status: Tensor | None = None,
    stream: object = None,
) -> Tensor:
    """Each expert's count times `num_experts / (tokens * num_aux_topk)`."""
    results: tuple[Tensor] = _aux_fi(
        topk_idx=topk_idx,
        num_experts=num_experts,
        num_aux_topk=num_aux_topk,
        out=out,
        status=status,
        stream=stream,
    )
    return results[0]


def inplace_unique_group_indices(
    group_indices: Tensor, num_groups: int, *, status: Tensor | None = None, stream: object = None
) -> None:
    """Replaces with -1 each id that occurs further left in its row."""
    _unique(group_indices=group_indices, num_groups=num_groups, status=status, stream=stream)


def mask_indices_by_tp(
    indices: Tensor,
    n: int,
    num_ep_ranks: int,
    tp_rank: int,
    num_tp_ranks: int,
    *,
    out: Tensor | None = None,
    stream: object = None,
) -> Tensor:
    """Keeps the ids, of `n` experts, that one tensor-parallel rank owns, and renumbers them densely."""
    results: tuple[Tensor] = _mask_by_tp(
        indices=indices,
        n=n,
        num_ep_ranks=num_ep_ranks,
        tp_rank=tp_rank,
        num_tp_ranks=num_tp_ranks,
        masked_indices=out,
        stream=stream,
    )
    return results[0]
