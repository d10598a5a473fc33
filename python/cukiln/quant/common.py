"""Decoding in PyTorch, on any device."""

import torch

from cukiln import ArgumentError

_E2M1_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def unpack_from_e2m1fn_x2(x: torch.Tensor, out_dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """The two E2M1 values of each byte, low nibble first, with no scale applied."""
    if x.dtype not in (torch.int8, torch.uint8) or x.dim() == 0:
        raise ArgumentError(f"x is {x.dtype} of rank {x.dim()}; expected int8 or uint8 of rank 1 or more")
    magnitudes = torch.tensor(_E2M1_MAGNITUDES, device=x.device)
    values = torch.cat((magnitudes, -magnitudes)).to(out_dtype)
    codes = x.int()
    return values[torch.stack((codes & 15, codes >> 4 & 15), dim=-1).flatten(-2)]
