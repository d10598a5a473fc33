"""Small tensors that would otherwise take a launch in every layer of every decode step."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor


@functools.cache
def _kept(make: Callable[..., Tensor], device: torch.device, *sizes: int) -> Tensor:
    # The copy is synchronous, so any stream may read it; and it is never freed, so a graph may.
    with torch.inference_mode(False):
        return make(*sizes, device="cpu").to(device)


def _constant(make: Callable[..., Tensor], like: Tensor, *sizes: int) -> Tensor:
    if torch.compiler.is_compiling() or (like.is_cuda and torch.cuda.is_current_stream_capturing()):
        return make(*sizes, device=like.device)
    return _kept(make, like.device, *sizes)


def _counting(count: int, device: object) -> Tensor:
    return torch.arange(count, dtype=torch.int32, device=str(device))


def _zeros(count: int, device: object) -> Tensor:
    return torch.zeros(count, dtype=torch.float32, device=str(device))


def _by_kind(key_heads: int, group: int, device: object) -> Tensor:
    heads = _counting(key_heads * (2 + 2 * group), device).view(key_heads, -1)
    return torch.cat([kind.flatten() for kind in heads.split([1, 1, group, group], 1)])


def count_to(count: int, like: Tensor) -> Tensor:
    """0, 1, 2 and so on, below `count`."""
    room = count if torch.compiler.is_compiling() else 1 << count.bit_length()
    return _constant(_counting, like, room)[:count]


def no_bias(logits: Tensor) -> Tensor:
    return _constant(_zeros, logits, logits.shape[1])


def order_by_kind(like: Tensor, key_heads: int, group: int) -> Tensor:
    """Where Qwen3-Next's projection has the heads of q, then those of k, v and the gate."""
    return _constant(_by_kind, like, key_heads, group)
