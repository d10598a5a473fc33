"""Casts with one scale per block of rows and columns, or per tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cukiln import Operation
from cukiln.quant._arguments import require_e4m3, split

if TYPE_CHECKING:
    from torch import Tensor

    from cukiln.quant.types import QuantTensor

_cast = Operation("quant.per_block_cast")
_lossless = Operation("quant.per_block_cast_lossless")
_per_tensor = Operation("quant.per_tensor_cast")


def per_block_cast(
    x: Tensor,
    fmt: str,
    block_size: tuple[int, int],
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    *,
    out: Tensor | None = None,
    out_sf: Tensor | None = None,
    stream: object = None,
) -> QuantTensor:
    """Quantises `x` (tokens, hidden) to `fmt`, with one scale for each `block_size` rows and columns."""
    return _cast(
        x=x,
        fmt=fmt,
        block_size=block_size,
        use_tma_aligned_col_major_sf=use_tma_aligned_col_major_sf,
        round_sf=round_sf,
        use_packed_ue8m0=use_packed_ue8m0,
        out=out,
        out_sf=out_sf,
        stream=stream,
    )


def per_block_cast_with_sf_only(
    x: Tensor,
    fmt: str,
    block_size: tuple[int, int],
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    *,
    out_sf: Tensor | None = None,
    stream: object = None,
) -> Tensor:
    """The scales that `per_block_cast` gives."""
    scales: Tensor = _cast(
        x=x,
        fmt=fmt,
        block_size=block_size,
        use_tma_aligned_col_major_sf=use_tma_aligned_col_major_sf,
        round_sf=round_sf,
        use_packed_ue8m0=use_packed_ue8m0,
        sf_only=True,
        out_sf=out_sf,
        stream=stream,
    )[1]
    return scales


def per_block_cast_with_precomputed_sf(
    x: Tensor,
    fmt: str,
    block_size: tuple[int, int],
    sf: Tensor,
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
        block_size=block_size,
        use_tma_aligned_col_major_sf=use_tma_aligned_col_major_sf,
        round_sf=round_sf,
        use_packed_ue8m0=use_packed_ue8m0,
        out=out,
        stream=stream,
    )[0]
    return values


def per_block_cast_lossless(
    x: QuantTensor,
    fmt: str,
    x_block_size: tuple[int, int],
    out_block_size: tuple[int, int],
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    *,
    out: Tensor | None = None,
    out_sf: Tensor | None = None,
    stream: object = None,
) -> QuantTensor:
    """Re-expresses an e2m1 pair as e4m3. Exact while the scales in an output block are within 2**11."""
    require_e4m3(_lossless, fmt)
    data, x_sf = split(_lossless, x)
    return _lossless(
        x=data,
        x_sf=x_sf,
        x_block_size=x_block_size,
        out_block_size=out_block_size,
        use_tma_aligned_col_major_sf=use_tma_aligned_col_major_sf,
        round_sf=round_sf,
        use_packed_ue8m0=use_packed_ue8m0,
        out=out,
        out_sf=out_sf,
        stream=stream,
    )


def per_tensor_cast(
    x: Tensor,
    fmt: str,
    round_sf: bool = False,
    *,
    out: Tensor | None = None,
    out_sf: Tensor | None = None,
    stream: object = None,
) -> QuantTensor:
    """Quantises `x` (tokens, hidden) under one scale, of shape (1,)."""
    require_e4m3(_per_tensor, fmt)
    return _per_tensor(x=x, round_sf=round_sf, out=out, out_sf=out_sf, stream=stream)


def per_tensor_cast_with_precomputed_sf(
    x: Tensor, fmt: str, sf: Tensor, *, out: Tensor | None = None, stream: object = None
) -> Tensor:
    """Quantises `x` times the reciprocal of `sf`, one f32, saturating."""
    require_e4m3(_per_tensor, fmt)
    values: Tensor = _per_tensor(x=x, sf=sf, out=out, stream=stream)[0]
    return values
