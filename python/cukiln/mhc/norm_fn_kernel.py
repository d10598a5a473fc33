"""Rounding for tensor cores. cuKiln's projection rounds its own operands, and does not need this."""

import torch
from torch import Tensor


def round_to_tf32(x: Tensor) -> Tensor:
    """Adds half a tf32 step to each magnitude, so that dropping the low 13 bits rounds. A NaN stays one."""
    return torch.where(x.isnan(), torch.nan, (x.view(torch.int32) + 0x1000).view(torch.float32))
