"""Casts with one scale per run of columns of a row."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cukiln import Operation
from cukiln.quant._arguments import split

if TYPE_CHECKING:
    from torch import Tensor

    from cukiln.quant.types import QuantTensor

_cast = Operation("quant.per_token_cast")


def per_token_cast(
    x: Tensor | QuantTensor,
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
) -> QuantTensor:
    """Quantises `x` (tokens, hidden) to `fmt`, or requantises a pair whose block is `x_block_size`."""
    data, x_sf = split(_cast, x)
    return _cast(
        x=data,
        x_sf=x_sf,
        fmt=fmt,
        num_per_channels=num_per_channels,
        x_block_size=x_block_size,
        use_tma_aligned_col_major_sf=use_tma_aligned_col_major_sf,
        round_sf=round_sf,
        use_packed_ue8m0=use_packed_ue8m0,
        out=out,
        out_sf=out_sf,
        stream=stream,
    )


def per_token_cast_to_e5m6(
    x: Tensor,
    num_per_channels: int,
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    *,
    out: Tensor | None = None,
    out_sf: Tensor | None = None,
    stream: object = None,
) -> QuantTensor:
    """`per_token_cast` to "e5m6", where `num_per_channels` is the whole row."""
    return per_token_cast(
        x,
        "e5m6",
        num_per_channels,
        use_tma_aligned_col_major_sf=use_tma_aligned_col_major_sf,
        round_sf=round_sf,
        use_packed_ue8m0=use_packed_ue8m0,
        out=out,
        out_sf=out_sf,
        stream=stream,
    )


def per_token_cast_with_sf_only(
    x: Tensor | QuantTensor,
    fmt: str,
    num_per_channels: int,
    x_block_size: tuple[int, int] | None = None,
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    *,
    out_sf: Tensor | None = None,
    stream: object = None,
) -> Tensor:
    """The scales that `per_token_cast` gives."""
    data, x_sf = split(_cast, x)
    scales: Tensor = _cast(
        x=data,
        x_sf=x_sf,
        fmt=fmt,
        num_per_channels=num_per_channels,
        x_block_size=x_block_size,
        use_tma_aligned_col_major_sf=use_tma_aligned_col_major_sf,
        round_sf=round_sf,
        use_packed_ue8m0=use_packed_ue8m0,
        sf_only=True,
        out_sf=out_sf,
        stream=stream,
    )[1]
    return scales


def per_token_cast_with_precomputed_sf(
    x: Tensor,
    fmt: str,
    num_per_channels: int,
    sf: Tensor,
    x_block_size: tuple[int, int] | None = None,
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    *,
    out: Tensor | None = None,
    stream: object = None,
) -> Tensor:
    """Quantises `x` times the reciprocal of its f32 scale in `sf`, saturating."""
    values: Tensor = _cast(
        x=x,
        sf=sf,
        fmt=fmt,
        num_per_channels=num_per_channels,
        x_block_size=x_block_size,
        use_tma_aligned_col_major_sf=use_tma_aligned_col_major_sf,
        round_sf=round_sf,
        use_packed_ue8m0=use_packed_ue8m0,
        out=out,
        stream=stream,
    )[0]
    return values
