"""Checks of arguments that only the Python functions have."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cukiln import ArgumentError, Operation

if TYPE_CHECKING:
    from torch import Tensor

    from cukiln.quant.types import QuantTensor


def split(operation: Operation, x: Tensor | QuantTensor) -> tuple[Tensor, Tensor | None]:
    """The data of `x`, and its scales if it is a pair."""
    if not isinstance(x, (tuple, list)):
        return x, None
    if len(x) != 2:
        raise ArgumentError(f"{operation.name}: x holds {len(x)} items; expected a pair (data, sf)")
    return x[0], x[1]


def require_e4m3(operation: Operation, fmt: str) -> None:
    if fmt != "e4m3":
        raise ArgumentError(f"{operation.name}: fmt is {fmt!r}; expected 'e4m3'")
