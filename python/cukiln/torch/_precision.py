"""The precision in which the differentiable references compute."""

import torch
from torch import Tensor


def widened(tensor: Tensor) -> Tensor:
    """In fp32, unless it is already in fp64."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
