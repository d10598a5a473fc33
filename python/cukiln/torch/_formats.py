"""The element formats and the layouts of scales."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from cukiln.quant.common import unpack_from_e2m1fn_x2
from cukiln.utils import align

LARGEST = {"e4m3": 448.0, "e2m1": 6.0, "e5m6": 65024.0}
AMAX_FLOOR = {"e4m3": 1e-4, "e2m1": 6 * 2.0**-126, "e5m6": 1e-4}
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


def _encode_e2m1(values: Tensor) -> Tensor:
    magnitudes = values.abs().nan_to_num(nan=6.0)
    codes = values.signbit().to(torch.uint8) * 8
    # A tie goes to the even code.
    for below, midpoint in enumerate((0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)):
        codes += magnitudes >= midpoint if below % 2 else magnitudes > midpoint
    return (codes[:, 0::2] | codes[:, 1::2] << 4).view(torch.int8)


def _swap_word_bytes(data: Tensor) -> Tensor:
    return data.unflatten(1, (data.shape[1] // 4, 4)).flip(2).flatten(1)


def _encode_e5m6(values: Tensor) -> Tensor:
    magnitudes = values.abs()
    bits = magnitudes.view(torch.int32)
    codes = torch.where(magnitudes >= 2.0**-14, (bits >> 17) - 112 * 64, (magnitudes * 2.0**20).int())
    codes += (bits & 0x1FFFF) + (codes & 1) > 0x10000
    codes = codes.clamp(max=0x7C0) | values.signbit().int() << 11
    codes = codes.masked_fill(values.isnan(), 0x7FF)
    pairs = codes[:, 0::2] << 12 | codes[:, 1::2]
    data = torch.stack((pairs >> 16, pairs >> 8 & 255, pairs & 255), dim=2).flatten(1)
    return _swap_word_bytes(data.to(torch.uint8))


def _decode_e5m6(data: Tensor) -> Tensor:
    high, middle, low = _swap_word_bytes(data).short().unflatten(1, (data.shape[1] // 3, 3)).unbind(2)
    halves = torch.stack((high << 8 | middle & 0xF0, middle << 12 | low << 4), dim=2).flatten(1)
    return halves.view(torch.float16).float()


def encode(values: Tensor, fmt: str) -> Tensor:
    """f32 values as `fmt` stores them."""
    if fmt == "e4m3":
        return values.clamp(-448, 448).to(torch.float8_e4m3fn)
    return _encode_e2m1(values) if fmt == "e2m1" else _encode_e5m6(values)


def decode(data: Tensor) -> Tensor:
    """The exact f32 values of data whose dtype names its format."""
    if data.dtype == torch.int8:
        return unpack_from_e2m1fn_x2(data)
    return _decode_e5m6(data) if data.dtype == torch.uint8 else data.float()


def lay_out_scales(scales: Tensor, column_major: bool, packed: bool) -> Tensor:
    if packed:
        exponents = pad(scales.view(torch.int32) >> 23 & 255, (0, -scales.shape[1] % 4))
        scales = (
            exponents[:, 0::4] | exponents[:, 1::4] << 8 | exponents[:, 2::4] << 16 | exponents[:, 3::4] << 24
        )
    if not column_major:
        return scales
    return scales.new_empty_strided(scales.shape, (1, align(scales.shape[0], 4))).copy_(scales)


def spread_scales(scales: Tensor, block_size: tuple[int, int], shape: torch.Size) -> Tensor:
    """Each element's scale, from scales in any layout."""
    if scales.dtype == torch.int32:
        exponents = torch.stack([scales >> shift & 255 for shift in (0, 8, 16, 24)], dim=2).flatten(1)
        scales = (exponents << 23).view(torch.float32).masked_fill(exponents == 255, torch.nan)
    rows, columns = (
        torch.arange(size, device=scales.device) // side for size, side in zip(shape, block_size, strict=True)
    )
    return scales[rows][:, columns]
