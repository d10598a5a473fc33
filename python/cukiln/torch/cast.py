"""The block quantiser and its inverse."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from cukiln.quant.types import QuantTensor
from cukiln.torch._formats import AMAX_FLOOR, DTYPES, LARGEST, decode, encode, lay_out_scales, spread_scales
from cukiln.utils import ceil_div


def _block_maxima(values: Tensor, block_size: tuple[int, int]) -> Tensor:
    height, width = block_size
    down, across = ceil_div(values.shape[0], height), ceil_div(values.shape[1], width)
    padded = pad(values, (0, -values.shape[1] % width, 0, -values.shape[0] % height))
    return padded.view(down, height, across, width).amax((1, 3))


def quantise(
    values: Tensor,
    fmt: str,
    block_size: tuple[int, int],
    round_sf: bool = False,
    *,
    input_scales: Tensor | None = None,
    amax_floor: float | None = None,
) -> QuantTensor:
    """f32 values, times `input_scales` if given, as `fmt` with row-major f32 scales."""
    magnitudes = (values if input_scales is None else values * input_scales).abs()
    amax = _block_maxima(magnitudes.nan_to_num(nan=0.0), block_size).clamp(min=amax_floor or AMAX_FLOOR[fmt])
    # PyTorch multiplies by a reciprocal when one side of a division is a Python number.
    largest = torch.full_like(amax, LARGEST[fmt])
    scales, multipliers = amax / largest, largest / amax
    if round_sf:
        bits = (scales.view(torch.int32) + 0x7FFFFF) & 0x7F800000
        scales, multipliers = bits.view(torch.float32), ((254 << 23) - bits).view(torch.float32)
    if fmt == "e2m1":
        has_nan = _block_maxima(magnitudes, block_size).isnan()
        scales, multipliers = (part.masked_fill(has_nan, torch.nan) for part in (scales, multipliers))
    multipliers = spread_scales(multipliers, block_size, values.shape)
    return encode(values * (multipliers if input_scales is None else input_scales * multipliers), fmt), scales


def cast(
    x: Tensor | QuantTensor,
    fmt: str,
    block_size: tuple[int, int] = (32, 32),
    sf: Tensor | None = None,
    x_block_size: tuple[int, int] | None = None,
    round_sf: bool = False,
    use_tma_aligned_col_major_sf: bool = False,
    use_packed_ue8m0: bool = False,
) -> Tensor | QuantTensor:
    """Quantises a tensor, or a pair whose block is `x_block_size`. With `sf`, returns only the data."""
    if isinstance(x, Tensor):
        values, input_scales = x.float(), None
    else:
        assert x_block_size is not None, "a pair needs x_block_size"
        values = decode(x[0])
        input_scales = spread_scales(x[1], x_block_size, values.shape)
    if sf is not None:
        values = values if input_scales is None else values * input_scales
        return encode(values * spread_scales(sf, block_size, values.shape).reciprocal(), fmt)
    data, scales = quantise(values, fmt, block_size, round_sf, input_scales=input_scales)
    return data, lay_out_scales(scales, use_tma_aligned_col_major_sf, use_packed_ue8m0)


def cast_back(x: QuantTensor, fmt: str, block_size: tuple[int, int] = (32, 32)) -> Tensor:
    """Dequantises a pair to "bf16", "fp16" or "fp32"."""
    values = decode(x[0])
    return (values * spread_scales(x[1], block_size, values.shape)).to(DTYPES[fmt])


def cast_lossless(
    x: QuantTensor,
    x_block_size: tuple[int, int],
    out_block_size: tuple[int, int],
    use_tma_aligned_col_major_sf: bool = False,
    use_packed_ue8m0: bool = False,
) -> QuantTensor:
    """An e2m1 pair as e4m3, under scales 2**-6 times the largest in each output block."""
    values = decode(x[0])
    given = spread_scales(x[1], x_block_size, values.shape)
    values = values.where(given.isfinite(), torch.nan)
    exponents = given.where(given.isfinite(), 0).view(torch.int32) >> 23 & 255
    shared = (_block_maxima(exponents, out_block_size) - 6).clamp(min=0)
    shifts = exponents - spread_scales(shared.float(), out_block_size, values.shape).int()
    factors = ((shifts + 127).clamp(min=0) << 23).view(torch.float32)
    scales = lay_out_scales(
        (shared << 23).view(torch.float32), use_tma_aligned_col_major_sf, use_packed_ue8m0
    )
    return encode(values * factors, "e4m3"), scales
