"""Decoding in PyTorch, on any device."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cukiln import ArgumentError

if TYPE_CHECKING:
    import torch


def unpack_from_e2m1fn_x2(x: torch.Tensor, out_dtype: torch.dtype | None = None) -> torch.Tensor:
    """The two E2M1 values of each byte, low nibble first, with no scale applied. By default as float32."""
    import torch

    if x.dtype not in (torch.int8, torch.uint8, getattr(torch, "float4_e2m1fn_x2", None)) or x.dim() == 0:
        raise ArgumentError(
            f"x is {x.dtype} of rank {x.dim()}; expected int8, uint8 or FP4, of rank 1 or more"
        )
    packed = x.view(torch.uint8)
    codes = torch.stack((packed & 15, packed >> 4), dim=-1).flatten(-2)
    # As the sign and the lowest exponents of an e4m3, a code has 1/64 of its value.
    small = ((codes & 8) << 4 | (codes & 7) << 2).view(torch.float8_e4m3fn)
    return small.float().mul_(64).to(out_dtype or torch.float32)
