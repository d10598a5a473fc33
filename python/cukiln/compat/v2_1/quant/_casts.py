"""The casts whose arguments or settings differ from cuKiln's."""

from typing import Any

from torch import Tensor

from cukiln import quant
from cukiln.compat.v2_1._arguments import OutPair, out_pair
from cukiln.compat.v2_1.config import get_amax_clamp_for_quant
from cukiln.quant.types import QuantTensor


def _scale_options(fmt: str, use_e4m3_sf: bool) -> dict[str, Any]:
    floor = get_amax_clamp_for_quant(fmt, use_e4m3_sf)
    return {"sf_dtype": "e4m3" if use_e4m3_sf else None, "sf_clamp_min": floor}


def per_token_cast(
    x: Tensor | QuantTensor,
    fmt: str,
    num_per_channels: int,
    x_block_size: tuple[int, int] | None = None,
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    use_e4m3_sf: bool = False,
    stochastic_cast: bool = False,
    out: OutPair = None,
    *,
    seed: int = 0,
) -> QuantTensor:
    values, scales = out_pair(out)
    return quant.per_token_cast(
        x,
        fmt,
        num_per_channels,
        x_block_size,
        use_tma_aligned_col_major_sf,
        round_sf,
        use_packed_ue8m0,
        **_scale_options(fmt, use_e4m3_sf),
        stochastic_rounding=stochastic_cast,
        seed=seed,
        out=values,
        out_sf=scales,
    )


def per_token_cast_with_sf_only(
    x: Tensor,
    fmt: str,
    num_per_channels: int,
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    use_e4m3_sf: bool = False,
    out_sf: Tensor | None = None,
) -> Tensor:
    return quant.per_token_cast_with_sf_only(
        x,
        fmt,
        num_per_channels,
        None,
        use_tma_aligned_col_major_sf,
        round_sf,
        use_packed_ue8m0,
        **_scale_options(fmt, use_e4m3_sf),
        out_sf=out_sf,
    )


def per_token_cast_with_precomputed_sf(
    x: Tensor,
    fmt: str,
    num_per_channels: int,
    sf: Tensor,
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    use_e4m3_sf: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    return quant.per_token_cast_with_precomputed_sf(
        x,
        fmt,
        num_per_channels,
        sf,
        None,
        use_tma_aligned_col_major_sf,
        round_sf,
        use_packed_ue8m0,
        sf_dtype="e4m3" if use_e4m3_sf else None,
        out=out,
    )


def per_token_cast_and_cast_back(
    x: Tensor, fmt: str, num_per_channels: int, round_sf: bool = False, use_e4m3_sf: bool = False
) -> None:
    quant.per_token_cast_and_cast_back(
        x,
        fmt,
        num_per_channels,
        round_sf,
        use_e4m3_sf,
        sf_clamp_min=get_amax_clamp_for_quant(fmt, use_e4m3_sf),
    )


def per_block_cast(
    x: Tensor,
    fmt: str,
    block_size: tuple[int, int],
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    out: OutPair = None,
) -> QuantTensor:
    values, scales = out_pair(out)
    return quant.per_block_cast(
        x,
        fmt,
        block_size,
        use_tma_aligned_col_major_sf,
        round_sf,
        use_packed_ue8m0,
        sf_clamp_min=get_amax_clamp_for_quant(fmt, False),
        out=values,
        out_sf=scales,
    )


def per_block_cast_with_sf_only(
    x: Tensor,
    fmt: str,
    block_size: tuple[int, int],
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    out_sf: Tensor | None = None,
) -> Tensor:
    return quant.per_block_cast_with_sf_only(
        x,
        fmt,
        block_size,
        use_tma_aligned_col_major_sf,
        round_sf,
        use_packed_ue8m0,
        sf_clamp_min=get_amax_clamp_for_quant(fmt, False),
        out_sf=out_sf,
    )


def per_block_cast_with_precomputed_sf(
    x: Tensor,
    fmt: str,
    block_size: tuple[int, int],
    sf: Tensor,
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    return quant.per_block_cast_with_precomputed_sf(
        x, fmt, block_size, sf, use_tma_aligned_col_major_sf, round_sf, use_packed_ue8m0, out=out
    )


def per_channel_cast(
    x: Tensor | QuantTensor,
    fmt: str,
    num_per_tokens: int,
    round_sf: bool = False,
    num_per_channels: int | None = None,
    use_packed_ue8m0: bool = False,
) -> QuantTensor:
    floor = get_amax_clamp_for_quant(fmt, False)
    if isinstance(x, tuple | list):
        return quant.per_channel_cast_fused(
            x,
            fmt,
            num_per_tokens,
            round_sf,
            num_per_channels,
            use_packed_ue8m0=use_packed_ue8m0,
            sf_clamp_min=floor,
        )
    return quant.per_channel_cast(
        x, fmt, num_per_tokens, round_sf, use_packed_ue8m0=use_packed_ue8m0, sf_clamp_min=floor
    )
