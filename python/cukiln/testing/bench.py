"""Labels for test and benchmark cases."""

from collections.abc import Mapping

import torch

from cukiln._errors import ArgumentError

FORMAT_NAMES = {
    torch.float32: "fp32",
    torch.bfloat16: "bf16",
    torch.float8_e4m3fn: "e4m3",
    torch.int8: "e2m1",
}


def dtype_to_str(dtype: torch.dtype) -> str:
    """The format that a dtype stores; int8 holds pairs of E2M1 values."""
    if dtype not in FORMAT_NAMES:
        raise ArgumentError(f"dtype is {dtype}; expected one of {', '.join(map(str, FORMAT_NAMES))}")
    return FORMAT_NAMES[dtype]


def _label(value: object) -> str:
    if isinstance(value, torch.dtype):
        return FORMAT_NAMES.get(value, str(value).removeprefix("torch."))
    return "x".join(map(str, value)) if isinstance(value, tuple) else str(value)


def make_param_id(params: Mapping[str, object]) -> str:
    """A pytest id, such as "hidden=576-dtype=bf16"."""
    return "-".join(f"{key}={_label(value)}" for key, value in params.items()) or "default"


def make_param_key(params: Mapping[str, object]) -> str:
    """A benchmark label, such as "hidden=576,fmt=e4m3", without the values that are None."""
    return ",".join(f"{key}={value}" for key, value in params.items() if value is not None)
