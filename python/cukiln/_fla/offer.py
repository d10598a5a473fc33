"""A call that flash-linear-attention offers to its back ends."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

Result = tuple[Tensor | None, ...]
#: A condition, and the reason to decline if it is false.
Rule = tuple[bool, str]

FLOATS = {torch.bfloat16, torch.float16, torch.float32}


class Offer:
    """A subclass's fields are the function's parameters, in order, so an unknown one cannot be ignored."""

    def __getattr__(self, name: str) -> Any:
        """Tells type checkers that the subclasses have the fields used here, each in its own place."""
        raise AttributeError(name)

    def run(self) -> Result:
        raise NotImplementedError

    def objection(self) -> str | None:
        """Why cuKiln should not take this call, or None."""
        return next((reason for holds, reason in self._rules() if not holds), None)

    def _rules(self) -> Iterator[Rule]:
        raise NotImplementedError

    def _tensors(self) -> list[Tensor]:
        return [x for name, x in vars(self).items() if isinstance(x, Tensor) and name != "cu_seqlens_cpu"]
