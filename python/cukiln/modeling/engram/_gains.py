"""The gate's two gains, whose gradients go to autograd or to their `main_grad`."""

from typing import Any

import torch
from torch import Tensor

from cukiln._streams import aligned
from cukiln.engram import fused_weight, grad_w_reduce
from cukiln.modeling._autograd import apply_untraced, main_grad_of


def fuse_gains(ctx: Any, weight_hidden: Tensor, weight_embed: Tensor) -> Tensor:
    # Checkpointing and offloading give saved tensors back without their attributes.
    ctx.gains = () if torch.compiler.is_compiling() else (weight_hidden, weight_embed)
    return fused_weight(aligned(weight_hidden.contiguous()), aligned(weight_embed.contiguous()))


def gain_gradients(
    ctx: Any, partials: Tensor, weight_hidden: Tensor, weight_embed: Tensor
) -> list[Tensor | None]:
    main_grads = [main_grad_of(gain) for gain in ctx.gains or (None, None)]
    totals = [partials.new_zeros(partials.shape[1:]) if main is None else main for main in main_grads]
    grad_w_reduce(partials, weight_hidden.contiguous(), weight_embed.contiguous(), *totals)
    return [total if main is None else None for total, main in zip(totals, main_grads, strict=True)]


def apply_with_gains(layer: Any, gains: tuple[Tensor, Tensor], *arguments: object) -> Tensor:
    accumulates = any(main_grad_of(gain) is not None for gain in gains)
    return apply_untraced(layer, *arguments) if accumulates else layer.apply(*arguments)
