"""Casts back from the block-scaled formats."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cukiln import ArgumentError
from cukiln._operations.quant import _cast_back

if TYPE_CHECKING:
    from torch import Tensor

    from cukiln.quant.types import QuantTensor

_OUT_DTYPES = {"bf16": "bf16", "fp16": "f16", "fp32": "f32"}


def plain_dtype(fmt: str) -> str:
    """The dtype of a format that has no scales."""
    if fmt not in _OUT_DTYPES:
        raise ArgumentError(f"fmt is {fmt!r}; expected 'bf16', 'fp16' or 'fp32'")
    return _OUT_DTYPES[fmt]


def cast_back(
    x: QuantTensor,
    fmt: str,
    x_block_size: tuple[int, int],
    x_special_fmt: str | None = None,
    *,
    out: Tensor | None = None,
    stream: object = None,
) -> Tensor:
    """Dequantises a pair to `fmt`: "bf16", "fp16" or "fp32". uint8 data need `x_special_fmt="e5m6"`."""
    data = x[0] if isinstance(x, tuple | list) and x else x
    if x_special_fmt != ("e5m6" if str(getattr(data, "dtype", None)).endswith("uint8") else None):
        raise ArgumentError(
            f"quant.cast_back: x_special_fmt is {x_special_fmt!r}; expected 'e5m6' for uint8, else None"
        )
    return _cast_back(x, x_block_size, plain_dtype(fmt), out=out, stream=stream)


def per_token_cast_back(
    x: QuantTensor,
    fmt: str,
    num_per_channels: int,
    x_special_fmt: str | None = None,
    *,
    out: Tensor | None = None,
    stream: object = None,
) -> Tensor:
    """`cast_back` of a pair from `per_token_cast`."""
    return cast_back(x, fmt, (1, num_per_channels), x_special_fmt, out=out, stream=stream)


def cast_back_e5m6(
    x: QuantTensor,
    fmt: str,
    x_block_size: tuple[int, int],
    *,
    out: Tensor | None = None,
    stream: object = None,
) -> Tensor:
    """`cast_back` of an e5m6 pair."""
    return cast_back(x, fmt, x_block_size, "e5m6", out=out, stream=stream)
