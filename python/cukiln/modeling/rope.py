"""Rotary position embedding as an autograd function."""

from typing import Any

import torch
from torch import Tensor

from cukiln import ArgumentError
from cukiln.modeling._autograd import first_order, fix_sizes
from cukiln.rope import apply_rotary


def _rotated(
    ctx: Any, query: Tensor, key: Tensor | None, table: Tensor, positions: Tensor | None, conjugate: bool
) -> Any:
    query = query.clone(memory_format=torch.contiguous_format)
    key = None if key is None else key.clone(memory_format=torch.contiguous_format)
    apply_rotary(query, table, key, positions, ctx.interleaved, conjugate, ctx.offset)
    return query, key


class RotaryFn(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        query: Tensor,
        key: Tensor | None,
        table: Tensor,
        positions: Tensor | None,
        interleaved: bool,
        offset: int,
    ) -> Any:
        ctx.save_for_backward(table, positions)
        ctx.interleaved, ctx.offset = interleaved, offset
        rotated = _rotated(ctx, query, key, table, positions, False)
        return rotated[0] if key is None else rotated

    @staticmethod
    @first_order
    def backward(ctx: Any, grad_query: Tensor, grad_key: Tensor | None = None) -> tuple[Tensor | None, ...]:
        table, positions = ctx.saved_tensors
        return *_rotated(ctx, grad_query, grad_key, table, positions, True), None, None, None, None


def rotary(
    query: Tensor,
    cos_sin_cache: Tensor,
    key: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    interleaved: bool = False,
    seqlen_offset: int = 0,
) -> Any:
    """A rotated copy of `query` ([batch,] tokens, heads, size), or with `key` a pair of them."""
    if cos_sin_cache.requires_grad and torch.is_grad_enabled():
        raise ArgumentError("cos_sin_cache requires a gradient, which this layer lacks; expected a constant")
    fix_sizes((query, 2), (key, 2), (cos_sin_cache, 1))
    return RotaryFn.apply(query, key, cos_sin_cache, positions, interleaved, seqlen_offset)
