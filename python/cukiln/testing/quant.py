"""Comparing packed scales."""

import torch

from cukiln.utils import ceil_div


def clear_unused_sf(sf: torch.Tensor, hidden: int, num_per_channels: int) -> torch.Tensor:
    """Packed scales as a row of exponent bytes per token, with zeros for the bytes that hold no scale."""
    used = ceil_div(hidden, num_per_channels)
    words = torch.empty(sf.numel(), dtype=sf.dtype, device=sf.device).copy_(sf.flatten())
    exponents = words.view(torch.uint8).view(-1, 4 * ceil_div(used, 4))
    exponents[:, used:] = 0
    return exponents
