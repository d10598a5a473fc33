"""The scales of weights, packed for products in both directions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cukiln import ArgumentError
from cukiln._operations.quant import _batched_transpose_weight_sf
from cukiln.utils import ceil_div

if TYPE_CHECKING:
    from torch import Tensor

_MOST_IN_A_CALL = 384


def _packed_for(scales: Tensor, block_size: int) -> Tensor:
    import torch

    *groups, rows, columns = scales.shape
    return scales.new_empty((*groups, ceil_div(columns, 4), rows * block_size), dtype=torch.int32).mT


def _grouped(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim == 3 else tensor[None]


def batched_transpose_weight_sf(
    sf: Sequence[Tensor],
    block_size: int,
    transpose_sf1s: Sequence[bool] | None = None,
    outs: Sequence[tuple[Tensor, Tensor] | None] | None = None,
) -> list[tuple[Tensor, Tensor]]:
    """For each weight's scales ([groups,] n / block_size, k / block_size), a pair of packed exponents.

    The first has a row for each of the n rows, and the second for each of the k columns. A true item of
    `transpose_sf1s` swaps the second's last two axes. A pair in `outs` is rewritten in place.
    """
    swaps = [False] * len(sf) if transpose_sf1s is None else transpose_sf1s
    given = [None] * len(sf) if outs is None else outs
    if not len(sf) == len(swaps) == len(given):
        raise ArgumentError(
            f"sf, transpose_sf1s and outs hold {len(sf)}, {len(swaps)} and {len(given)} items; "
            "expected as many in each"
        )
    if block_size not in (32, 64, 128):
        raise ArgumentError(f"block_size is {block_size!r}; expected 32, 64 or 128")
    pairs, by_row, by_column = [], [], []
    for at, (scales, swap, pair) in enumerate(zip(sf, swaps, given, strict=True)):
        if scales.ndim not in (2, 3):
            raise ArgumentError(f"sf[{at}] has shape {tuple(scales.shape)}; expected rank 2 or 3")
        if pair is None:
            second = _packed_for(scales.mT, block_size)
            pair = _packed_for(scales, block_size), second.mT if swap else second
        pairs.append(pair)
        by_row.append(_grouped(pair[0]))
        by_column.append(_grouped(pair[1].mT if swap else pair[1]))
    for first in range(0, len(sf), _MOST_IN_A_CALL):
        part = slice(first, first + _MOST_IN_A_CALL)
        _batched_transpose_weight_sf(
            [_grouped(scales) for scales in sf[part]], block_size, by_row[part], by_column[part]
        )
    return pairs
