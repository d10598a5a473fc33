"""Transposes that copy bits unchanged. The input is any view with a unit last stride."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cukiln import ArgumentError
from cukiln._operations.transpose import batched_transpose

if TYPE_CHECKING:
    from torch import Tensor

__all__ = ["batched_transpose", "transpose"]


def transpose(x: Tensor, *, out: Tensor | None = None, stream: object = None) -> Tensor:
    """`x` (rows, columns) as a contiguous (columns, rows)."""
    if x.ndim != 2:
        raise ArgumentError(f"transpose: x has shape {tuple(x.shape)}; expected rank 2")
    swapped = batched_transpose(x[None], out=None if out is None else out[None], stream=stream)
    return swapped[0] if out is None else out
