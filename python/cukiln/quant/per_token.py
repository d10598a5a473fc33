"""Casts with one scale per run of columns of a row."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cukiln import ArgumentError, Operation

if TYPE_CHECKING:
    from torch import Tensor

_per_token_cast = Operation("quant.per_token_cast")


def per_token_cast(
    x: Tensor,
    fmt: str,
    num_per_channels: int,
    x_block_size: tuple[int, int] | None = None,
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    *,
    out: Tensor | None = None,
    out_sf: Tensor | None = None,
    stream: object = None,
) -> tuple[Tensor, Tensor]:
    """Quantises `x` (tokens, hidden) to `fmt`, and returns the values and their scales."""
    if x_block_size is not None:
        raise ArgumentError(f"quant.per_token_cast: x_block_size is {x_block_size}; expected None")
    return _per_token_cast(
        x=x,
        fmt=fmt,
        num_per_channels=num_per_channels,
        use_tma_aligned_col_major_sf=use_tma_aligned_col_major_sf,
        round_sf=round_sf,
        use_packed_ue8m0=use_packed_ue8m0,
        out=out,
        out_sf=out_sf,
        stream=stream,
    )
