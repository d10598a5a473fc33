"""RMS normalisation, which 2.1 counts among the casts."""

from torch import Tensor

from cukiln import ArgumentError
from cukiln._operations import norm
from cukiln.compat.v2_1._arguments import OutPair, out_pair
from cukiln.compat.v2_1.config import get_amax_clamp_for_quant
from cukiln.quant.types import QuantTensor
from cukiln.utils import align, ceil_div


def norm_forward(
    x: Tensor,
    weight: Tensor | None,
    eps: float,
    residual: Tensor | None = None,
    out_scale: float = 1.0,
    out: Tensor | None = None,
    residual_out: Tensor | None = None,
    with_rstd: bool = False,
) -> tuple[Tensor, Tensor | None, Tensor]:
    y, rstd, z = norm.rms_fwd(
        x, weight, eps, residual, out_scale=out_scale, with_rstd=with_rstd, out=out, residual_out=residual_out
    )
    return y, rstd, x if z is None else z


def _with_padded_rows(scales: Tensor, tokens: int, block_m: int) -> Tensor:
    """The caller passes a row for each token, of a buffer that has the padded blocks' rows."""
    if block_m <= 0 or scales.dim() != 2 or scales.shape[0] < tokens:
        raise ArgumentError(
            f"mega_moe_sf has shape {tuple(scales.shape)} and mega_moe_block_m is {block_m}; "
            f"expected a matrix of {tokens} rows and a positive size"
        )
    rows, words = ceil_div(tokens, block_m) * align(block_m, 128), scales.shape[1]
    room = scales.untyped_storage().nbytes() // scales.element_size() - scales.storage_offset()
    if rows > 0 and (
        scales.stride(0) != 1
        or (words > 1 and scales.stride(1) < rows)
        or (words - 1) * scales.stride(1) + rows > room
    ):
        raise ArgumentError(
            f"mega_moe_sf has strides {scales.stride()}; expected columns with room for {rows} rows"
        )
    return scales.as_strided((rows, words), scales.stride())


def norm_forward_and_per_token_cast(
    x: Tensor,
    weight: Tensor | None,
    eps: float,
    fmt: str,
    num_per_channels: int,
    residual: Tensor | None = None,
    out_scale: float = 1.0,
    use_tma_aligned_col_major_sf: bool = False,
    round_sf: bool = False,
    use_packed_ue8m0: bool = False,
    with_out_bf16: bool = False,
    out: OutPair = None,
    out_bf16: Tensor | None = None,
    residual_out: Tensor | None = None,
    mega_moe_sf: Tensor | None = None,
    mega_moe_block_m: int = 0,
    with_rstd: bool = False,
) -> tuple[QuantTensor, Tensor | None, Tensor | None, Tensor]:
    if fmt != "e4m3":
        raise ArgumentError(f"fmt is {fmt!r}; expected 'e4m3'")
    values, scales = out_pair(out)
    pair, out_bf16, rstd, z = norm.rms_fwd_and_cast(
        x,
        weight,
        eps,
        residual,
        num_per_channels,
        out_scale=out_scale,
        with_rstd=with_rstd,
        with_out_bf16=with_out_bf16 or None,
        use_tma_aligned_col_major_sf=use_tma_aligned_col_major_sf,
        round_sf=round_sf,
        use_packed_ue8m0=use_packed_ue8m0,
        sf_clamp_min=get_amax_clamp_for_quant(fmt, False),
        mega_moe_block_m=None if mega_moe_sf is None else mega_moe_block_m,
        mega_moe_sf=None
        if mega_moe_sf is None
        else _with_padded_rows(mega_moe_sf, x.shape[0], mega_moe_block_m),
        residual_out=residual_out,
        out_fp8=values,
        out_sf=scales,
        out_bf16=out_bf16,
    )
    return pair, out_bf16, rstd, x if z is None else z


def norm_backward(
    out_grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    rstd: Tensor,
    residual_out_grad: Tensor | None = None,
    out_scale: float = 1.0,
    weight_grad: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Adds to a `weight_grad` that is given."""
    return norm.rms_bwd(
        out_grad,
        x,
        weight,
        rstd,
        residual_out_grad,
        out_scale=out_scale,
        weight_grad_addend=weight_grad,
        weight_grad=weight_grad,
    )
