"""Transposes that copy bits unchanged. The input is any view with a unit last stride."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cukiln import ArgumentError, Operation

if TYPE_CHECKING:
    from torch import Tensor

__all__ = ["batched_transpose", "transpose"]

_transpose = Operation("transpose.batched_transpose")


def batched_transpose(x: Tensor, *, out: Tensor | None = None, stream: object = None) -> Tensor:
    """`x` (batch, rows, columns) as a contiguous (batch, columns, rows)."""
    swapped: Tensor = _transpose(x=x, out=out, stream=stream)[0]
    return swapped


def transpose(x: Tensor, *, out: Tensor | None = None, stream: object = None) -> Tensor:
    """`x` (rows, columns) as a contiguous (columns, rows)."""
    if x.ndim != 2:
        raise ArgumentError(f"transpose: x has shape {tuple(x.shape)}; expected rank 2")
    swapped = batched_transpose(x[None], out=None if out is None else out[None], stream=stream)
    return swapped[0] if out is None else out
