"""PyTorch's own normal numbers, as in the original on NVIDIA GPUs."""

from typing import Any

import torch
from torch import Tensor

__all__ = ["randn", "randn_like", "set_seed"]


def randn(*size: Any, dtype: torch.dtype | None = None, device: torch.device | str | None = None) -> Tensor:
    return torch.randn(*size, dtype=dtype, device="cuda" if device is None else device)


def randn_like(input: Tensor) -> Tensor:
    return randn(input.shape, dtype=input.dtype, device=input.device)


def set_seed(seed: int) -> None:
    torch.manual_seed(seed)
