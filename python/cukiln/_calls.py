"""What the generated functions call."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from cukiln import _native, _operation
from cukiln._errors import ArgumentError

PAIRS = (tuple, list)

is_traced: Callable[[], bool] = (
    sys.modules["torch"].compiler.is_dynamo_compiling if "torch" in sys.modules else _operation.is_traced
)


def dispatch(operation: str, names: tuple[str, ...], values: tuple[Any, ...]) -> tuple[Any, ...]:
    from cukiln import _custom_op

    return _custom_op.call(operation, {name: values[at] for at, name in enumerate(names)})


def load_beside(module_file: str, library: bytes) -> None:
    _native.load_operations(
        os.path.join(os.path.dirname(os.path.realpath(module_file)), os.fsdecode(library))
    )


def required(operation: str, name: str, value: Any) -> Any:
    if value is None:
        raise ArgumentError(f"{operation}: {name} is None; expected a tensor")
    return value


def pair(operation: str, x: Any) -> Any:
    if len(x) != 2:
        raise ArgumentError(f"{operation}: x holds {len(x)} items; expected a pair (data, sf)")
    return x


def as_matrix(x: Any) -> Any:
    return x.view(x.shape[0] * x.shape[1], x.shape[2]) if getattr(x, "ndim", None) == 3 else x


def as_gradient_of(gates_and_linears: Any, grad: Any) -> Any:
    x = as_matrix(gates_and_linears)
    if getattr(grad, "ndim", 2) != 2 and x.ndim == 2 and 2 * grad.numel() == x.numel():
        return grad.view(x.shape[0], x.shape[1] // 2)
    return grad


def cache_half(cache: Any, index: int) -> Any:
    if isinstance(cache, PAIRS):
        if len(cache) == 2:
            return cache[index]
    elif getattr(cache, "ndim", None) == 5 and cache.shape[1] == 2:
        return cache[:, index]
    raise ArgumentError(
        "expected paged_kv_cache to be a pair of 4-D tensors, or one 5-D tensor whose second size is 2"
    )


def sm_budget() -> int:
    from cukiln.config import get_num_sms

    return get_num_sms()


# What torch.compiler.assume_constant_result does, without importing PyTorch.
vars(sm_budget)["_dynamo_marked_constant"] = True
