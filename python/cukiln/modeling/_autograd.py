"""What the autograd functions share."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cukiln._errors import Error


def first_order(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Refuses `create_graph=True`, under which the kernels' results would pass for constants."""

    @functools.wraps(backward)
    def checked(ctx: Any, *grads: Tensor | None) -> Any:
        if torch.is_grad_enabled() and not torch.compiler.is_compiling():
            raise Error("cuKiln's layers have first-order gradients only; create_graph=True cannot be used")
        return backward(ctx, *grads)

    return checked


def fix_sizes(*tensors: tuple[Tensor | None, int]) -> None:
    """Specialises a traced graph on each tensor's last sizes, as the kernels are.

    Dynamo fails if a dynamic size turns constant inside an autograd function, so this comes before.
    """
    if torch.compiler.is_compiling():
        for tensor, count in tensors:
            for size in () if tensor is None else tensor.shape[-count:]:
                operator.index(size)


def main_grad_of(parameter: Tensor | None) -> Tensor | None:
    """The fp32 tensor to which trainers such as Megatron want a parameter's gradient added in place."""
    return getattr(parameter, "main_grad", None)


@torch.compiler.disable
def apply_untraced(layer: Any, *arguments: object) -> Any:
    """Runs an autograd function outside a compiled graph, which could not hold its effect on `main_grad`."""
    return layer.apply(*arguments)
