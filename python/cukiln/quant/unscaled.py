"""The conversion of elements with no scale."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cukiln import ArgumentError
from cukiln._operations.quant import _cast

if TYPE_CHECKING:
    import torch
    from torch import Tensor


def cast(
    x: Tensor,
    dtype: torch.dtype,
    stochastic_rounding: bool = False,
    *,
    seed: int = 0,
    out: Tensor | None = None,
    stream: object = None,
) -> Tensor:
    """A contiguous tensor of any shape as float32, bfloat16, float16 or float8_e4m3fn, which saturates.

    Stochastic rounding repeats for equal inputs under one `seed`, so change that at each step.
    """
    for name, tensor in (("x", x), ("out", out)):
        if tensor is not None and (tensor.shape != x.shape or not tensor.is_contiguous()):
            raise ArgumentError(
                f"quant.cast: {name} has shape {tuple(tensor.shape)} and strides {tensor.stride()}; "
                f"expected a contiguous {tuple(x.shape)}"
            )
    if x.ndim == 1:
        return _cast(x, dtype, stochastic_rounding, seed=seed, out=out, stream=stream)
    flat = _cast(
        x.view(-1),
        dtype,
        stochastic_rounding,
        seed=seed,
        out=None if out is None else out.view(-1),
        stream=stream,
    )
    return flat.view(x.shape) if out is None else out
