"""Brings the tensors of the layers to the layouts that their operations take."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cukiln._errors import ArgumentError


def leading_shape(name: str, tensor: Tensor, *trailing: str) -> tuple[int, ...]:
    """The sizes before the named ones, which together count the tokens."""
    if not isinstance(tensor, Tensor):
        raise ArgumentError(f"{name} is {type(tensor).__name__}; expected a tensor")
    if tensor.dim() < len(trailing):
        raise ArgumentError(f"{name} has shape {tuple(tensor.shape)}; expected (..., {', '.join(trailing)})")
    return tuple(tensor.shape[: tensor.dim() - len(trailing)])


def _flattened(name: str, tensor: Tensor, leading: Sequence[int], trailing: Sequence[int]) -> Tensor:
    if leading_shape(name, tensor) != (*leading, *trailing):
        raise ArgumentError(f"{name} has shape {tuple(tensor.shape)}; expected {(*leading, *trailing)}")
    return tensor.flatten(0, len(leading) - 1) if leading else tensor.unsqueeze(0)


def aligned(tensor: Tensor) -> Tensor:
    """The tensor, or a copy if it does not start on 16 bytes. Offsets cannot be traced."""
    if torch.compiler.is_compiling() or tensor.storage_offset() * tensor.element_size() % 16 == 0:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def packed(name: str, tensor: Tensor, leading: Sequence[int], *trailing: int) -> Tensor:
    """An input as packed (tokens, *trailing), copied only if it must be."""
    return aligned(_flattened(name, tensor, leading, trailing).contiguous())


def rows(name: str, tensor: Tensor, leading: Sequence[int], *trailing: int) -> Tensor:
    """Like `packed`, for a bf16 input whose rows may lie anywhere on 16 bytes."""
    flat = _flattened(name, tensor, leading, trailing)
    usable = flat.stride(-1) == 1 and all(stride % 8 == 0 for stride in flat.stride()[:-1])
    return aligned(flat if usable else flat.contiguous())


def as_heads(tensor: Tensor) -> Tensor:
    """An input of any rank as (batch, tokens, heads, size), copied only if it must be."""
    while tensor.dim() < 4:
        tensor = tensor.unsqueeze(0)
    tensor = tensor.flatten(0, -4)
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def destination(name: str, tensor: Tensor | None, leading: Sequence[int], *trailing: int) -> Tensor | None:
    """A view of the caller's output as (tokens, *trailing)."""
    if tensor is None:
        return None
    flat = _flattened(name, tensor, leading, trailing)
    if not tensor.is_contiguous():
        raise ArgumentError(f"{name} has strides {tensor.stride()}; expected it to be contiguous")
    return flat if torch.is_grad_enabled() else flat.detach()


def shaped(result: Tensor, leading: Sequence[int], *trailing: int) -> Tensor:
    """A result in the caller's shape. Autograd would forbid changing a plain view in place."""
    view = result.view((*leading, *trailing))
    return view if view.requires_grad and torch.is_grad_enabled() else view.detach()


def is_aligned(tensor: Tensor) -> bool:
    """Whether its rows are packed, apart, and on 16 bytes."""
    strides = [stride for size, stride in zip(tensor.shape[:-1], tensor.stride(), strict=False) if size > 1]
    steps = [tensor.storage_offset(), *strides]
    return (
        tensor.stride(-1) == 1
        and all(strides)
        and all(step * tensor.element_size() % 16 == 0 for step in steps)
    )


def readable(tensor: Tensor) -> Tensor:
    """The tensor, or an aligned copy."""
    if torch.compiler.is_compiling():
        return tensor.contiguous()
    return tensor if is_aligned(tensor) else tensor.clone(memory_format=torch.contiguous_format)
