"""Integer helpers, and the names of dtypes."""

import torch

from cukiln import ArgumentError
from cukiln.testing.bench import FORMAT_NAMES, dtype_to_str
from cukiln.utils import align, ceil_div, is_power_of_two

__all__ = ["align", "ceil_div", "dtype_to_str", "is_power_of_two", "next_power_of_two", "str_to_dtype"]

_DTYPES = {name: dtype for dtype, name in FORMAT_NAMES.items()}


def next_power_of_two(x: int) -> int:
    """The least one that is not below `x`."""
    return 1 << max(x - 1, 0).bit_length()


def str_to_dtype(fmt: str) -> torch.dtype:
    if fmt not in _DTYPES:
        raise ArgumentError(f"fmt is {fmt!r}; expected one of {', '.join(_DTYPES)}")
    return _DTYPES[fmt]
