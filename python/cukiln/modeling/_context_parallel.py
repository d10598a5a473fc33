"""Passes the delta rule's state, or its gradient, between the ranks that share a sequence.

All tokens form a chain of equal parts. A rank has one, or in the zigzag layout one from each end. It sums up
the sequence that leaves each of its parts as the pair (R, P), and one all-gather gives every rank all pairs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from cukiln._errors import ArgumentError

#: A summary has two blocks for each head and piece. The card must not decide how it rounds.
_NOMINAL_BLOCKS = 128
_LEAST_PIECE_TOKENS = 512


@dataclass
class _Part:
    place: int
    first_sequence: int
    last_sequence: int
    #: How many parts before and after it hold more of those two.
    parts_before: int
    parts_after: int


def _parts_of(context: Any) -> list[_Part]:
    rank, ranks = dist.get_rank(context.group), dist.get_world_size(context.group)
    last = len(context.cu_seqlens_cpu) - 2
    if context.layout == "contiguous":
        return [_Part(rank, 0, last, context.pre_num_ranks, context.post_num_ranks)]
    if context.layout != "zigzag":
        raise ArgumentError(f"cp_context has the layout {context.layout!r}; expected contiguous or zigzag")
    before, after, front = (
        context.pre_num_ranks_by_part,
        context.post_num_ranks_by_part,
        context.front_num_seqs,
    )
    return [
        _Part(rank, 0, front - 1, before[0], after[0]),
        _Part(2 * ranks - 1 - rank, front, last, before[1], after[1]),
    ]


def _summary_of(
    summarise: Callable[..., Tensor], inputs: dict[str, Any], begin: int, end: int, reverse: bool
) -> Tensor:
    """Of these tokens, cut into enough pieces to fill the GPU."""
    v = inputs["v"]
    count = max(min(_NOMINAL_BLOCKS // (2 * v.shape[2]), (end - begin) // _LEAST_PIECE_TOKENS), 1)
    offsets = begin + torch.arange(count + 1, device=v.device) * (end - begin) // count
    # PyTorch may be set to multiply float32 with ten bits.
    pieces = summarise(**inputs, cu_seqlens=offsets, reverse=reverse).double()
    (built, transition), *later = (piece.unbind(1) for piece in (pieces.flip(0) if reverse else pieces))
    for more, change in later:
        built, transition = more.baddbmm(built, change.mT), change @ transition
    return torch.stack([built, transition], 1)


def states_from_other_ranks(
    summarise: Callable[..., Tensor], inputs: dict[str, Any], context: Any, reverse: bool
) -> Tensor:
    """Each local sequence's initial state or, in reverse, the gradient of its final state."""
    if getattr(context, "pre_num_ranks_dev", None) is not None:
        raise ArgumentError("cp_context counts its ranks on the device; expected one from build_cp_context")
    v, offsets, parts = inputs["v"], context.cu_seqlens_cpu.tolist(), _parts_of(context)
    (heads, size), ranks = v.shape[2:], dist.get_world_size(context.group)
    own = v.new_zeros(len(parts), heads, 2, size, size, dtype=torch.float32)
    for summary, part in zip(own, parts, strict=True):
        if part.parts_before if reverse else part.parts_after:
            leaving = part.first_sequence if reverse else part.last_sequence
            summary.copy_(_summary_of(summarise, inputs, offsets[leaving], offsets[leaving + 1], reverse))
    gathered = own.new_empty(ranks * len(parts), *own.shape[1:])
    dist.all_gather(list(gathered.chunk(ranks)), own, group=context.group)

    states = own.new_zeros(len(offsets) - 1, heads, size, size)
    for part in parts:
        places = (
            range(part.place + part.parts_after, part.place, -1)
            if reverse
            else range(part.place - part.parts_before, part.place)
        )
        state = own.new_zeros(heads, size, size, dtype=torch.float64)
        for place in places:
            index = place * len(parts) if place < ranks else 2 * (2 * ranks - 1 - place) + 1
            built, transition = gathered[index].double().unbind(1)
            state = built.baddbmm(state, transition.mT)
        states[part.last_sequence if reverse else part.first_sequence] = state
    return states
