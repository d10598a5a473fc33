"""How the integrations decide whether cuKiln takes a call."""

from collections.abc import Iterator
from functools import cache

import torch

#: A condition, and the reason to decline if it is false.
Rule = tuple[bool, str]


def first_broken(rules: Iterator[Rule]) -> str | None:
    for holds, reason in rules:
        if not holds:
            return reason
    return None


@cache
def has_bf16_tensor_cores(device: torch.device) -> bool:
    return (
        device.type == "cuda"
        and torch.version.hip is None
        and torch.cuda.get_device_capability(device) >= (8, 0)
    )
