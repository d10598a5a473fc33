"""The gradient buffer that a caller can attach to a residual's storage, for backward passes to add into."""

import torch
from torch import Tensor

from cukiln._errors import ArgumentError

_BUFFER = "grad_from_mhc_post"
# Views of one storage share its attributes, so a published buffer says which part it is for.
_OFFSET = "residual_offset"


def publish(residual: Tensor, gradient: Tensor) -> None:
    if not torch.compiler.is_compiling():
        setattr(gradient, _OFFSET, residual.storage_offset())
        setattr(residual.untyped_storage(), _BUFFER, gradient)


def attached_to(residual: Tensor) -> Tensor | None:
    """The residual's buffer as (tokens, streams, hidden), if it has one."""
    if torch.compiler.is_compiling():
        return None
    buffer: Tensor | None = getattr(residual.untyped_storage(), _BUFFER, None)
    if buffer is None or getattr(buffer, _OFFSET, residual.storage_offset()) != residual.storage_offset():
        return None
    if buffer.numel() != residual.numel() or not buffer.is_contiguous():
        raise ArgumentError(
            f"{_BUFFER} has shape {tuple(buffer.shape)} and strides {buffer.stride()}; "
            f"expected a contiguous tensor of {residual.numel()} elements, like the residual"
        )
    return buffer.view(-1, *residual.shape[-2:])


def withdraw(residual: Tensor) -> None:
    if attached_to(residual) is not None:
        delattr(residual.untyped_storage(), _BUFFER)
