"""Casts with one scale per column for each group of rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cukiln import Operation
from cukiln.quant._arguments import require_e4m3, split

if TYPE_CHECKING:
    from torch import Tensor

    from cukiln.quant.types import QuantTensor

_cast = Operation("quant.per_channel_cast")
_fused = Operation("quant.per_channel_cast_fused")
_transposing = Operation("quant.per_channel_cast_and_transpose")


def per_channel_cast(
    x: Tensor,
    fmt: str,
    num_per_tokens: int,
    round_sf: bool = False,
    *,
    out: Tensor | None = None,
    out_sf: Tensor | None = None,
    stream: object = None,
) -> QuantTensor:
    """Quantises each column of `x` (tokens, hidden), with one scale for every `num_per_tokens` rows."""
    require_e4m3(_cast, fmt)
    return _cast(x=x, num_per_tokens=num_per_tokens, round_sf=round_sf, out=out, out_sf=out_sf, stream=stream)


def per_channel_cast_fused(
    x: Tensor | QuantTensor,
    fmt: str,
    num_per_tokens: int,
    round_sf: bool = False,
    num_per_channels: int | None = None,
    pos_to_token: Tensor | None = None,
    *,
    out: Tensor | None = None,
    out_sf: Tensor | None = None,
    stream: object = None,
) -> QuantTensor:
    """`per_channel_cast` of the rows `pos_to_token` of a tensor, or of a pair from `per_token_cast`."""
    require_e4m3(_fused, fmt)
    data, x_sf = split(_fused, x)
    return _fused(
        x=data,
        x_sf=x_sf,
        num_per_tokens=num_per_tokens,
        round_sf=round_sf,
        num_per_channels=num_per_channels,
        pos_to_token=pos_to_token,
        out=out,
        out_sf=out_sf,
        stream=stream,
    )


def per_channel_cast_and_transpose(
    x: Tensor,
    fmt: str,
    num_per_tokens: int,
    round_sf: bool = False,
    *,
    out: Tensor | None = None,
    out_sf: Tensor | None = None,
    stream: object = None,
) -> QuantTensor:
    """`per_channel_cast` with the data written as (hidden, tokens). The scales are not transposed."""
    require_e4m3(_transposing, fmt)
    return _transposing(
        x=x, num_per_tokens=num_per_tokens, round_sf=round_sf, out=out, out_sf=out_sf, stream=stream
    )
